import numpy as np
import pytest

import dmlx
from fresh_process import run_python

X = np.random.default_rng(2).standard_normal((9, 4), np.float32)


def test_only_one_branch_runs_and_its_sizes_may_differ(device):
    def choose(x, y):
        return dmlx.cond(
            x.sum() > 0, lambda v: {"a": v[1:] * y, "b": 1}, lambda v: {"a": -v, "b": v[0]}, x
        )

    f = dmlx.jit(choose, device=device)
    x, y = np.float32([1, 2, 3]), np.float32(10)
    assert {k: v.tolist() for k, v in f(x, y).items()} == {"a": [20, 30], "b": 1}
    assert {k: v.tolist() for k, v in f(-x, y).items()} == {"a": [1, 2, 3], "b": -1}
    assert f.statistics.translations == 1


def test_a_branch_that_is_not_taken_may_be_invalid(device):
    def largest(x):
        kept = x[x > 0]
        return dmlx.cond((x > 0).any(), lambda: kept.max() + kept[0], lambda: 0)

    f = dmlx.jit(largest, device=device)
    assert (f(np.float32([-1, 2, 5])), f(np.float32([-1, -2, -5]))) == (7, 0)


def test_while_loop(device):
    def collatz(n):
        def step(state):
            value, steps = state
            return np.where(value % 2 == 0, value // 2, 3 * value + 1), steps + 1

        return dmlx.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]

    f = dmlx.jit(collatz, device=device)
    assert [f(np.int32(n)) for n in (1, 2, 4, 6, 27)] == [0, 1, 2, 8, 111]


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_over_any_length(device, reverse):
    def smooth(xs, rate):
        def step(state, x):
            now, before = state
            return (now * rate + x, now), {"sum": now + before, "first": x[0]}

        zeros = np.zeros(4, np.float32)
        return dmlx.scan(step, (zeros, zeros), xs, reverse=reverse)

    g = dmlx.Graph()
    (now, before), ys = smooth(g.input("xs", ("steps", 4)), g.input("rate", ()))
    program = g.compile([now, before, ys["sum"], ys["first"]], device)
    for steps in (9, 0, 1, 2, 3, 4):
        now = before = np.zeros(4, np.float32)
        sums = np.zeros((steps, 4), np.float32)
        for t in range(steps)[:: -1 if reverse else 1]:
            sums[t], now, before = now + before, now * 0.5 + X[t], now
        expected = now, before, sums, X[:steps, 0]
        for result, wanted in zip(program(X[:steps], 0.5), expected, strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-6, strict=True)


def test_loops_and_branches_nest(device):
    def process(xs):
        def row(total, x):
            halved = dmlx.while_loop(lambda v: abs(v).max() > 0.25, lambda v: v / 2, x)
            picked = dmlx.cond(x[0] > 0, lambda: halved[halved > 0].sum(), lambda: halved.min())
            return total + picked, halved

        return dmlx.scan(row, 0, xs)

    total, rows = 0, []
    for x in X:
        rows.append(x / 2 ** np.ceil(np.log2(abs(x).max() / 0.25)).clip(0))
        total += rows[-1][rows[-1] > 0].sum() if x[0] > 0 else rows[-1].min()
    result, halved = dmlx.jit(process, device=device)(X)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, total, rtol=1e-5)
    np.testing.assert_array_equal(halved, rows)


def test_a_loop_leaves_what_it_starts_from_alone(device):
    def fill(x):
        def step(state, _):
            values, i = state
            return (dmlx.index_copy(values, 0, i[None], x[:1] + x[i][None]), i + 1), None

        return dmlx.scan(step, (x, np.int32(0)), length=4)[0][0], x * 1

    tensor = device.tensor(np.float32([1, 2, 3, 4, 5]))
    filled, same = dmlx.jit(fill, device=device)(tensor)
    assert filled.numpy().tolist() == [2, 3, 4, 5, 5]
    assert same.numpy().tolist() == tensor.numpy().tolist() == [1, 2, 3, 4, 5]


@pytest.mark.backends("cpu")
def test_a_long_recurrent_layer_is_one_body(device):
    w = np.float32([[0.5]])
    f = dmlx.jit(lambda x: dmlx.rnn(x, w, w, nonlinearity="relu")[1], device=device, dynamic=True)
    assert f(np.ones((50_000, 1, 1), np.float32)) == 1
    assert len(str(f.specialize(np.ones((50_000, 1, 1), np.float32))).splitlines()) < 30


@pytest.mark.backends("cpu")
def test_misuse_is_named(device):
    g = dmlx.Graph()
    x, leaked = g.input("x", 3), []
    with pytest.raises(dmlx.ShapeError, match="must have one element"):
        dmlx.cond(x > 0, lambda: x, lambda: x)
    with pytest.raises(dmlx.DTypeError, match="one type, not float32 and int32"):
        dmlx.cond(x[0] > 0, lambda: x, lambda: x.astype(np.int32))
    with pytest.raises(dmlx.ArgumentError, match="must be nested as"):
        dmlx.cond(x[0] > 0, lambda: (x, x), lambda: x)
    with pytest.raises(dmlx.ShapeError, match=r"must carry the shape \(3,\), not \(2,\)"):
        dmlx.while_loop(lambda v: v[0] > 0, lambda v: v[1:], x)
    with pytest.raises(dmlx.ShapeError, match="different lengths"):
        dmlx.scan(lambda s, _: (s, None), 0, (x, x[1:]))
    with pytest.raises(dmlx.ShapeError, match="cannot differ in size"):
        dmlx.scan(lambda s, v: (s, x[x > v]), 0, x)
    dmlx.scan(lambda s, v: (leaked.append(v) or s, None), 0, x)
    with pytest.raises(dmlx.ArgumentError, match="inside the body of a loop"):
        g.compile(leaked[0] + 1, device)


@pytest.mark.backends("cpu", "vulkan", "directml:0")
def test_ctrl_c_stops_an_endless_loop(device):
    output = run_python(f"""
        endless = lambda x: dmlx.while_loop(lambda v: v > 0, lambda v: v + 1, x)
        f = dmlx.jit(endless, device="{device.info.id}")
        f(np.float32(-1))
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            f(np.float32(1))
        except KeyboardInterrupt:
            print("stopped", f(np.float32(-2)))
    """)
    assert output == "stopped -2.0\n"
