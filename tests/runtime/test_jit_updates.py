"""NumPy's ways of updating arrays, under `jit`."""

import copy

import numpy as np
import pytest

import dmlx

on_cpu = pytest.mark.backends("cpu")
X = np.random.default_rng(0).permutation(24).reshape(4, 6).astype(np.float32) - 9


def check(source, device, dynamic=False):
    """Runs statements on y, a copy of x. Every array that they name must end up as in NumPy."""

    def function(x):
        names = {"y": x * 1}
        exec(source, {"np": np, "x": x, "copy": copy}, names)
        return {name: value for name, value in names.items() if hasattr(value, "shape")}

    results, expected = dmlx.jit(function, device=device, dynamic=dynamic)(X), function(X)
    assert results.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_array_equal(results[name], value, f"{name} of {source}", strict=True)


@pytest.mark.parametrize(
    "source", ["z = y; y += 1", "for r in y: r /= 2", "y[y < 0] = 0; y[1:3, ::2] = 7"]
)
def test_the_commonest_updates(device, source):
    check(source, device)


@on_cpu
@pytest.mark.parametrize(
    "source",
    [
        "z = y; y -= 1; y *= 4; y /= 2; y //= 3; y %= 4; y **= 2; y @= np.eye(6, dtype='f')[::-1]",
        "k = y.astype(int); z = k; k <<= 2; k |= 1; k ^= 6; k &= 29; k >>= 1",
        "y += np.arange(6.0); k = y.astype('i1'); k += np.arange(6)",
        "y[1:] += y[:-1]; y[::-1] = y; y[:, ::-2] -= 1; y[0] = y[None, None, 3]; y[2:2] = 5",
        "y[[0, 2], 1:3] = x[:2, :2]; y[:, [1, 1]] += 1; y[[0, 1], [2, 3]] = 8.5; y[-1, -1] = 3",
        "y[x[:, 0] > 0] = x[0]; y[:, x[0] > 0] = 1; y[x[:, 1] > 0, 2] = 7; y[..., x[1] < 0] = 2",
        "y[np.arange(4) > 1] = x[:2]; y[np.eye(4, 6, dtype=bool)] *= 2; y[x > 99] = 0",
        "i = x[:, 0].argmax(); y[i] += 1; y[i][2] = 50; r = y[:, i]; r *= 2; y[i, i] = 0",
        "a = y[0, 0]; y[0, 0] = y[1, 1]; y[1, 1] = a; y[0], y[1] = y[1], y[0]",
        "s = y.sum(); t = s; s += 1; e = y[0, 0]; e += 1; v = y[1, 1, ...]; v += 1",
        "a = y[1:]; b = a[:, 2:].T; c = y.reshape(2, 12); b[0] = 0; c[1] += 1; y *= 2",
        "a, b = np.split(y, 2, 1); a += b; np.array_split(y, 3)[1][...] = 0",
        "a = y.view(np.int32); a ^= 1 << 22; y.real += 1; y.flat[::7] = 0; y.T.flat[:2] += 1",
        "np.einsum('ii->i', y[:, :4])[...] = 0; s = np.einsum('ij->j', y); s += 1",
        "d = np.diagonal(y); b = np.broadcast_to(y[0], (2, 6)); y += 1",
        "np.add(y, 1, out=y); np.multiply(x[0], 2, y[1]); np.add(np.ones(6), 1, out=y[2])",
        "np.negative(y, out=y, where=x > 0); z = np.maximum(y, -3, out=y); z += 1",
        "np.clip(y, 0, 5, y); y.clip(1, 4, out=y); np.sum(x, 0, out=y[0]); x.max(1, out=y[:, 0])",
        "np.matmul(x, x.T, out=y[:, :4]); np.cumsum(x[0], out=y[3])",
        "np.add.reduce(x, 1, out=y[:, 5]); np.divmod(x[0], 4, out=(y[0], None))",
        "y[y > 0] *= 2; y[y < 0] = np.sqrt(y[y < 0] ** 2); y[np.nonzero(x > 5)] -= 1",
        "r = y[y[:, 0] > -5]; v = r[:, 1:].T; v += 1; f = r[1:].reshape(-1); f[0] = 7",
        "k = y.astype(int); np.divide(y, 2, out=k, casting='unsafe')",
        "np.add.at(y, [0, 0, 2], 1); np.subtract.at(y[0], x[0].argsort() // 2, x[1])",
        "np.copyto(y, 2, where=x > 3); np.put(y, [0, 7], [5, 6]); np.putmask(y, x < -5, [1, 2])",
        "np.place(y, x > 0, [1, 2, 3]); np.fill_diagonal(y, -1); y[3].fill(4); y[:2].sort()",
        "np.put_along_axis(y, x.argmax(1, keepdims=True), 99, 1); y.put(30, 1, mode='wrap')",
        "y[0, 0] = np.nan; np.nan_to_num(y, copy=False, nan=4)",
        "z = np.zeros((2, 6), like=x); z[0] = x[1]; e = np.eye(4, like=x); e += x[:, :4]",
        "z = np.empty_like(x); z[:] = 1; s = np.zeros_like(x.sum()); t = s; s += 2",
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_statements(device, source, dynamic):
    check(source, device, dynamic)


@on_cpu
@pytest.mark.parametrize(
    "derived",
    [
        *[
            "y.T",
            "y.ravel()",
            "y.T.ravel()",
            "y.flatten()",
            "y.T.reshape(-1)",
            "y.T.reshape(3, 2, 4)",
        ],
        *["y[:, :3].reshape(-1)", "y[:, ::2].reshape(-1)", "y[:, ::2].ravel()", "y[1:].ravel()"],
        *[
            "y.reshape(6, 4, order='F')",
            "y.T.reshape(-1, order='F')",
            "y[None].squeeze()",
            "y[[0, 1]]",
        ],
        *[
            "np.flip(y)",
            "np.rot90(y)",
            "np.moveaxis(y, 0, 1)",
            "np.atleast_3d(y)",
            "np.unstack(y)[1]",
        ],
        *[
            "y.copy()",
            "np.copy(y)",
            "copy.copy(y)",
            "+y",
            "y.astype('f')",
            "y.astype('f', copy=False)",
        ],
        *[
            "np.roll(y, 0)",
            "np.concatenate([y])",
            "np.pad(y, 0)",
            "np.tile(y, 1)",
            "y.sum(())",
            "y[...]",
        ],
        *["(w := y.T * 2).ravel()", "(w := y.T * 2).T.ravel()", "(w := y.T.copy()).ravel()"],
    ],
)
def test_what_is_a_view_in_numpy_is_one_here(device, derived):
    check(f"z = {derived}; z += 1; z[:1] = 0; before = z.copy(); y *= 2", device)


def random_view(rng, name, shape):
    def part(size):
        start, stop = sorted(rng.integers(0, size + 1, 2))
        return str(rng.choice([":", "::-1", "::2", f"{start}:{stop + 1}", f"{stop}::-2"]))

    key = ", ".join(part(size) for size in shape)
    views = [f"[{key}]", f"[{key}]", ".T", ".reshape(-1)", ".ravel()", "[..., None]", " * 1"]
    views += ["[-1]"] * (len(shape) > 1 and shape[0] > 0)
    views += [".reshape(2, -1)"] * bool(np.prod(shape) > 0 and np.prod(shape) % 2 == 0)
    return name + rng.choice(views)


@on_cpu
@pytest.mark.parametrize("seed", range(40))
def test_random_views_and_updates(device, seed):
    rng, names, lines = np.random.default_rng(seed), {"y": X.copy()}, []
    for step in range(16):
        name = rng.choice(list(names))
        view = random_view(rng, name, names[name].shape)
        updates = [f"v{step} = {view}; v{step} += {step}", f"({view})[...] = {step}"]
        lines.append(rng.choice([f"v{step} = {view}", *updates]))
        exec(lines[-1], {}, names)
    check("\n".join(lines), device, dynamic=seed % 4 == 0)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("k = y.astype(int); k += 0.5", dmlx.DTypeError, "cannot store float64 in int64"),
        ("r = y[0]; r += y", dmlx.ShapeError, "does not fit"),
        ("y[0] = y", dmlx.ShapeError, "cannot broadcast"),
        ("y[x[0] > 0] = 0", IndexError, "a mask of shape"),
        ("y.diagonal()[0] = 1", dmlx.ArgumentError, "read-only"),
        ("y.sum()[...] = 1", dmlx.DTypeError, "a scalar cannot"),
        ("y *= 1j", dmlx.DTypeError, "cannot store complex64"),
        ("a = np.zeros((4, 6)); a += y", dmlx.UnsupportedError, "like=x"),
        ("a = np.zeros((4, 6)); a[0] = y[0]", dmlx.DTypeError, "like=x"),
    ],
)
def test_refusals(source, error, message):
    with pytest.raises(error, match=message):
        check(source, "cpu")


def doubled(x):
    x *= 2
    return x


@pytest.mark.parametrize(
    "function", [doubled, lambda x: doubled(x.ravel()), lambda x: doubled(x).copy()]
)
def test_an_updated_argument_may_be_returned(function):
    x = X.copy()
    assert dmlx.jit(function, device="cpu")(x).sum() == 2 * X.sum()
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize("function", [lambda x: doubled(x) + 1, lambda x: doubled(x[1:])])
def test_an_update_that_the_caller_will_not_see_warns(function):
    x = X.copy()
    with pytest.warns(UserWarning, match="updates its array argument 0") as caught:
        result = dmlx.jit(function, device="cpu")(x)
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(result, function(X.copy()))
    np.testing.assert_array_equal(x, X)


def test_a_scalar_argument_is_not_updated():
    assert dmlx.jit(lambda s: (doubled(s), s), device="cpu")(np.float32(3)) == (6, 3)


def test_a_jit_function_leaves_its_callers_alone_within_another():
    inner = dmlx.jit(doubled)
    assert dmlx.jit(lambda x: inner(x) + x, device="cpu")(np.ones(1)) == 3


def test_expressions_of_a_graph_never_change():
    graph = dmlx.Graph()
    x = y = graph.input("x", 2)
    y += 1
    z = dmlx.jit(doubled)(x)
    for update in (lambda: np.add(x, 1, out=x), lambda: z.__setitem__(0, 1)):
        with pytest.raises(dmlx.DTypeError, match="cannot change"):
            update()
    assert np.array(graph.compile([x, y, z], "cpu")([1, 2])).tolist() == [[1, 2], [2, 3], [2, 4]]


def test_one_trace_of_updates_serves_every_size():
    def smooth(x):
        y = np.zeros_like(x)
        y[1:-1, 1:] += x[:-2, 1:] + x[2:, :-1]
        y[0], y[::2, -1] = x[-1], 1
        y.T[y.T < 0] = 0
        return y

    compiled = dmlx.jit(smooth, device="cpu", dynamic=True)
    for x in (X, X.T, X[:2, :3], X[:1, :1]):
        np.testing.assert_array_equal(compiled(x), smooth(x))
    assert compiled.statistics.translations == 1


def test_a_reshape_that_is_a_view_only_at_some_sizes():
    def function(x):
        y = x * 1
        y.T.reshape(-1)[0] = 99
        return y

    compiled = dmlx.jit(function, device="cpu", dynamic=True)
    for x in (X[:1], X):
        np.testing.assert_array_equal(compiled(x), function(x))


def test_loops_and_branches_update_what_they_are_given():
    def step(state, k):
        row = state[k]
        row += 1
        return state, None

    def function(x):
        y, _ = dmlx.scan(step, x, np.array([0, 2, 2]))
        z = alias = dmlx.cond(x.sum() > 0, doubled, np.negative, y)
        z[0] = 0
        return x, y, alias

    y = X + np.float32([[1], [0], [2], [0]])
    expected = X, y, y * np.float32([[0], [2], [2], [2]])
    np.testing.assert_array_equal(dmlx.jit(function, device="cpu")(X), expected)


def test_a_branch_cannot_update_an_array_from_outside():
    with pytest.raises(dmlx.ArgumentError, match="from outside"):
        dmlx.jit(lambda x: dmlx.cond(x.sum() > 0, lambda: doubled(x[1:]), lambda: x), device="cpu")(
            X
        )
