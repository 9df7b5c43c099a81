"""Small files that ask for huge things. Without its limit, each would take hours or all memory."""

import numpy as np
import onnx
import pytest

import dmlx
from onnx_import.onnx_text import load, normal, parse

HUGE = 2**45


def loop(count, condition="", nodes="", next_condition="Identity(c)", names="xy"):
    """It carries a sequence, and so has to be unrolled."""
    return f"""s{names} = SequenceEmpty()
        {names[1]}, t{names} = Loop({count}, {condition}, {names[0]}, s{names})
        <body = b (int64 i, bool c, float[] v, seq(float[]) s)
            => (bool d, float[] w, seq(float[]) t)
        {{ d = {next_condition} t = Identity(s) {nodes or "w = Neg(v)"} }}>"""


def function_chain(depth, calls):
    """F0 calls F1 `calls` times, and so on."""
    functions = [f"function F{depth} (v0) => (v1) {{ v1 = Neg(v0) }}"]
    for level in range(depth):
        nodes = " ".join(f"v{i + 1} = local.F{level + 1}(v{i})" for i in range(calls))
        functions.append(f"function F{level} (v0) => (v{calls}) {{ {nodes} }}")
    return "\n".join(functions)


CASES = {
    "constant of shape": ("c = ConstantOfShape(huge) y = Add(x, c)", "bytes"),
    "expand": ("y = Expand(x, huge)", "bytes"),
    "tile": ("y = Tile(x, huge)", "bytes"),
    "pad": ('p = Concat <axis = 0> (huge, huge) y = Pad <mode = "wrap"> (x, p)', "bytes"),
    "range": ("y = Range(zero, many, one)", "table"),
    "one-hot": ("v = Concat <axis = 0> (x, x) y = OneHot(x, many, v)", "bytes"),
    "resize": ("y = Resize(x, , , huge)", "resize"),
    "dft": ("s = Reshape(x, cube) y = DFT(s, many)", "table"),
    "pooling window": (
        f"s = Reshape(x, cube) y = AveragePool <kernel_shape = [{2**30}], pads = [{2**30}, 0]> (s)",
        "table",
    ),
    "folding": (
        "c = ConstantOfShape(large) e = Exp(c) s = ReduceSum(e) t = Cast <to = 7> (s)"
        " y = Expand(x, t)",
        "limit",
    ),
    "trip count": (loop("many"), "iterations exceed the limit of 10,000"),
    "trip count and condition": (loop("many", "yes"), "iterations"),
    "endless loop": (loop("", "yes", next_condition="GreaterOrEqual(i, zero)"), "iterations"),
    "nested loops": (loop("some", nodes=loop("some", names="vw")), "exceed the limit of 500,000"),
    "slices": ("e = Expand(x, large) s = SplitToSequence(e) y = SequenceAt(s, zero)", "slices"),
}


@pytest.mark.parametrize(("nodes", "message"), CASES.values(), ids=CASES)
def test_huge_requests(nodes, message):
    constants = {"zero": 0, "one": 1, "some": 5000, "many": HUGE, "yes": True}
    shapes = {"huge": [HUGE], "large": [2**36], "cube": [1, 1, 1]}
    model = load(f"g (float[1] x) => (float[] y) {{ {nodes} }}", **constants, **shapes)
    with pytest.raises(dmlx.Error, match=message):
        model([1.0])


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (function_chain(12, calls=10), "nodes, once functions are inlined, exceed the limit"),
        (function_chain(40, calls=1), "levels of functions and subgraphs exceed the limit of 32"),
        ("function F0 (p) => (q) { q = local.F0(p) }", "levels of functions"),
    ],
    ids=["wide", "deep", "recursive"],
)
def test_functions_that_expand_too_far(functions, message):
    with pytest.raises(dmlx.UnsupportedError, match=message):
        load("g (float[1] x) => (float[1] y) { y = local.F0(x) }\n" + functions)


def test_a_tensor_that_claims_more_than_it_holds():
    proto = parse("g (float[1] x) => (float[] y) { y = Add(x, w) }", w=normal(1))
    proto.graph.initializer[0].dims[0] = HUGE
    with pytest.raises(dmlx.Error, match="tensor 'w' is damaged"):
        dmlx.from_onnx(proto, device="cpu")


def test_a_sparse_tensor_of_a_huge_shape():
    proto = parse("g (float[1] x) => (float[] y) { y = Add(x, w) }")
    values, indices = (
        onnx.numpy_helper.from_array(normal(1), "w"),
        onnx.numpy_helper.from_array(np.int64([0])),
    )
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [HUGE]))
    with pytest.raises(dmlx.UnsupportedError, match="elements of sparse tensors exceed"):
        dmlx.from_onnx(proto, device="cpu")


def test_tables_share_one_limit(monkeypatch):
    monkeypatch.setattr("dmlx.onnx._translate.MAX_TABLE_ELEMENTS", 100)
    text = "g () => (int64[] y) {{ a = Range(zero, n, one) {} }}"
    assert load(text.format("y = Add(a, a)"), zero=0, n=60, one=1)()[-1] == 118
    with pytest.raises(dmlx.UnsupportedError, match="120 elements of tables"):
        load(text.format("b = Range(zero, n, one) y = Add(a, b)"), zero=0, n=60, one=1)()


def test_a_large_input_may_decide_a_size_but_not_be_a_shape():
    model = load("g (float[n] x) => (int64[1, m] y) { y = NonZero(x) }")
    assert model(normal(5000)).tolist() == [list(range(5000))]
    model = load("g (int64[n] x) => (float[] y) { [fill] y = ConstantOfShape(x) }")
    with pytest.raises(dmlx.UnsupportedError, match=r"ConstantOfShape 'fill'.*4,096"):
        model(np.ones(5000, np.int64))


def test_a_deep_graph_in_reverse_order_needs_no_recursion():
    depth = 5000
    nodes = [onnx.helper.make_node("Add", [f"v{i}", "v0"], [f"v{i + 1}"]) for i in range(depth)]
    proto = parse(f"g (int32[1] v0) => (int32[1] v{depth}) {{ }}")
    proto.graph.node.extend(reversed(nodes))
    assert dmlx.from_onnx(proto, device="cpu")(np.int32([2])) == 2 * (depth + 1)
