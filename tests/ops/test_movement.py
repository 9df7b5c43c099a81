import numpy as np

from .cases import TYPES, case, check, each, f32, i32, of

VIEWS = [
    case("x.reshape(1, 1, 256, 10)", f32(16, 4, 4, 10)),
    case("x, x, x.T, x[1:]", f32(3, 4)),
    case("x + 1, x + 1, (x + 1).T, (x + 1).ravel()", f32(3, 4)),
    case("np.ones_like(x), np.zeros_like(x, bool), np.full_like(x, 7, shape=(2, 1))", f32(3)),
    case("x.reshape(()), x[0], x[None]", f32(1)),
    case("x.reshape(-1, 2), np.reshape(x, (4, 6), order='F'), x.T.ravel()", f32(2, 3, 4)),
    case("x.reshape(3, 0, 5), x.T, x[::-1]", f32(0, 3)),
    case("x.squeeze(), np.squeeze(x, -1), np.expand_dims(x, (0, -1))", f32(1, 3, 1)),
    case("x.mT, x.swapaxes(0, -1), np.moveaxis(x, (0, 1), (-1, 0))", f32(2, 3, 4)),
    case("np.matrix_transpose(x), np.permute_dims(x, (1, 0, 2))", f32(2, 3, 4)),
    case("nn.flatten(x, 1), nn.flatten(x, 0, 1)", f32(2, 3, 4)),
    *[
        case("x.T", f32(*shape))
        for shape in [(1, 9), (8, 8), (31, 33), (65, 129), (2, 3, 2, 3, 2, 3)]
    ],
    case("x.transpose(0, 2, 3, 1), x.transpose(0, 3, 1, 2)", f32(2, 17, 5, 9)),
    case("x.transpose(1, 0, 2).reshape(6, 4).T.reshape(2, 12)[:, ::5]", f32(2, 3, 4)),
    case("x.transpose(9, 0, 8, 1, 7, 2, 6, 3, 5, 4)", f32(*[2] * 10)),
    case("np.broadcast_to(x, (2, 3, 4)), np.broadcast_to(x, (3, 4)).ravel()", f32(3, 1)),
    case("np.broadcast_arrays(x, y)", f32(3, 1), i32(2)),
    case("np.flip(x), np.flip(x, 1), np.flip(x, (0, -1))", f32(2, 3, 4)),
    case("x.diagonal(), x.diagonal(1, 2, 0), x.diagonal(-1, 1, 2), x.diagonal(9)", f32(3, 4, 5)),
    case("nn.as_strided(x, (4, 3), (1, 4)), nn.as_strided(x, (3, 3), (2, 1), 1)", f32(12)),
    case("nn.as_strided(x, (2, 3, 1), (0, -2, 5), 7)", f32(3, 4), torch=False),
    *[case("x.T, x[::-1, 1::2], np.broadcast_to(x[1], (2, 5))", of(t, 3, 5)) for t in TYPES],
]

JOINS = [
    *[case("np.concatenate([x, y, x], 1)", of(t, 3, 5), of(t, 3, 2)) for t in TYPES],
    case("np.concatenate([x, y]), np.concat([x, y], None)", f32(2, 3), f32(0, 3)),
    case("np.concatenate([x.T, y + 1, z], -1)", f32(3, 2), of("int8", 2, 1), f32(2, 4), fixed="z"),
    case("np.concatenate([x[i] for i in range(40)][::-1])", f32(40, 3)),
    case("np.stack([x, y], -1), np.hstack([x, y]), np.vstack([x, y])", f32(4), f32(4)),
    case("np.stack([x, y])", f32(), f32()),
    case("np.split(x, 3, 1), np.split(x, [1, -1, 9]), np.array_split(x, 4, -1)", f32(4, 6)),
    case("np.unstack(x, axis=1), list(x)", f32(2, 3)),
    case("np.tile(x, 2), np.tile(x, (2, 1, 3)), np.tile(x, (0, 2))", f32(2, 3)),
    case("x.repeat(2), x.repeat(3, 0), x.repeat([2, 0, 1], 1)", f32(2, 3)),
    case(
        "np.roll(x, 2), np.roll(x, -7, 1), np.roll(x, (1, 2), (0, 1)), np.roll(x, 3, 0)", i32(3, 5)
    ),
    case("np.tril(x), np.triu(x, 1), np.tril(x, -9), np.triu(x, -1)", f32(2, 4, 5)),
    case("np.tril(x), np.triu(y)", of("bool", 3, 3), np.full((2, 2), np.nan, np.float32)),
]

PADS = [
    case("np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))", np.ones((1, 1, 1, 1), np.int64)),
    *[case("np.pad(x, ((1, 2), (0, 3)), constant_values=1)", of(t, 2, 3)) for t in TYPES],
    case("np.pad(x, 1, constant_values=2**62 + 1)", of("int64", 3)),
    case("np.pad(x, 2, constant_values=-np.inf), np.pad(x, 0)", f32(2, 1, 3)),
    case("np.pad(x, 1, constant_values=((1, 2), (3, 4)))", i32(2, 2)),
    case("np.pad(x, (1, 2), constant_values=y)", f32(2, 2), f32()),
    case("np.pad(x, 1, constant_values=5)", f32(0, 2)),
    case("np.exp(np.pad(x, 1))[::-1]", f32(3, 3), ulps=8),
    *[
        case(f"np.pad(x, {width}, '{mode}')", f32(*shape))
        for mode in ("edge", "reflect", "symmetric", "wrap")
        for width, shape in [(((1, 2), (3, 0)), (3, 4)), ((7, 9), (1, 3))]
    ],
]


@each(VIEWS)
def test_views(case, device):
    check(case, device)


@each(JOINS)
def test_joining_and_repeating(case, device):
    check(case, device)


@each(PADS)
def test_padding(case, device):
    check(case, device)
