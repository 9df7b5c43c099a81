import copy
import logging
import pickle
import random
import threading

import numpy as np
import pytest

import dmlx
from ops import references

RNG = np.random.default_rng(0)
W, B = RNG.standard_normal((24, 10), np.float32), RNG.standard_normal(10, np.float32)


def rows(count, width=24):
    return np.random.default_rng(count).standard_normal((count, width), np.float32)


def layer(x, nn=dmlx):
    return nn.softmax(np.tanh(x @ W + B), -1)


def compiled(device):
    g = dmlx.Graph()
    return g.compile({"p": layer(g.input("x", ("batch", 24)))}, device)


def check(result, x):
    np.testing.assert_allclose(result, layer(x, references), atol=2e-6)
    assert (result.shape, result.dtype) == ((len(x), 10), np.float32)


def test_one_program_takes_any_batch(device):
    program = compiled(device)
    assert (program.inputs["x"].shape, program.outputs["p"].shape) == (("batch", 24), ("batch", 10))
    for count in (5, 24, 10, 1, 0, 7, 130, 5):
        check(program(rows(count)), rows(count))


@pytest.mark.backends("cpu", "vulkan")
def test_a_new_size_is_only_resized(device):
    program = compiled(device)
    for count in (5, 7, 11):
        program(rows(count))
    before = program.statistics
    for count in range(12, 40):
        check(program(rows(count)), rows(count))
    after = program.statistics
    assert (after.compiles, after.resizes) == (before.compiles, before.resizes + 28)


def test_tensors_destinations_tables_and_profiles(device):
    program = compiled(device)
    for count in (3, 9):
        x = rows(count)
        check(program(device.tensor(x)).numpy(), x)
        out = np.empty((count, 10), np.float32)
        assert program(x.astype(np.float64), out=out) is out
        check(out, x)
        assert program.profile(x).seconds > 0
    small, large = program.bind(x=rows(2)), program.bind(x=rows(300))
    program(rows(2000))  # which moves the memory that the tables were recorded over
    dmlx.Pipeline([small, large]).run(2)
    check(small["p"].numpy(), rows(2))
    check(large["p"].numpy(), rows(300))
    with pytest.raises(dmlx.ShapeError, match=r"out for 'p' must have the shape \(4, 10\)"):
        program(rows(4), out=out)
    with pytest.raises(dmlx.ShapeError, match=r"'p' must have the shape \(4, 10\)"):
        program.bind(x=rows(4), p=device.empty((5, 10)))


@pytest.mark.backends("cpu")
def test_programs_with_sizes_loops_and_checks_pickle(device, monkeypatch):
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    g = dmlx.Graph()
    x, y = g.input("x", ("n", 2)), g.input("y", ("m", 2))
    total, _ = dmlx.scan(lambda s, row: (s + row[0] * row[1], None), np.zeros(2, "f4"), (x, y))
    program = g.compile([total, x[x > 0][1::2]], device)
    for twin in (pickle.loads(pickle.dumps(program)), copy.deepcopy(program)):
        a, b = rows(7, 2), rows(7, 2) + 1
        total, picked = twin(a, b)
        np.testing.assert_allclose(total, (a * b).sum(0), rtol=1e-5)
        np.testing.assert_array_equal(picked, a[a > 0][1::2])
        with pytest.raises(dmlx.ShapeError, match=r"scan at test_named_sizes.py:\d+ needs"):
            twin(a, b[:3])


@pytest.mark.backends("cpu")
def test_errors_name_the_inputs_and_leave_the_program_usable(device):
    g = dmlx.Graph()
    a, b = g.input("a", ("batch", 3)), g.input("b", ("batch",))
    program = g.compile((a * b[:, None]).reshape(-1, 2).max(0), device)
    with pytest.raises(dmlx.ShapeError, match="the size 'batch' is 2 in 'a', but 4 in 'b'"):
        program(rows(2, 3), np.ones(4, np.float32))
    with pytest.raises(dmlx.ShapeError, match=r"'a' must have the shape \('batch', 3\)"):
        program(rows(2, 4), np.ones(2))
    with pytest.raises(dmlx.ShapeError, match="reshape at test_named_sizes"):
        program(rows(3, 3), np.ones(3))
    with pytest.raises(dmlx.ShapeError, match=r"axis 0 of the shape \(0, 2\) is empty"):
        program(rows(0, 3), np.ones(0))
    np.testing.assert_array_equal(program(rows(4, 3), np.ones(4)), rows(4, 3).reshape(6, 2).max(0))


def test_a_graph_built_by_hand_cannot_decide_by_a_size():
    x = dmlx.Graph().input("x", ("n", 3))
    assert x.shape == ("n", 3)
    for use in (len, list, lambda v: v.shape[0] > 5, lambda v: range(v.shape[0])):
        with pytest.raises(dmlx.ShapeError, match="known only when the program runs"):
            use(x)


def test_sizes_with_different_names_broadcast_as_numpy_does(device):
    g = dmlx.Graph()
    program = g.compile(g.input("a", "n") + g.input("b", "m"), device)
    for n, m in [(3, 3), (1, 4), (5, 1), (0, 1), (1, 1), (6, 6)]:
        a, b = np.arange(n, dtype="f4"), np.arange(m, dtype="f4") * 10
        np.testing.assert_array_equal(program(a, b), a + b)
    with pytest.raises(dmlx.ShapeError, match="cannot broadcast"):
        program(np.ones(2), np.ones(3))


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("seed", range(20))
def test_arithmetic_on_sizes_is_pythons(device, seed):
    rng, g = random.Random(seed), dmlx.Graph()
    names = {name: g.input(name, name).shape[0] for name in "ab"}
    lines = ["a", "b"]
    for _ in range(14):
        x, y, k = rng.choice(lines), rng.choice(lines), rng.choice([-7, -2, 2, 3, 4, 12, 70000])
        forms = ["{x} + {y}", "{x} - {y}", "{x} * b", "{x} * {k} + 1", "{x} // {k}", "{x} % {k}"]
        forms += ["{x} // (a + 1)", "{x} * (b + 2) // (b + 2)", "np.minimum({x}, {y})", "abs({x})"]
        lines.append("(" + rng.choice([*forms, "np.maximum({x}, {k})"]).format(x=x, y=y, k=k) + ")")
    zero = g.constant(0)
    program = g.compile([zero + eval(line, {"np": np, **names}) for line in lines], device)
    for a, b in [(4, 4), (0, 1), (1, 0), (5, 12), (31, 2), (2, 9)]:
        expected = [eval(line, {"np": np, "a": a, "b": b}) for line in lines]
        assert list(program(np.ones(a), np.ones(b))) == expected


@pytest.mark.backends("cpu")
def test_slices_of_an_axis_that_varies_are_pythons(device):
    bounds = [None, 0, 1, 3, -1, -4, 2**63, -(2**70)]
    keys = [slice(a, b, step) for a in bounds for b in bounds for step in (1, 2, -1, -3)]
    g = dmlx.Graph()
    x = g.input("x", "n", np.int32)
    program = g.compile([x[key] for key in keys], device)
    for n in (6, 0, 1, 2, 3, 4, 11):
        values = np.arange(n, dtype=np.int32)
        for key, result in zip(keys, program(values), strict=True):
            assert result.tolist() == values.tolist()[key], (n, key)


def test_ranges_and_numbers_from_sizes_of_any_magnitude(device):
    g = dmlx.Graph()
    n = g.input("x", "n", np.int8).shape[0]
    program = g.compile([dmlx.arange(n) * 2, g.constant(0) + (5 - n * n * n)], device)
    for count in (9, 65535, 65536, 65537, 200_000):
        doubled, number = program(np.zeros(count, np.int8))
        np.testing.assert_array_equal(doubled, np.arange(count) * 2)
        assert number == 5 - count**3


def test_a_part_of_a_weight_that_varies(device):
    table = rows(40, 8)
    g = dmlx.Graph()
    x = g.input("x", (3, "n"))
    program = g.compile(x @ g.constant(table)[: x.shape[1]], device)
    for n in (5, 17, 40, 2):
        np.testing.assert_allclose(program(rows(3, n)), rows(3, n) @ table[:n], atol=1e-5)


def test_dynamic_jit_translates_once(device):
    calls = []

    @dmlx.jit(device=device, dynamic=True)
    def centred(x, w):
        calls.append(x.shape)
        return (x - x.sum(0) / x.shape[0])[1:] @ w, x.shape[0] * 2

    for count, width in [(4, 4), (9, 3), (2, 6), (1, 1), (30, 5)]:
        x, w = rows(count, width), rows(width, 2)
        result, doubled = centred(x, w)
        np.testing.assert_allclose(result, (x - x.mean(0))[1:] @ w, atol=1e-5)
        assert doubled == 2 * count
    assert len(calls) == centred.statistics.translations == 1
    assert centred.specialize(x, w).inputs["input0"].shape == (30, 5)
    with pytest.raises(dmlx.ShapeError, match=r"matmul: cannot multiply \(29, 5\) by \(4, 2\)"):
        centred(x, rows(4, 2))


@pytest.mark.backends("cpu")
def test_a_decision_by_size_is_guarded_and_reported(device, caplog):
    f = dmlx.jit(lambda x: x + 1 if x.shape[0] > 5 else x - 1, device=device, dynamic=True)
    with caplog.at_level(logging.INFO, "dmlx"):
        for n in (7, 9, 2, 6, 5):
            np.testing.assert_array_equal(f(np.zeros(n)), np.full(n, 1 if n > 5 else -1))
    assert f.statistics.translations == len(caplog.records) == 2
    for text in (f.statistics.reasons[1], caplog.records[1].getMessage()):
        assert "test_named_sizes.py" in text and "input0.shape[0] >= 6" in text


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.arange(len(x)),
        lambda x: x + np.arange(x.shape[0]),
        lambda x: x + np.zeros(x.shape) + np.linspace(0, 1, x.shape[0]),
        lambda x: x * x.shape[0] ** -0.5 + np.sqrt(x.shape[0]) + np.prod(x.shape),
        lambda x: sum(item for item in x) + x,
        lambda x: x * {3: 1, 4: 2, 7: 5}[x.shape[0]],
        lambda x: x * x.shape[0].bit_length(),
        lambda x: x * (2 if isinstance(x.shape[0] + 0.0, float) else 3),
    ],
)
def test_any_other_use_of_a_size_is_still_right(device, function):
    f = dmlx.jit(function, device=device, dynamic=True)
    for n in (3, 4, 7, 3):
        np.testing.assert_allclose(f(np.arange(n) + 1.0), function(np.arange(n) + 1.0))
    assert f.statistics.translations <= 3


def test_threads_call_at_different_sizes(device):
    f, failures = dmlx.jit(layer, device=device, dynamic=True), []
    program = compiled(device)

    def work(seed):
        try:
            for count in np.random.default_rng(seed).integers(2, 12, 25) ** 2:
                check(f(rows(count)), rows(count))
                check(program(rows(count)), rows(count))
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (failures, f.statistics.translations) == ([], 1)
