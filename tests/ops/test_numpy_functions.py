"""The less basic NumPy functions. They are compositions, so a few stand for all on the GPUs."""

import numpy as np
import pytest

import dmlx

from .cases import case, check, each, f16, f32, floats, i32, of, on_cpu, summed

INF, NAN = np.inf, np.nan
GAPS = floats([1, NAN, 3, 8, 2], [NAN] * 5, [4, 2, 9, -1, 0], [NAN, 7, NAN, 7, -3])
STEPS = floats(-INF, -1, 0, 2, 2, 2, 5, INF, NAN)
METHODS = ["linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "hazen", "weibull"]
METHODS += ["interpolated_inverted_cdf", "median_unbiased", "normal_unbiased"]


def f64(*shape):
    return of("float64", *shape)


def definite(*shape, dtype="float32"):
    a = np.random.default_rng(0).normal(size=shape)
    return (a @ a.mT + shape[-1] * np.eye(shape[-1])).astype(dtype)


EVERYWHERE = [
    summed("np.median(x, 1), np.percentile(x, 30, 1)", f32(4, 10)),
    case("np.searchsorted(x, y)", STEPS, floats(NAN, 2, -INF, 1, INF)),
    case("np.histogram(x, 4, (-1, 1))[0]", f32(50)),
    summed("np.convolve(x, y)", f32(40), f32(5)),
    summed("np.linalg.solve(x, y)", definite(3, 3)[::-1], f32(3)),
]
ORDER = [
    *[
        summed(f"np.median(x, {a}), np.median(x, {a}, keepdims=True)", f32(3, 4, 5))
        for a in (None, 1, (0, 2))
    ],
    summed("np.median(x), np.percentile(x, 35), np.quantile(x, [0.1, 1], 0)", i32(6, 3)),
    summed("np.median(x, 0), np.quantile(x, 0.3)", f16(6, 3).within(5e4, 6e4)),
    case("np.median(x, 1)", floats([INF, 1, INF], [-INF, -INF, 0], [3e38, 3e38, 3e38])),
    *[
        summed(f"np.quantile(x, [0, 0.125, 0.4, 0.5, 0.99, 1], 1, method={m!r})", f64(2, 13))
        for m in METHODS
    ],
    summed("np.percentile(x, y, (0, 2), keepdims=True)", f32(3, 4, 5), f32(2, 2).within(0, 100)),
    summed("np.median(x, 1), np.quantile(x, 0.25, 1), np.nanmedian(x, 1), np.nanmedian(x)", GAPS),
    summed("np.nanpercentile(x, [20, 75], 1), np.nanquantile(x, 0.5, 0)", GAPS.astype(float)),
    case("np.partition(x, 3)[:, 3], np.argpartition(x, -2, 0)[-2]", f32(4, 7)),
    case("np.lexsort((x, y)), np.lexsort(np.stack([y, x]))", i32(40), i32(40).within(0, 2)),
]
STATISTICS = [
    summed("np.average(x, 1, y), np.average(x, returned=True)", f32(3, 4), f32(4).within(1, 2)),
    summed("np.average(x, (2, 0), y, True, keepdims=True)", i32(2, 3, 4), i32(4, 2).within(1, 5)),
    summed(
        "np.cov(x), np.cov(x.T, rowvar=False, bias=True), np.cov(x[0], x[1]), np.cov(x[0])",
        f32(3, 9),
    ),
    summed(
        "np.cov(x, ddof=2, fweights=y, aweights=z)",
        f32(3, 9),
        i32(9).within(1, 3),
        f32(9).within(1, 2),
    ),
    summed("np.corrcoef(x), np.corrcoef(x[0], x[1]), np.cov(x, dtype='float32')", f32(3, 9)),
    *[
        summed(f"np.nan{f}(x, 1), np.nan{f}(x)", GAPS)
        for f in ["sum", "prod", "mean", "var", "std", "min", "max", "cumsum", "cumprod"]
    ],
    summed("np.nanvar(x, 0, ddof=2), np.nanargmax(x, 0), np.nanargmin(x)", GAPS),
    summed(
        "np.sum(x, 1, where=x > 0), np.mean(x, where=x > 0), np.std(x, 1, where=x > -1)", f32(3, 9)
    ),
    case(
        "np.max(x, 1, where=x < 0, initial=-5), np.sum(x, initial=3), np.min(x[:0], initial=2)",
        i32(3, 9),
    ),
    case(
        "np.maximum.accumulate(x), np.minimum.accumulate(x, 1), np.logical_or.accumulate(x > 1)",
        f32(11, 6),
    ),
]
SEARCHING = [
    *[
        case(
            "np.searchsorted(np.sort(x), y), np.searchsorted(np.sort(x), y, 'right')",
            i32(n),
            i32(3, 7),
        )
        for n in (0, 1, 2, 8, 37)
    ],
    case("np.searchsorted(x, x, 'right'), np.searchsorted(x, 2)", STEPS),
    case("np.searchsorted(x, y, sorter=np.argsort(x))", f32(9), f32(5)),
    case(
        "np.digitize(x, [-3, 0, 4]), np.digitize(x, [4, 0, -3], True), np.digitize(x, [4, 0])",
        i32(30),
    ),
    case("np.isin(x, y), np.isin(x, [1, 2], invert=True), np.isin(x, [])", i32(4, 5), i32(2, 3)),
    summed(
        "np.interp(x, np.sort(y), z), np.interp(x, np.sort(y), z, -7, 7)",
        f32(4, 9),
        f32(6).within(-1, 1),
        f32(6),
    ),
    summed("np.interp(x, y, z, period=1.5), np.interp(x, y[:1], z[:1])", f64(9), f64(6), f64(6)),
    case(
        "np.interp(x, [0, 1, 1, 2, 3], [0, 5, 6, np.inf, np.inf])",
        floats(NAN, 0, 1, 1.5, 2, 2.5, 3, INF, -INF),
    ),
    summed(
        "np.bincount(x), np.bincount(x, minlength=9), np.bincount(x, y, 2)",
        i32(30).within(0, 5),
        f32(30),
    ),
    summed("np.histogram(x), np.histogram(x, [-1, 0, 0.5, 3], weights=x)", f32(5, 40)),
    summed(
        "np.histogram(x, 6, (-3, 3)), np.histogram(x, 4, density=True), np.histogram(x * 0, 3)",
        i32(99),
    ),
    summed(
        "np.histogram2d(x, y, (3, 4)), np.histogram2d(x, y, 2, [(0, 1), (-1, 1)], True)",
        f64(60),
        f64(60),
    ),
]
SERIES = [
    *[
        summed(f"[np.{f}(x, y, mode) for mode in ('full', 'same', 'valid')]", a, b)
        for f in ("convolve", "correlate")
        for a, b in [(f32(9), f32(4)), (f64(4), f32(9)), (i32(3), i32(8)), (i32(6), i32(6))]
    ],
    summed(
        "np.gradient(x), np.gradient(x, 0.5, axis=1, edge_order=2), np.gradient(x[:2], axis=0)",
        f32(4, 5),
    ),
    summed(
        "np.gradient(x, y), np.gradient(x, y, edge_order=2)", f64(5), np.array([0, 1, 1.5, 4, 4.5])
    ),
    summed(
        "np.trapezoid(x), np.trapezoid(x, y, axis=0), np.trapezoid(x, dx=0.1)", f32(4, 5), f32(4)
    ),
    summed(
        "np.polyval(y, x), np.polyval([1, 0, 2], x), np.sinc(x), np.sinc(x * 0)", f32(7), f32(4)
    ),
    summed(
        "np.unwrap(x), np.unwrap(x, axis=0, period=4), np.unwrap(y, period=6)",
        f32(3, 9).within(-9, 9),
        i32(9),
    ),
    case("np.diff(x, prepend=x[:, :1]), np.diff(x, axis=0, append=0)", i32(3, 4)),
    summed(
        "np.degrees(x), np.radians(x), np.float_power(abs(x), 1.5), np.isposinf(x)",
        f32(5),
    ),
]
ASSEMBLY = [
    case(
        "np.diag(x), np.diag(x, 2), np.diag(x, -1), np.diag(y, 1)", floats(1, INF, NAN), i32(3, 4)
    ),
    case(
        "np.append(x, 1), np.append(x, x, 1), np.delete(x, 1, 0), np.delete(x, np.s_[::2])",
        i32(3, 4),
    ),
    case(
        "np.insert(x, 1, 7), np.insert(x, 1, x[:, 0], 1), np.insert(x, [0, 2], x[:2], 0)", i32(3, 4)
    ),
    case("np.atleast_1d(x[0]), np.atleast_2d(x, x[0]), np.atleast_3d(x)", i32(3)),
    case(
        "np.column_stack([x, y]), np.dstack([x, x]), np.block([[y, y], [y, y * 2]])",
        i32(3),
        i32(3, 2),
    ),
    case(
        "np.hsplit(x, 2), np.vsplit(x, [1]), np.dsplit(x, 1), np.fliplr(x), np.flipud(x)",
        i32(3, 4, 2),
    ),
    case("[np.rot90(x, k) for k in range(-1, 4)], np.rot90(x, 1, (2, 0))", i32(3, 4, 2)),
    case("np.lib.stride_tricks.sliding_window_view(x, (2, 3))", i32(4, 5)),
    case("np.meshgrid(x, y), np.meshgrid(x, y, x, indexing='ij', sparse=True)", i32(3), f32(2)),
    summed("np.linspace(x[0], x[1], 7), np.linspace(x, 3, 4, False, True, axis=1)", f32(2)),
    case(
        "np.select([x < 0, x < 1], [x, -x], 5), np.choose(y, [x, 2 * x, x * x])",
        i32(9),
        i32(9).within(0, 2),
    ),
    case("np.allclose(x, x + 1), np.array_equal(x, x), np.array_equal(x, x[1:])", f32(4)),
    case(
        "np.apply_along_axis(np.sort, 0, x), np.apply_along_axis(lambda r: r.max(), 1, x)",
        f32(3, 4, 2),
    ),
]
LINEAR_ALGEBRA = [
    summed(
        "np.linalg.solve(x, y), np.linalg.solve(x, y[:, 0]), np.linalg.inv(x)",
        definite(2, 6, 6)[:, ::-1],
        f32(6, 3),
    ),
    summed(
        "np.linalg.inv(x), np.linalg.det(x), np.linalg.slogdet(x)",
        np.array([[0, 2, 1], [0, 1, 3], [4, 0, 0]]),
    ),
    summed("np.linalg.det(x), np.linalg.slogdet(x)", f64(4, 5, 5), ulps=64),
    case("np.linalg.det(x), np.linalg.slogdet(x)", floats([0, 1, 2], [0, 2, 4], [0, 1, 1])),
    summed(
        "np.linalg.cholesky(np.tril(x)), np.linalg.cholesky(np.triu(x), upper=True)",
        definite(2, 7, 7),
    ),
    case("np.linalg.inv(x), np.linalg.det(x), np.linalg.cholesky(x)", f32(2, 0, 0)),
    summed("[np.linalg.matrix_power(x, n) for n in (-2, 0, 1, 5)]", definite(3, 3)),
    summed("np.linalg.multi_dot([x, x.T, x, x[0]]), np.vdot(x, x), np.kron(x, x[0])", f32(3, 4)),
    summed(
        "np.cross(x, y), np.cross(x.T, x.T[::-1], axis=0), np.linalg.cross(x, y)", f32(4, 3), f32(3)
    ),
    summed("[np.linalg.norm(x, n) for n in (1, -1, np.inf, -np.inf, 'fro')]", f32(4, 3)),
    summed(
        "np.linalg.trace(x), np.linalg.diagonal(x), np.linalg.matrix_norm(x, ord=1)", f32(2, 3, 4)
    ),
]
DECOMPOSITIONS = [
    *[
        summed("np.linalg.qr(x), np.linalg.qr(x, 'complete'), np.linalg.pinv(x)", x, ulps=32)
        for x in (f32(2, 7, 4), f64(3, 6), f32(1, 1))
    ],
    summed("np.linalg.eigvalsh(x), np.linalg.eigvalsh(x, 'U'), np.linalg.svdvals(x)", f32(2, 9, 9)),
    summed("[np.linalg.norm(x, n) for n in (2, -2, 'nuc')], np.linalg.cond(x)", f64(6, 3)),
    case("np.linalg.matrix_rank(x @ x.T), np.linalg.matrix_rank(x, 99)", i32(5, 3)),
    summed("np.linalg.lstsq(x, y), np.linalg.lstsq(x.T, y[:3, 0])", f32(9, 3), f32(9, 2)),
    summed("np.linalg.lstsq(x[:, [0, 1, 0]], x[:, 2])", f64(9, 3)),
    summed("np.polyfit(x, y, 2), np.polyfit(x, y, 1, w=x + 3), np.vander(x, 3)", f64(12), f64(12)),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's own, about rows of NaN
@each(
    EVERYWHERE
    + on_cpu(ORDER + STATISTICS + SEARCHING + SERIES + ASSEMBLY + LINEAR_ALGEBRA + DECOMPOSITIONS)
)
def test_against_numpy(case, device):
    check(case, device)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("np.percentile(x, 101)", "percentile: q must be between 0 and 100"),
        ("np.quantile(x, 0.5, method='best')", "method must be one of"),
        ("np.quantile(x, 0.5, weights=x)", "numpy.quantile: .* the argument 'weights'"),
        ("np.searchsorted(x, 1)", "a must be a vector"),
        ("np.bincount(x[0])", "needs booleans or integers"),
        ("np.histogram(x, 'auto')", "cannot choose the bins"),
        ("np.convolve(x, x)", "takes two vectors"),
        ("np.linalg.inv(x)", "inv: needs square matrices"),
        ("np.linalg.solve(x[:, :2], x[0])", "does not fit matrices of size 2"),
        ("np.linalg.eig(x)", "^numpy.linalg.eig does not take"),
        ("np.emath.sqrt(x)", "^numpy.lib.scimath.sqrt does not take"),
        ("np.gcd(x, x)", "^numpy.gcd does not take"),
        ("np.subtract.reduce(x)", "^numpy.subtract.reduce does not take"),
        ("np.frompyfunc(abs, 1, 1)(x)", "^the ufunc abs"),
    ],
)
def test_a_refusal_names_its_cause(source, message):
    with pytest.raises(dmlx.Error, match=message):
        eval(source, {"np": np, "x": dmlx.Graph().input("x", (2, 3))})


def test_a_ufunc_of_another_library_is_named_as_such():
    import scipy.special

    with pytest.raises(dmlx.UnsupportedError, match=r"^scipy\.special\.ndtr does not take"):
        scipy.special.ndtr(dmlx.Graph().input("x", 2))
    x = np.array([0, 0.25, 0.5])
    for function in (scipy.special.expit, scipy.special.logit, lambda p: scipy.special.xlogy(p, p)):
        np.testing.assert_allclose(dmlx.jit(function, device="cpu")(x), function(x), rtol=1e-15)


def test_a_matrix_that_numpy_refuses_gives_no_finite_answer():
    singular = np.float32([[1, 2], [2, 4]])
    assert not np.isfinite(dmlx.jit(np.linalg.inv, device="cpu")(singular)).any()
    assert np.isnan(dmlx.jit(np.linalg.cholesky, device="cpu")(singular - 2 * np.eye(2))).any()


def matrices():
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(12, 2)) @ rng.normal(size=(2, 7))
    others = [
        low_rank,
        low_rank.T * 1e18,
        np.zeros((3, 2)),
        np.eye(4),
        np.float32([[0, 1], [1, 0]]),
    ]
    return [rng.normal(size=(2, 40, 33)), *others]


@pytest.mark.parametrize("a", matrices(), ids=lambda a: str(a.shape))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_singular_vectors_and_eigenvectors_rebuild_the_matrix(a, dtype):
    def assert_close(actual, expected):
        atol = 100 * np.finfo(dtype).eps * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)

    a, rank = a.astype(dtype), min(a.shape[-2:])
    symmetric = a[..., :rank, :rank] + a[..., :rank, :rank].mT
    decompose = dmlx.jit(lambda a, b: (np.linalg.svd(a), np.linalg.eigh(b)), device="cpu")
    (u, s, vh), (w, v) = decompose(a, symmetric)
    assert_close(s, np.linalg.svd(a).S)
    assert_close(w, np.linalg.eigh(symmetric).eigenvalues)
    assert_close(u[..., :rank] * s[..., None, :] @ vh[..., :rank, :], a)
    assert_close(v * w[..., None, :] @ v.mT, symmetric)
    for q in (u, vh, v):
        assert_close(q @ q.mT, np.broadcast_to(np.eye(q.shape[-1]), q.shape))
