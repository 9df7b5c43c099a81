import numpy as np

from .cases import (
    FLOATS,
    INTEGERS,
    TYPES,
    case,
    check,
    each,
    f16,
    f32,
    floats,
    i32,
    of,
    on_cpu,
    summed,
)

INF, NAN = np.inf, np.nan
SPECIAL = floats([1, NAN, 3, NAN], [-INF] * 4, [INF, 2, INF, -INF], [2, 7, 7, 2], [-5, -3, -4, -5])
LENGTHS = [1, 7, 17, 64, 65, 257, 1025, 70001]
AXES = [0, 1, -1, (0, 2), (1, 3), (0, 1, 2), None, ()]

REDUCTIONS = [
    *[summed(f"x.sum({axis})", f32(3, 5, 4, 9)) for axis in AXES],
    *[case(f"x.max({axis}, keepdims=True)", f32(3, 5, 4, 9)) for axis in AXES[3:]],
    *[summed("x.sum(1), x.min(1)", f32(3, n).within(1, 2)) for n in LENGTHS],
    *[summed("x.mean(0)", f32(n, 19).within(1, 2), ulps=32) for n in (1, 33, 1025)],
    *[case("x.min(1), x.max(0)", of(t, 4, 37)) for t in TYPES],
    *[
        case("x.sum(1), x.sum(0, x.dtype), x.prod(1, x.dtype)", of(t, 3, 9))
        for t in ["bool", *INTEGERS]
    ],
    *[summed("x.sum(1), x.mean(0), x.prod(0)", of(t, 4, 37)) for t in FLOATS],
    case("x.sum(1), x.prod(1), x.min(1), x.max(1)", SPECIAL),
    summed("x.sum()", f32(1 << 20).within(0, 1), ulps=64),
    summed("x.sum(), x.mean()", f16(5000).within(0.5, 1.5)),
    summed("x.mean(), x.mean(0), x.std()", f16(40, 40).within(5e4, 6e4)),
    case("x.sum(0), x.prod(0), x.sum(1), x.max(1), x.any(0), x.all(0)", f32(0, 3)),
    case("x.sum(), x.max(), x.mean(), x.argmax(), x.cumsum()", f32()),
    summed("(x * y).T[::2].sum(1) + 1", f32(33, 6), f32(6)),
    summed("np.broadcast_to(x, (5, 4)).sum(0), x - x.mean()", f32(4)),
    case(
        "x.any(1), x.all(0), np.any(y), np.all(y), np.count_nonzero(y, 0)",
        of("bool", 9, 2),
        i32(3, 9),
    ),
    summed("x.var(1), x.std((0, 1), ddof=1), np.ptp(x, 0)", f32(5, 33)),
    summed("x.var()", f32(100).within(1000, 1001), ulps=64),
    summed("x.mean(1), x.var(0)", i32(4, 5)),
    summed("x.mean(1, np.float32), x.trace()", i32(4, 5)),
    summed("nn.logsumexp(x, 1), nn.logsumexp(x * 500, 0, keepdims=True)", f32(5, 33), torch=False),
    summed("nn.logsumexp(x, 1)", SPECIAL),
    *[
        summed(f"np.linalg.vector_norm(x, axis=1, ord={p})", f32(3, 9))
        for p in (0, 1, 2, 3, "np.inf")
    ],
    summed("np.linalg.norm(x), np.linalg.norm(x, 1, axis=0)", f16(30, 9).within(200, 300)),
    summed("np.add.reduce(x), np.maximum.reduce(x, 1), np.add.accumulate(x)", f32(3, 4)),
]

ARG_REDUCTIONS = [
    *[case("x.argmax(1), x.argmin(0)", of(t, 5, 37)) for t in TYPES],
    *[case("x.argmax(-1), x.argmin(-1)", i32(2, n)) for n in LENGTHS],
    case("x.argmax(1), x.argmin(1), x.argmax(0)", SPECIAL),
    case("x.argmax(), x.argmin(keepdims=True), x.argmax(1, keepdims=True)", f32(3, 4, 5)),
    case("x.argmax(), x.argmin(), x.max()", np.array([2**62, 2**62 + 1, 2**62 - 1])),
]

SCANS = [
    case("x.cumsum(1)", np.arange(8, dtype=np.int32)[None]),
    *[case("x.cumsum(1, x.dtype), x.cumprod(0, x.dtype)", of(t, 3, 9)) for t in INTEGERS],
    *on_cpu(case("x.cumsum(), x.cumprod(0)", of(t, 3, 9)) for t in ["bool", *INTEGERS]),
    *[summed("x.cumsum(0), x.cumprod(1)", of(t, 9, 4, 3)) for t in FLOATS],
    *[case("x.cumsum(-1, np.int32)", i32(2, n)) for n in [0, *LENGTHS]],
    summed("x.cumsum()", f16(3000).within(0.5, 1.5)),
    case("x.cumsum(1), x.cumprod(1)", SPECIAL),
    case("np.diff(x), np.diff(x, 2, 0), np.diff(x > 0), np.diff(x, 9)", i32(4, 5)),
]


@each(REDUCTIONS)
def test_reductions(case, device):
    check(case, device)


@each(ARG_REDUCTIONS)
def test_positions_of_extremes(case, device):
    check(case, device)


@each(SCANS)
def test_scans(case, device):
    check(case, device)
