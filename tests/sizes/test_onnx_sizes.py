"""ONNX models whose sizes vary, or are decided by data, from one translation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

import dmlx
from onnx_import.onnx_text import load, normal, parse


def check(device, proto, calls, translations=1):
    model, reference = dmlx.from_onnx(proto, device), ReferenceEvaluator(proto)
    for call in calls:
        inputs = dict(zip(model.inputs, map(np.asarray, call), strict=True))
        for result, expected in zip(model.run(inputs), reference.run(None, inputs), strict=True):
            assert_allclose(result, expected, atol=2e-6, rtol=1e-5, strict=True)
    assert model.statistics.translations == translations, model.statistics.reasons
    return model


def test_shape_arithmetic_stays_a_formula(device):
    proto = parse(
        """g (float[b, n, 6] x, float[b, p, 6] past) => (float[] y, float[] halves, int64[] dims) {
            all = Concat <axis = 1> (past, x)
            dims = Shape(all)
            total = Gather(dims, one)
            lead = Slice(dims, zeros, twos)
            target = Concat <axis = 0> (lead, minus, twos)
            heads = Reshape(all, target)
            ends = Unsqueeze(total, zeros)
            places = Slice(table, zeros, ends)
            steps = Range(zero, total, one)
            floats = Cast <to = 1> (steps)
            both = Add(places, floats)
            column = Unsqueeze(both, axes)
            wanted = Shape(heads)
            is_open = Equal(wanted, minus)
            safe = Where(is_open, one, wanted)
            spread = Expand(column, safe)
            y = Add(heads, spread)
            half = Div(ends, twos)
            halves = Slice(all, half, huge, ones)
        }""",
        **{"zero": 0, "one": 1, "zeros": [0], "ones": [1], "twos": [2], "minus": [-1]},
        axes=[1, 2],
        huge=[2**63 - 1],
        table=normal(64),
    )
    sizes = [(2, 3, 0), (1, 1, 3), (1, 1, 4), (3, 6, 7), (2, 2, 2)]
    model = check(device, proto, [(normal(b, n, 6), normal(b, p, 6)) for b, n, p in sizes])
    assert "host" not in "".join(
        step.name for step in model.profile(normal(1, 2, 6), normal(1, 1, 6))
    )


FROM_DATA = {
    "Range": "y = Range(zero, k, one)",
    "float Range": "f = Cast <to = 1> (k) y = Range(tenth, f, tenth)",
    "Reshape": "s = Concat <axis = 0> (ks, minus) t = Tile(x, twelves) y = Reshape(t, s)",
    "Expand": "s = Concat <axis = 0> (ks, ones) y = Expand(x, s)",
    "Slice": "n = Neg(ks) y = Slice(x, n, ks)",
    "Tile": "y = Tile(x, ks)",
    "TopK": "y, i = TopK(x, ks)",
    "ConstantOfShape": "y = ConstantOfShape <value = float[1] {7}> (ks)",
    "Pad": 'p = Concat <axis = 0> (ks, ks) y = Pad <mode = "edge"> (x, p)',
    "NonZero": "f = Cast <to = 1> (k) g = Mul(f, tenth) m = Greater(x, g) y = NonZero(m)",
    "Compress": "f = Cast <to = 1> (k) g = Mul(f, tenth) m = Greater(x, g) y = Compress(x, m)",
    "Unique": "f = Cast <to = 1> (k) r = Div(x, f) w = Floor(r) y = Unique(w)",
}


@pytest.mark.parametrize("op", FROM_DATA)
def test_a_computed_value_decides_a_size_and_never_becomes_a_constant(device, op):
    proto = parse(
        f"""g (float[n] x, int64[m] parts) => (float[] y) {{
            ks = ReduceSum(parts)
            k = Squeeze(ks)
            {FROM_DATA[op]}
        }}""",
        **{"zero": 0, "one": 1, "ones": [1], "minus": [-1], "twelves": [12]},
        tenth=np.float32(0.25),
    )
    proto.graph.output[0].type.tensor_type.elem_type = 0
    calls = [(normal(7), [1, 2]), (normal(7, seed=1), [4, 0]), (normal(5), [1]), (normal(9), [2])]
    if op not in ("Reshape", "Unique", "float Range", "TopK"):  # the reference takes no 0
        calls.append((normal(4), [0]))
    check(device, proto, calls)


def test_a_detectors_tail_works_with_no_detection(device):
    proto = parse(
        """g (float[1, n, 4] boxes, float[1, 2, n] scores) => (float[k, 4] found, int64[k] labels) {
            rows = NonMaxSuppression <center_point_box = 1> (boxes, scores, most, overlap, least)
            labels = Gather <axis = 1> (rows, one)
            which = Gather <axis = 1> (rows, two)
            flat = Squeeze(boxes, zeros)
            found = Gather(flat, which)
        }""",
        **{"most": [5], "one": 1, "two": 2, "zeros": [0]},
        overlap=np.float32([0.2]),
        least=np.float32([0.5]),
    )
    check(device, proto, [(abs(normal(1, n, 4)), normal(1, 2, n)) for n in (30, 12, 3)])
    found, labels = dmlx.from_onnx(proto, device)(abs(normal(1, 8, 4)), np.zeros((1, 2, 8)))
    assert (found.shape, labels.shape) == ((0, 4), (0,))


def test_a_branch_on_data_is_taken_in_the_run(device):
    proto = parse(
        """g (float[n] x) => (float[] y) {
        total = ReduceSum <keepdims = 0> (x)
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = a () => (float[] r) { r = Concat <axis = 0> (x, x) },
            else_branch = b () => (float[] r) { r = Neg(x) }
        >
    }""",
        zero=np.float32(0),
    )
    check(device, proto, [(sign * abs(normal(n)),) for n in (3, 5) for sign in (1, -1)])


@pytest.mark.backends("cpu")
def test_branches_of_different_ranks_are_translated_apart(device):
    proto = parse(
        """g (float[n] x, bool c) => (float[] y) {
        y = If(c) <
            then_branch = a () => (float[] r) { r = Unsqueeze(x, zeros) },
            else_branch = b () => (float[] r) { r = Neg(x) }
        >
    }""",
        zeros=[0],
    )
    check(device, proto, [(normal(n), c) for n in (3, 5) for c in (True, False)], translations=2)


def test_a_loop_that_grows_what_it_carries_and_stops_early(device):
    model = load(
        """g (float[1] x, int64 most, float limit) => (float[k] grown, float[j, 1] rows) {
            grown, rows = Loop(most, , x) <body = b (int64 i, bool c, float[] v)
                => (bool d, float[] w, float[1] row) {
                row = ReduceMax(v)
                next = Add(row, x)
                w = Concat <axis = 0> (v, next)
                d = Less(next, limit)
            }>
        }""",
        device=device,
    )
    for most, limit, trips in [(100, 4, 3), (2, 50, 2), (0, 50, 0), (2**63 - 1, 20, 19)]:
        grown, rows = model([1.0], most, float(limit))
        assert_array_equal(grown, np.arange(1, trips + 2))
        assert_array_equal(rows, np.arange(1, trips + 1, dtype="f")[:, None], strict=True)
    assert model.statistics.translations == 1


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_take_any_length(device, op, gates):
    proto = parse(
        f"""g (float[steps, batch, 3] x) => (float[] y, float[] h) {{
            y, h = {op} <hidden_size = 4> (x, w, r, b)
        }}""",
        w=normal(1, 4 * gates, 3),
        r=normal(1, 4 * gates, 4) / 2,
        b=normal(1, 8 * gates),
    )
    check(device, proto, [(normal(steps, batch, 3),) for steps, batch in [(5, 2), (12, 3), (2, 2)]])


@pytest.mark.backends("cpu")
def test_namesakes_that_differ_are_named_if_that_matters(device):
    model = load("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }", device=device)
    assert_array_equal(model([1.0, 2.0], [3.0, 4.0]), [4, 6])
    with pytest.raises(dmlx.ShapeError, match="the size 'n' is 2 in 'a', but 3 in 'b'"):
        model([1.0, 2.0], [1.0, 2.0, 3.0])
    assert_array_equal(model([1.0, 2.0], [3.0]), [4, 5])


@pytest.mark.backends("cpu")
def test_a_specialized_program_describes_the_outputs_that_data_decided(device):
    model = load("g (float[6] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }", device=device)
    wide, tall = model.specialize(normal(6), [2, 3]), model.specialize(normal(6), [3, 2])
    assert (wide.outputs["y"].shape, tall.outputs["y"].shape) == ((2, 3), (3, 2))
    table = wide.bind(x=normal(6), s=[2, 3])
    result = table["y"]
    table.run()
    assert_array_equal(result.numpy(), normal(6).reshape(2, 3))


def test_an_initializer_that_is_an_input_is_a_default(device):
    text = "g (float[2] x, float[2] gain) => (float[2] y) { y = Mul(x, gain) }"
    model = load(text, device=device, gain=np.float32([1, 1]))
    assert list(model.inputs) == ["x"]
    assert_array_equal(model([3.0, 4.0], gain=[2.0, 5.0]), [6, 20])
    assert_array_equal(model.run({"x": [3.0, 4.0], "gain": [0.0, 2.0]})[0], [0, 8])
    assert_array_equal(model([3.0, 4.0]), [3, 4])


@pytest.mark.backends("cpu")
def test_legal_extremes_follow_onnx_runtime(device):
    model = load(
        """g (float[1, 3, 1] x, float[n] v) => (float[] squeezed, float[] back, float[] far) {
            squeezed = Squeeze(x, none)
            back = Slice(v, minus, highest, zeros, minus)
            far = Slice(v, highest, lowest, zeros, lowest)
        }""",
        device=device,
        **{"minus": [-1], "highest": [2**63 - 1], "lowest": [-(2**63)], "zeros": [0]},
        none=np.zeros(0, np.int64),
    )
    for n in (4, 0):
        squeezed, back, far = model(normal(1, 3, 1), normal(n))
        assert squeezed.shape == (3,)
        assert_array_equal(back, normal(n)[::-1])
        assert_array_equal(far, normal(n)[-1:])
