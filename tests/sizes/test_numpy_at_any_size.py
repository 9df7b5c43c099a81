"""One program for all sizes. A Graph built by hand raises if an operator needs a size's value."""

import numpy as np
import pytest

import dmlx

pytestmark = [pytest.mark.backends("cpu"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

# Over x [n, m], v [n], w [m] and the integers k [n].
FROM_0 = [
    "np.sort(x), np.sort(x, 0), np.argsort(x, None), np.lexsort((v, k))",
    "np.median(x, 1), np.nanmedian(x, 0)",
    "np.searchsorted(np.sort(v), w), np.digitize(w, np.sort(v)), np.isin(k, k[1:] + 1)",
    "np.bincount(k), np.bincount(k, v, 3), np.histogram(x, 3), np.histogram(v, 4, (-1, 1))",
    "np.nanmean(x, 0), np.nansum(x), np.sum(x, 1, where=x > 0), np.max(x, 1, initial=0), k.mean()",
    "np.einsum('ij,j,kj->ki', x, w, x), np.einsum('ii->i', x @ x.T), np.einsum('i...,i', x, v)",
    "np.outer(v, w), np.kron(v, w), np.trace(x), np.vecdot(x, w), np.tensordot(x, x, ([0], [0]))",
    "np.diag(v), np.diag(x, 1), np.append(x, v), np.column_stack([x, v]), np.meshgrid(v, w)",
    "np.maximum.accumulate(x), np.rot90(x), np.unwrap(v * 9), np.trapezoid(x)",
    "np.linalg.solve(a := x @ x.T + np.diag(v * 0 + 1), v), np.linalg.det(a)",
    "np.linalg.cholesky(x @ x.T + np.diag(v * 0 + 1))",
    "np.fft.rfft(x, 6).imag, np.fft.fftshift(x), np.diff(x, prepend=0)",
]
FROM_1 = [
    "np.quantile(x, [0.25, 0.5], 1), np.nanpercentile(x, 30), np.median(k), np.partition(v, 0)[0]",
    "np.average(x, 0, v * v), np.cov(x[:, [0, 0]], rowvar=False), np.interp(w, np.sort(v), k)",
    "[f(v, w, mode) for f in (np.convolve, np.correlate) for mode in ('full', 'same', 'valid')]",
    "np.convolve(k, [1, 2, 3], 'same'), np.gradient(np.append(v, 0)), np.polyval([1, 2], x)",
    "np.linspace(v[0], 1, w.size), np.linalg.qr(x), np.linalg.matrix_power(x @ x.T, 3)",
]
SIZES = [(5, 3), (1, 1), (2, 9), (1, 4), (8, 1)]


def flattened(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in flattened(item)]
    return [value]


@pytest.mark.parametrize("source", FROM_0 + FROM_1)
def test_against_numpy(device, source):
    graph, rng = dmlx.Graph(), np.random.default_rng(0)
    shapes = {"x": ("n", "m"), "v": "n", "w": "m"}
    inputs = {name: graph.input(name, shape, float) for name, shape in shapes.items()}
    inputs["k"] = graph.input("k", "n", int)
    program = graph.compile(flattened(eval(source, {"np": np, **inputs})), device)
    for n, m in SIZES + [(0, 2), (3, 0)] * (source in FROM_0):
        arrays = {"x": rng.normal(size=(n, m)), "v": rng.normal(size=n), "w": rng.normal(size=m)}
        arrays["k"] = rng.integers(0, 6, n)
        expected = flattened(eval(source, {"np": np, **arrays}))
        for actual, wanted in zip(program.run(arrays), expected, strict=True):
            assert actual.shape == np.shape(wanted), (n, m)
            np.testing.assert_allclose(actual, wanted, 1e-12, 1e-12, err_msg=f"{n, m}")


@pytest.mark.parametrize("function", [np.cov, np.corrcoef])
def test_the_covariance_of_one_variable_is_a_scalar(device, function):
    x = np.random.default_rng(0).normal(size=(3, 5))
    of_all = dmlx.jit(lambda x: function(x), device=device, dynamic=True)
    of_chosen = dmlx.jit(lambda x, chosen: function(x[chosen]), device=device)
    for rows in (2, 1, 3):
        expected = function(x[:rows])
        for actual in (of_all(x[:rows]), of_chosen(x, np.arange(3) < rows)):
            np.testing.assert_allclose(actual, expected, 1e-12, strict=True)


def test_the_covariance_of_a_named_number_of_variables_is_a_matrix(device):
    graph, x = dmlx.Graph(), np.random.default_rng(0).normal(size=(3, 5))
    program = graph.compile([dmlx.cov(graph.input("x", ("n", 5), float))], device)
    for rows in (3, 1):
        [actual] = program.run({"x": x[:rows]})
        np.testing.assert_allclose(actual, np.atleast_2d(np.cov(x[:rows])), 1e-12, strict=True)
