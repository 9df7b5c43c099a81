"""Compositions and rewrites keep their meaning at NaN, the infinities and the types' limits."""

import numpy as np

import dmlx

from .cases import case, check, each, f16, f32, floats, summed

INF, NAN = np.inf, np.nan
ROW = floats([[1, INF, 3, 4, 5, -INF, 7, 8, NAN, 10, 11]])
IMAGE = floats([[[1, 2, 3], [4, INF, 6], [7, 8, 9]]])
WEIGHTS = f32(1, 2, 3, 3).within(0.5, 2)

ZERO_WEIGHTS = [
    summed("nn.conv_transpose1d(x, y, stride=2)", ROW, floats([[1, 1, 1]]), fixed="y"),
    summed("nn.conv_transpose1d(x, y, z, 4, dilation=2)", ROW, floats([[1, 2, 3]]), f32(1)),
    summed("nn.conv_transpose1d(x, y, stride=3)", ROW, floats([[1, 2]]), everywhere=False),
    summed("nn.conv_transpose2d(x, y, z, 2, 1, 1)", IMAGE, WEIGHTS, f32(2), everywhere=False),
    summed("nn.adaptive_avg_pool1d(x, 4), nn.adaptive_avg_pool1d(x, 8)", ROW),
    summed("nn.adaptive_avg_pool1d(x, 3)", floats([[*range(28), INF]]), everywhere=False),
    summed("nn.interpolate(x, 21, mode='linear', align_corners=True)", ROW, torch=False),
    summed("nn.interpolate(x, 5, mode='bicubic', align_corners=True)", IMAGE, torch=False),
    summed(
        "nn.grid_sample(x, y, align_corners=True)",
        IMAGE,
        floats([[[-1, -1], [0, -1], [0, 0]]]),
        torch=False,
    ),
]

OPERANDS = floats(1, 2, -3, 0, -0.0, INF, -INF, NAN)
CONSTANTS = [
    case(source, OPERANDS, ulps=8, floor=1)
    for source in (
        "x / 0.0, x / -0.0, x / np.inf, x / np.nan",
        "0.0 / x, np.inf / x",
        "np.logaddexp(x, np.inf), np.logaddexp(x, -np.inf)",
        "x * 0.5 * (1 + nn.erf(x / 2**0.5)), nn.gelu(x)",
    )
]

CHANNELS = f16(6)
PLANES = f16(2, 6, 5, 7)


def rounded_once(source, *operands, **options):
    """The floor admits the error of float32 itself, where a result cancels."""
    return case(source, *operands, ulps=1, floor=0.01, fixed="yzuv", **options)


HALVES = [
    rounded_once("nn.batch_norm(x, y, z)", PLANES, CHANNELS, CHANNELS.within(0.5, 2)),
    rounded_once("nn.layer_norm(x, (5, 7), y, z)", PLANES, f16(5, 7), f16(5, 7)),
    rounded_once("nn.group_norm(x, 2, y, z)", PLANES, CHANNELS, CHANNELS),
    rounded_once("nn.linear(x, y, z)", PLANES, f16(6, 7), CHANNELS),
    rounded_once("nn.conv_transpose2d(x, y, z, 2)", PLANES, f16(6, 6, 2, 2), CHANNELS),
    rounded_once("nn.rotary_embedding(x, y, z)", PLANES, f16(5, 3), f16(5, 3)),
    rounded_once("nn.avg_pool3d(x, 2, 1)", PLANES, everywhere=False),
]


@each(ZERO_WEIGHTS)
def test_an_element_without_weight_is_not_read(case, device):
    check(case, device)


@each(CONSTANTS)
def test_special_constants(case, device):
    check(case, device)


@each([case("nn.dequantize(x, np.float32(2), np.int32(2**30))", np.int32([2**30 + 1, -(2**31)]))])
def test_levels_beyond_float32(case, device):
    check(case, device)


@each([case("nn.softmax(x, 1), nn.layer_norm(x, (1,))", OPERANDS[:, None])])
def test_rows_of_one_element(case, device):
    check(case, device)


@each(HALVES)
def test_a_float16_operator_rounds_once(case, device):
    check(case, device)


@each(
    [
        case(
            "nn.batch_norm(x, y, z, eps=0)",
            floats([1, 2, 3], [3, 1, INF]),
            floats(2, 2, 2),
            floats(0, 0, 0),
            torch=False,
        )
    ]
)
def test_batch_norm_without_variance(case, device):
    check(case, device)


@each(
    [
        case(
            f"np.convolve(x, y, '{mode}'), np.correlate(y, x, '{mode}')",
            floats(1, -2, 0, 3, 4, -INF, 5),
            taps,
            torch=False,
            everywhere=mode == "full",
        )
        for mode in ("full", "same")
        for taps in (floats(INF, 2, 1), floats(INF, 1, -INF), floats(1, 2, NAN))
    ]
)
def test_convolving_vectors_multiplies_nothing_past_their_ends(case, device):
    """Also without the passes, which hand the padding to a kernel that may skip it."""
    check(case, device)
    graph, arrays = dmlx.Graph(), case.arrays()
    inputs = {name: graph.input(name, x.shape, x.dtype) for name, x in arrays.items()}
    program = graph._compile(case.evaluate(dmlx, inputs), device, optimize=False)
    for actual, expected in zip(program.run(arrays), case.evaluate(None, arrays), strict=True):
        np.testing.assert_array_equal(actual, expected)
