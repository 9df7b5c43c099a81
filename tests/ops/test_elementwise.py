import numpy as np

from .cases import (
    FLOATS,
    INTEGERS,
    NUMBERS,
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
)

INF, NAN = np.inf, np.nan
MAGNITUDES = [0, 1e-30, 1e-10, 1e-4, 0.3, 0.5, 0.999, 1, 1.001, 1.5, 2, 2.5, 3, 7, 20.625, 80, 100]
EXTREMES = [*MAGNITUDES, 1e4, 8388609, 1e30, 3e38, INF]
# Around the widths of vectors, subgroups, work groups and cache tiles.
LENGTHS = [0, 1, 3, 7, 8, 9, 15, 16, 17, 63, 64, 65, 255, 257, 1023, 1025, 4097, 70001]


def both_signs(magnitudes, dtype="float32"):
    return floats(*magnitudes, *[-float(m) for m in magnitudes], NAN, dtype=dtype)


def sweep(dtype):
    return np.concatenate([both_signs(EXTREMES, dtype), np.linspace(-9, 9, 241).astype(dtype)])


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        return both_signs([0, 0.5, 1, 2, 3, 7.25, 100, INF], dtype)
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    values = [
        low,
        low + 1,
        -7,
        -2,
        -1,
        0,
        1,
        2,
        3,
        7,
        bits - 1,
        bits,
        high // 2 + 2,
        high - 1,
        high,
    ]
    return np.array(sorted({value for value in values if value >= low}), dtype)


def pairs(dtype, other=None):
    return np.meshgrid(edges(dtype), edges(other or dtype), indexing="ij")


# name: (ulps, floor). A floor admits an absolute error where a result cancels to nearly 0.
PRIMITIVES = {
    **dict.fromkeys(["np.negative", "np.abs", "np.sign", "np.floor", "np.ceil"], (0, 0)),
    **dict.fromkeys(["np.trunc", "np.rint", "np.isnan"], (0, 0)),
    **dict.fromkeys(["np.sqrt", "np.expm1", "np.log", "np.log1p", "np.tanh", "nn.erf"], (8, 0)),
    **dict.fromkeys(["np.arcsin", "np.arccos", "np.arctan", "np.sinh", "np.cosh"], (8, 0)),
    **dict.fromkeys(["np.arcsinh", "np.arccosh", "np.arctanh", "np.exp", "nn.sigmoid"], (8, 0)),
}
COMPOSED = {
    **dict.fromkeys(["np.isinf", "np.isfinite", "np.signbit", "np.positive", "np.fabs"], (0, 0)),
    **dict.fromkeys(["np.logical_not", "np.square", "np.round", "nn.relu", "nn.relu6"], (0, 0)),
    **dict.fromkeys(["nn.hardtanh", "nn.hardshrink", "nn.softshrink"], (0, 0)),
    **dict.fromkeys(["np.reciprocal", "nn.rsqrt", "np.cbrt", "np.log2", "np.log10"], (8, 0)),
    **dict.fromkeys(["np.deg2rad", "np.rad2deg", "nn.leaky_relu", "nn.elu", "nn.selu"], (8, 0)),
    **dict.fromkeys(["nn.celu", "nn.softplus", "nn.logsigmoid", "nn.softsign"], (16, 0)),
    **dict.fromkeys(["nn.hardsigmoid", "nn.tanhshrink"], (8, 1)),
}
# These multiply x by a gate, which for an infinite x is inf * 0.
GATED = [
    "nn.gelu(x)",
    "nn.gelu(x, approximate='tanh')",
    "nn.silu(x)",
    "nn.mish(x)",
    "nn.hardswish(x)",
]


def unary(table, dtypes):
    rows = [(f"{name}(x)", sweep(t), *table[name]) for name in table for t in dtypes]
    return [case(source, x, ulps=ulps, floor=floor) for source, x, ulps, floor in rows]


UNARY = [
    *unary(PRIMITIVES, ["float32", "float16", "float64"]),
    *on_cpu(unary(PRIMITIVES, ["bfloat16"])),
    *unary(COMPOSED, ["float32"]),
    *on_cpu(unary(COMPOSED, ["float16", "bfloat16", "float64"])),
    *[case(s, both_signs([*MAGNITUDES, 1e4, 1e30]), ulps=8, floor=1) for s in GATED],
    *[case(s, both_signs([*MAGNITUDES, 6e4], "float16"), ulps=2, floor=0.01) for s in GATED],
    *[case(s, of(t, 301).within(-8, 8), ulps=8, floor=1) for s in GATED[:2] for t in FLOATS],
    case("nn.gelu(x)", floats(20.625, 1e4, 3e38, INF)),
    *[case("np.sin(x), np.cos(x)", of(t, 501).within(-50, 50), ulps=4, floor=1) for t in FLOATS],
    case("np.sin(x), np.cos(x)", both_signs(EXTREMES), ulps=4, floor=1),
    case("np.sin(x), np.tan(x)", both_signs([0, 1e-30, 1e-10, 1e-4, 0.3, 1.5, INF]), ulps=16),
    *[case("np.tan(x)", of(t, 99).within(-1.4, 1.4), ulps=16) for t in FLOATS],
    case("np.expm1(x), np.log1p(x), np.tanh(x), np.sinh(x)", f32(65).within(-1e-4, 1e-4), ulps=4),
    case("np.exp2(x)", f32(99).within(-10, 10), ulps=16),
    case("np.signbit(-x), np.signbit(abs(x)), np.signbit(np.ceil(x))", floats(0, -0.0, -0.5, 2)),
    case("np.nan_to_num(x, nan=1, posinf=2, neginf=-3)", edges("float32")),
    case("np.nan_to_num(x) > 3e38", edges("float32")),
    case("np.round(x, 1), np.round(x, -1)", floats(0.26, -1.44, 15, 25, 1234.5), ulps=4),
    case("np.round(x, -1), np.round(x)", np.array([14, 15, 25, -36], np.int32)),
    case("nn.softplus(x, 2.0, 3.0), nn.elu(x, 0.5), nn.celu(x, 2.0)", f32(33), ulps=16),
    case("nn.threshold(x, 0.5, -1.0), nn.hardtanh(x, -0.5, 0.25)", f32(33)),
    case("nn.prelu(x, y)", f32(2, 3, 4), f32(3)),
    case("nn.glu(x, 1)", f32(3, 4, 5), ulps=8),
    *[case("-x, abs(x), np.sign(x), ~x", edges(t)) for t in INTEGERS],
    *on_cpu(case("np.bitwise_count(x), np.square(x), np.floor(x)", of(t, 40)) for t in INTEGERS),
    case("np.bitwise_count(x)", edges("int32")),
    case("np.reciprocal(x)", np.array([-2, -1, 1, 2], np.int32)),
    case("~x, abs(x), np.logical_not(x), np.isnan(x), np.isfinite(x)", edges("bool")),
]

ARITHMETIC = "x + y, x * y, np.maximum(x, y), np.minimum(x, y)"
COMPARISONS = "x == y, x != y, x < y, x <= y"
BINARY = [
    *[case(ARITHMETIC, *pairs(t)) for t in TYPES],
    *[case(COMPARISONS, *pairs(t)) for t in TYPES],
    *[case("x - y", *pairs(t)) for t in NUMBERS],
    *[case("x / y", *pairs(t), ulps=3) for t in FLOATS],
    *[case(s, *pairs(t)) for s in ("x // y", "x % y", "np.fmod(x, y)") for t in NUMBERS],
    *[case("x ** y", *pairs(t), ulps=64) for t in FLOATS],
    *[case("x ** y", of(t, 9, 1), np.array([0, 1, 2, 3, 7, 64], t)) for t in INTEGERS],
    *[case("np.arctan2(x, y)", *pairs(t), ulps=8) for t in FLOATS],
    *[case("x & y, x | y, x ^ y", *pairs(t)) for t in ["bool", *INTEGERS]],
    *[case("x << y, x >> y", *pairs(t)) for t in INTEGERS],
    *[case("np.where(x, y, z)", of("bool", 5, 1), of(t, 7), of(t, 5, 7)) for t in TYPES],
    case("x % y, np.fmod(x, y)", floats(1e9, -1e9, 1e30, 5.5), floats(7, 7, 3, 0.1)),
    case("x ** y", f32(99).within(0, 9), f32(99), ulps=32),
    case("x ** 2, x ** 3, x ** -1, x ** 0, x ** 1, x ** -2", edges("float32"), ulps=16),
    case("x ** 0.5, x ** 1.5, x ** -0.5, 2 ** x", f32(33).within(0, 9), ulps=16),
    case("x > y, x >= y, divmod(x, y)", i32(20), i32(20)),
    case("np.fmax(x, y), np.fmin(x, y), np.heaviside(x, y)", *pairs("float32")),
    case(
        "np.copysign(x, y), np.isclose(x, y), np.isclose(x, y, equal_nan=True)", *pairs("float32")
    ),
    case("np.hypot(x, y)", *pairs("float32"), ulps=8),
    case("np.hypot(x, y)", floats(3e30, 3e-30), floats(4e30, 4e-30), ulps=8),
    case("np.logaddexp(x, y)", *pairs("float32"), ulps=8, floor=1),
    case("np.logical_and(x, y), np.logical_or(x, y), np.logical_xor(x, y)", *pairs("float32")),
    case("np.clip(x, -1, 1), np.clip(x, None, 0), np.clip(x, 1, -1)", edges("float32")),
    case("np.clip(x, y, z)", i32(4, 5), i32(5), i32(4, 1)),
    case("np.clip(x, -5, 300), x.clip(max=7)", edges("uint8")),
    case("x * 0, x + 0, x * 1, x - x, x / 1, 0 - x, x == x", edges("float32")),
    case("x // 4, x % 4, x // -3, x // 0, x // -1, x % -1", edges("int32")),
    case("(x + y) // 2, (x * y) > 9, (x - y).astype(np.int32)", *pairs("uint8")),
    case("(x + y) >> 1, abs(x * y)", *pairs("int16")),
]

BROADCASTS = [
    ((), ()),
    ((), (5,)),
    ((3, 1), (1, 4)),
    ((2, 3, 17), (3, 1)),
    ((2, 1, 4, 1, 3), (5, 1, 2, 1)),
    ((0, 3), (3,)),
    ((4, 0), (4, 1)),
    ((2,) * 8, (2, 1) * 4),
    ((130, 3), (3,)),
]
SHAPES = [
    *[case("x * y + x", f32(n), f32(n), ulps=2, floor=4) for n in LENGTHS],
    *[case("x + y", of(t, n), of(t, n)) for t in ("int8", "float16") for n in (1, 3, 33, 1027)],
    *[case("x - y, y < x", f32(*a), f32(*b)) for a, b in BROADCASTS],
    case("np.cos(np.sin(x)) * y + x * x - 0.5 * y", f32(37, 41), f32(41), ulps=8, floor=4),
    case("x.T[::-1] + y[1::2, :5]", f32(5, 9), f32(18, 7)),
    case("x + y", f16(3, 5), f16(5), fixed="y"),
    case("x + y", f32(5), f32(4, 1), fixed="x"),
]


@each(UNARY)
def test_unary(case, device):
    check(case, device)


@each(BINARY)
def test_binary(case, device):
    check(case, device)


@each(SHAPES)
def test_lengths_and_broadcasts(case, device):
    check(case, device)


def test_more_elements_than_one_dispatch_covers(device):
    check(case("x + 1", of("uint8", 65536 * 256 + 77)), device)
