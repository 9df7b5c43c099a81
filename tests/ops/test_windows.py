import numpy as np

from .cases import FLOATS, NUMBERS, case, check, each, f16, f32, floats, i32, layer, of, summed


def conv(options, x, w, name="conv", make=f32, **more):
    outputs = w[0] if name == "conv" else w[1] * eval(f"dict({options})").get("groups", 1)
    source = f"nn.{name}{len(w) - 2}d(x, y, z, {options})"
    return layer(source, make(*x), make(*w), make(outputs), ulps=32, **more)


def transposed(options, x, w, **more):
    return conv(options, x, w, "conv_transpose", **more)


CONVOLUTIONS = [
    *conv("groups=4", (1, 4, 2, 2), (4, 1, 2, 2)),
    *conv("groups=3, padding=1", (2, 3, 5, 6), (6, 1, 3, 3)),
    *conv("groups=19, padding=1", (1, 19, 7, 9), (19, 1, 3, 3)),
    *conv("groups=32, padding=2, stride=2", (2, 32, 9, 8), (32, 1, 5, 5)),
    *conv("groups=8, padding=2, dilation=2", (1, 8, 6, 6), (8, 1, 3, 3)),
    *conv("groups=2, stride=(2, 1)", (2, 6, 6, 5), (10, 3, 3, 2)),
    *conv("groups=4", (1, 32, 4, 4), (4, 8, 1, 1)),
    *conv("", (1, 1, 1, 1), (1, 1, 1, 1)),
    *conv("", (2, 17, 5, 7), (33, 17, 1, 1)),
    *conv("stride=2", (1, 16, 7, 7), (24, 16, 1, 1)),
    *conv("padding=1", (1, 5, 3, 3), (4, 5, 1, 1)),
    *conv("padding=1", (2, 7, 6, 5), (9, 7, 3, 3)),
    *conv("padding=1", (1, 64, 14, 13), (72, 64, 3, 3)),
    *conv("padding='valid'", (3, 32, 9, 10), (32, 32, 3, 3)),
    *conv("stride=2, padding=3", (1, 3, 15, 16), (16, 3, 7, 7)),
    *conv("stride=4", (2, 3, 8, 9), (20, 3, 4, 4)),
    *conv("dilation=(2, 3), padding=(1, 4), stride=(1, 2)", (1, 4, 8, 7), (5, 4, 3, 2)),
    *conv("padding='same'", (3, 5, 6), (2, 3, 2, 4)),
    *conv("padding=((0, 3), (4, 1)), stride=2", (1, 2, 4, 4), (3, 2, 3, 3), torch=False),
    *conv("padding=1", (0, 2, 3, 3), (3, 2, 3, 3)),
    *conv("padding=1", (1, 40, 5, 5), (16, 40, 3, 3), make=f16),
    *conv("padding=1, groups=8", (1, 8, 5, 5), (8, 1, 3, 3), make=f16),
    *[summed("nn.conv2d(x, y)", of(t, 1, 3, 4, 5), of(t, 2, 3, 2, 2)) for t in FLOATS],
    *conv("stride=2, padding=2, dilation=3", (2, 5, 40), (7, 5, 3)),
    *conv("groups=4, padding='same'", (4, 9), (8, 1, 5)),
    *conv("padding=1", (2, 3, 4, 5, 3), (4, 3, 3, 2, 3)),
    *conv("stride=(2, 1, 2), dilation=(2, 1, 1), groups=2", (1, 4, 7, 3, 4), (6, 2, 2, 2, 1)),
    *layer("nn.relu(nn.conv2d(x, y, padding=1) + x)", f32(2, 8, 5, 5), f32(8, 8, 3, 3)),
    *layer(
        "nn.relu6(nn.batch_norm(nn.conv2d(x, y), z, u, v, z))",
        f32(1, 3, 5, 5),
        f32(6, 3, 3, 3),
        f32(6),
        f32(6).within(1, 2),
        f32(6),
    ),
    *layer(
        "nn.conv2d(nn.silu(nn.conv2d(x, y)), z, groups=16)",
        f32(1, 4, 6, 6),
        f32(16, 4, 1, 1),
        f32(16, 1, 3, 3),
    ),
    *layer("nn.conv2d(x.transpose(0, 3, 1, 2)[..., ::-1], y)", f32(1, 5, 6, 3), f32(4, 3, 2, 2)),
]

TRANSPOSED = [
    *transposed("", (1, 3, 4, 4), (3, 2, 3, 3)),
    *transposed("stride=2", (2, 4, 3, 3), (4, 5, 2, 2)),
    *transposed("stride=2, padding=1, output_padding=1", (1, 4, 4, 3), (4, 3, 3, 3)),
    *transposed("stride=(3, 1), dilation=2, padding=(4, 1), groups=2", (1, 4, 4, 3), (4, 3, 3, 2)),
    *transposed("stride=4, output_padding=3", (1, 2, 5), (2, 3, 2)),
    *transposed("stride=2, padding=1", (1, 2, 3, 2, 3), (2, 2, 3, 4, 2)),
]

IMAGE = f32(2, 5, 7, 8)
HOLES = floats([[[1, np.nan, -np.inf, -np.inf], [2, 3, -np.inf, -np.inf]]])
POOLS = [
    *[case("nn.max_pool2d(x, 3, 2, 1)", of(t, 1, 3, 6, 7), torch=t in FLOATS) for t in NUMBERS],
    *[summed("nn.avg_pool2d(x, 3, 2, 1)", of(t, 1, 3, 6, 7)) for t in FLOATS],
    case("nn.max_pool2d(x, 2)", HOLES),
    case("nn.max_pool2d(x, 3, 1, 1)", f32(1, 35, 5, 4).within(-9, -1)),
    case("nn.max_pool2d(x, (2, 3), (1, 2), (1, 0), (2, 1))", IMAGE),
    case("nn.max_pool2d(x, 3, 2, ceil_mode=True, return_indices=True)", IMAGE),
    case("nn.max_pool2d(x, 2, 2, 1, ceil_mode=True)", IMAGE),
    case("nn.max_pool2d(x, 3, 1, 1, 2, return_indices=True)", f32(2, 5, 6)),
    case("nn.max_pool2d(x, 3, 2, 1, return_indices=True)", np.zeros((1, 1, 4, 4), np.uint8)),
    case("nn.max_pool2d(x, 2, 1, ((0, 1), (1, 0)))", IMAGE, torch=False),
    case("nn.max_pool1d(x, 3, 2, 1, return_indices=True)", f32(2, 3, 10)),
    case("nn.max_pool3d(x, (2, 3, 2), 2, 1, return_indices=True)", f32(1, 2, 5, 4, 3)),
    summed("nn.avg_pool2d(x, 2), nn.avg_pool2d(x, (7, 8))", IMAGE),
    summed("nn.avg_pool2d(x, 3, 1, 1, count_include_pad=False)", IMAGE),
    summed("nn.avg_pool2d(x, 3, 2, 1, True), nn.avg_pool2d(x, 3, 2, 1, True, False)", IMAGE),
    summed("nn.avg_pool2d(x, 3, 3, ceil_mode=True, divisor_override=2)", IMAGE),
    summed("nn.avg_pool2d(x, 4)", f16(1, 2, 4, 4).within(5e4, 6e4)),
    summed("nn.avg_pool1d(x, 4, 3, 2, True)", f32(3, 11)),
    summed("nn.avg_pool3d(x, 3, 2, 1, True, False)", f32(1, 2, 4, 5, 6)),
    summed(
        "nn.lp_pool1d(x[0], 1, 3), nn.lp_pool2d(x, 2, 2), nn.lp_pool3d(x, 3, 2, 1)",
        IMAGE.within(0, 2),
    ),
    summed("[nn.adaptive_avg_pool2d(x, size) for size in (1, (7, 4), (3, 5), (None, 11))]", IMAGE),
    summed(
        "nn.adaptive_avg_pool1d(x[0, 0], 3), nn.adaptive_avg_pool3d(x, (2, 3, 4))", f32(2, 3, 4, 29)
    ),
    case("[nn.adaptive_max_pool2d(x, size, True) for size in (1, (7, 2), (3, 5))]", IMAGE),
    case("nn.adaptive_max_pool1d(x[0], 3), nn.adaptive_max_pool3d(x, 2)", IMAGE),
    case("nn.max_unpool1d(*nn.max_pool1d(x, 2, return_indices=True), 2)", f32(2, 6)),
    case(
        "nn.max_unpool2d(*nn.max_pool2d(x, 2, return_indices=True), 2, output_size=(7, 8))", IMAGE
    ),
    case("nn.max_unpool3d(*nn.max_pool3d(x, 2, return_indices=True), 2)", f32(1, 2, 2, 4, 4)),
]

PATCHES = [
    case("nn.unfold(x, (2, 3), (2, 1), 1, 2), nn.unfold(x, 1)", IMAGE),
    summed("nn.fold(x, (4, 5), (2, 3), padding=(0, 1), stride=(1, 2))", f32(2, 12, 9)),
    case("nn.pixel_shuffle(x, 2), nn.pixel_unshuffle(x, 3)", i32(2, 8, 3, 6)),
]

RESIZES = [
    case("nn.interpolate(x, scale_factor=2), nn.interpolate(x, (5, 13))", IMAGE),
    case("nn.interpolate(x, (3, 19), mode='nearest-exact')", of("uint8", 1, 2, 7, 8)),
    case("nn.interpolate(x, scale_factor=(1.7, 0.6, 1))", f32(1, 2, 4, 5, 3)),
    *[
        summed(f"nn.interpolate(x, (11, 5), mode='{mode}', {option})", IMAGE)
        for mode in ("bilinear", "bicubic")
        for option in ("align_corners=False", "align_corners=True", "antialias=True")
    ],
    summed("nn.interpolate(x, (2, 2), mode='bilinear', antialias=True)", f32(1, 2, 23, 9)),
    summed("nn.interpolate(x, scale_factor=1.6, mode='bilinear')", f16(1, 2, 4, 3)),
    summed("nn.interpolate(x, 1, mode='linear', align_corners=True)", f32(1, 2, 5)),
    summed("nn.interpolate(x, scale_factor=2, mode='trilinear')", f32(1, 2, 2, 1, 3)),
    summed("nn.interpolate(x, (3, 3), mode='area')", IMAGE),
    *[
        summed(
            f"nn.grid_sample(x, y, '{mode}', '{padding}', {align})",
            f32(2, 3, 4, 5),
            f32(2, 3, 6, 2),
            ulps=64,
            everywhere=align == (padding == "border"),
        )
        for mode in ("bilinear", "nearest", "bicubic")
        for padding in ("zeros", "border", "reflection")
        for align in (False, True)
    ],
    summed(
        "nn.grid_sample(x, y, align_corners=False)",
        f32(1, 2, 3, 4, 2),
        f32(1, 2, 3, 4, 3).within(-1, 1),
    ),
    summed("nn.affine_grid(x, (2, 1, 3, 4), False)", f32(2, 2, 3)),
    summed("nn.affine_grid(x, (1, 1, 2, 3, 4), True)", f32(1, 3, 4)),
]


@each(CONVOLUTIONS + TRANSPOSED)
def test_convolution(case, device):
    check(case, device)


@each(POOLS)
def test_pooling(case, device):
    check(case, device)


@each(PATCHES + RESIZES)
def test_patches_and_resampling(case, device):
    check(case, device)
