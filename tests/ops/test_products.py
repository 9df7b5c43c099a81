import numpy as np

from .cases import FLOATS, INTEGERS, case, check, each, f16, f32, floats, i32, layer, of, summed

# (M, K, N) on either side of register tiles, matrix units and cache blocks.
SIZES = [
    (1, 1, 1),
    (1, 67, 35),
    (35, 67, 1),
    (5, 3, 7),
    (6, 16, 16),
    (7, 17, 33),
    (64, 64, 64),
    (65, 130, 63),
    (130, 9, 129),
    (3, 1100, 20),
    (1, 515, 260),
]
BATCHES = [
    ((4,), (4,)),
    ((4,), (2, 4, 3)),
    ((2, 3, 4), (4,)),
    ((2, 5, 9), (9, 7)),
    ((5, 9), (3, 9, 7)),
    ((2, 1, 3, 4), (3, 4, 5)),
    ((2, 3, 17, 8), (2, 3, 8, 17)),
    ((0, 3), (3, 2)),
    ((2, 0), (0, 3)),
    ((0, 2, 3), (3, 2)),
]

MATMULS = [
    *[row for m, k, n in SIZES for row in layer("x @ y", f32(m, k), f32(k, n), ulps=32)],
    *[row for a, b in BATCHES for row in layer("x @ y", f32(*a), f32(*b))],
    *[row for t in FLOATS for row in layer("x @ y", of(t, 17, 40), of(t, 40, 24))],
    *[case("x @ y", of(t, 5, 19), of(t, 19, 6)) for t in ["bool", *INTEGERS]],
    summed("x @ y", f32(9, 20), f32(20, 18), fixed="x"),
    summed("x.T @ y, y.T @ x, x @ x.T", f32(19, 7), f32(19, 21)),
    summed("x[::-1, 1::2] @ y[2:, ::3]", f32(9, 20), f32(12, 31)),
    summed("x.transpose(1, 0, 2) @ y.transpose(1, 2, 0)", f32(9, 3, 8), f32(11, 3, 8)),
    summed("x @ y", f16(2, 4096).within(0.5, 1), f16(4096, 3).within(0.5, 1)),
    case("x @ y", floats([np.inf, 1], [np.nan, 1], [1, 2]), floats([1, 0, -1], [1, 1, 1])),
    *layer("nn.linear(x, y, z)", f32(2, 7, 33), f32(18, 33), f32(18)),
    *layer("nn.relu(x @ y + z) + x", f32(13, 24), f32(24, 24), f32(24)),
    *layer("nn.gelu(nn.linear(x, y, z))", f16(9, 32), f16(16, 32), f16(16)),
    *layer("x @ y, x @ z, (x @ y) * 0.5 + 1", f32(5, 16), f32(16, 8), f32(16, 24)),
    summed("(x @ y + z).T", f32(6, 5), f32(5, 7), f32(6, 1)),
]

EQUATIONS = [
    ("ij,jk", (3, 4), (4, 5)),
    ("bhqd, bhkd -> bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("...ij,...jk->...ki", (2, 1, 3, 4), (5, 4, 2)),
    ("i,j", (3,), (4,)),
    ("ij,ij->", (3, 4), (3, 4)),
    ("ij,ij->j", (3, 1), (3, 4)),
    ("ba", (2, 3)),
    ("ii", (4, 4)),
    ("iji->ji", (3, 2, 3)),
    ("a...b->b...", (2, 3, 4, 5)),
    ("ij,jk,kl->il", (2, 30), (30, 4), (4, 3)),
    ("abc,cd,Be,->aeB", (2, 3, 4), (4, 2), (3, 2), ()),
    ("ij,jk->ik", (2, 0), (0, 3)),
]
CONTRACTIONS = [
    *[
        summed(
            f"np.einsum('{equation}', {', '.join('xyzu'[: len(shapes)])})",
            *[f32(*shape) for shape in shapes],
            ulps=32,
        )
        for equation, *shapes in EQUATIONS
    ],
    case("np.einsum(x, [0, 1], y, [1, 2], [2, 0]), np.einsum('ij->i', x)", i32(2, 3), i32(3, 4)),
    summed("np.dot(x, y), np.inner(x, x), np.outer(x, y)", f32(2, 3), f32(4, 3, 2)),
    summed("np.tensordot(x, y), np.tensordot(x, y, ([2, 1], [1, 0]))", f32(2, 3, 4), f32(3, 4, 5)),
    summed("np.vecdot(x, y), np.multiply.outer(x, y), x.dot(y)", f32(3, 4), f32(4)),
]

U8, I8 = "uint8", "int8"
SCALES = floats(0.5, 0.25, 2)
QUANTIZED = [
    *[
        case("nn.quantize(x, 0.5, y)", f32(99).within(-200, 200), of(t).within(0, 9))
        for t in (U8, I8, "int16")
    ],
    case("nn.quantize(x, 2, y)", floats(1, 3, 5, -1, -3, np.inf, -np.inf), np.array(1, I8)),
    case("nn.quantize(x, y, z)", f32(2, 3, 4).within(-50, 50), SCALES, of(U8, 3)),
    case("nn.quantize(x, y, z, block_size=2)", f32(1, 5), SCALES[None], of(I8, 1, 3)),
    *layer("nn.dequantize(x, y, z, axis=0)", of(U8, 3, 5), SCALES, of(U8, 3), ulps=0),
    case("nn.dequantize(x, y, block_size=4)", of(I8, 2, 7), f16(2, 2)),
    *[
        row
        for t in (U8, I8)
        for row in layer(
            "nn.matmul_integer(x, y, z, u)", of(t, 2, 7, 70), of(I8, 70, 19), of(t), of(I8, 19)
        )
    ],
    *layer("nn.matmul_integer(x, y)", np.full((3, 600), 255, U8), np.full((600, 17), -128, I8)),
    case("nn.matmul_integer(x, y, z)", of(U8, 3, 5), of(U8, 5, 3), of(U8, 3)),
    *layer(
        "nn.conv_integer(x, y, z, u, padding=1, groups=2)",
        of(U8, 2, 4, 5, 4),
        of(I8, 6, 2, 3, 3),
        of(U8),
        of(I8, 6),
    ),
    case("nn.conv_integer(x, y, stride=2, dilation=2)", of(U8, 1, 400, 9), of(U8, 2, 400, 3)),
]


@each(MATMULS)
def test_matmul(case, device):
    check(case, device)


@each(CONTRACTIONS)
def test_contractions(case, device):
    check(case, device)


@each(QUANTIZED)
def test_quantized(case, device):
    check(case, device)
