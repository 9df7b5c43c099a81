"""Group norms, resizing, upsampling and concatenations: what they compute, and in how few steps."""

import re

import numpy as np
import pytest

import dmlx


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def filters(count, channels, size=3, seed=0):
    return normal(count, channels, size, size, seed=seed) / np.float32(size * channels**0.5)


def convolve(x, weights, groups=1, stride=1):
    """In float64, padded by half a window."""
    size = weights.shape[2]
    padded = np.pad(np.float64(x), [(0, 0), (0, 0), *[(size // 2, size // 2)] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))
    parts = zip(np.split(windows, groups, 1), np.split(weights, groups), strict=True)
    sums = [np.einsum("nchwij,ocij->nohw", a, b) for a, b in parts]
    return np.concatenate(sums, 1)[:, :, ::stride, ::stride]


class Reference:
    conv = staticmethod(convolve)

    @staticmethod
    def group_norm(x, groups):
        rows = np.float64(x).reshape(len(x), groups, -1)
        centred = rows - rows.mean(2, keepdims=True)
        return (centred / np.sqrt(rows.var(2, keepdims=True) + 1e-5)).reshape(x.shape)

    @staticmethod
    def double(x):
        return x.repeat(2, 2).repeat(2, 3)


class Traced:
    group_norm = staticmethod(dmlx.group_norm)

    @staticmethod
    def conv(x, weights, groups=1, stride=1):
        return dmlx.conv2d(x, weights, None, stride, weights.shape[2] // 2, groups=groups)

    @staticmethod
    def double(x):
        return dmlx.interpolate(x, scale_factor=2)


def check(network, device, *shapes, tolerance=1e-5, **options):
    """Compares with float64 at each shape, and gives the names of the last one's steps."""
    traced = dmlx.jit(lambda x: network(Traced, x), device=device, **options)
    for shape in shapes:
        x = normal(*shape)
        expected = network(Reference, np.float64(x))
        assert np.linalg.norm(traced(x) - expected) <= tolerance * np.linalg.norm(expected)
    if device.info.backend == "directml":
        return []
    return [re.split(r" [\[(]", step.name)[0] for step in traced.specialize(x).profile(x)]


def silu(x):
    return x * (dmlx.sigmoid(x) if isinstance(x, dmlx.Expression) else 1 / (1 + np.exp(-x)))


@pytest.mark.parametrize(
    ("shape", "groups", "kernels"),
    [((2, 40, 9, 7), 4, 3), ((1, 8, 70, 67), 2, 3), ((3, 6, 5, 5), 6, 3), ((2, 24, 19, 9), 3, 1)],
)
def test_a_group_norm_between_convolutions_copies_nothing(device, shape, groups, kernels):
    weights, scale = filters(shape[1], shape[1], 1), normal(shape[1], 1, 1)

    def network(nn, x):
        return nn.conv(silu(nn.group_norm(nn.conv(x, weights), groups) * scale), weights)

    steps = check(network, device, shape)
    if device.info.backend == "vulkan":
        assert steps[1:-1] == [
            "conv2d",
            *["group_norm+multiply+sigmoid+multiply"] * kernels,
            "conv2d",
        ]


def test_a_group_norm_keeps_the_variance_of_values_far_from_zero(device):
    def network(nn, x):
        return nn.group_norm(x.transpose(0, 3, 1, 2) + 1000, 2)

    check(network, device, (1, 40, 50, 8), tolerance=1e-4)


@pytest.mark.parametrize("shape", [(2, 8, 3, 4), (2, 8, 3, 2)])
def test_a_group_norm_of_planes(device, shape):
    check(lambda nn, x: nn.group_norm(x, 2) * normal(8, 1, 1), device, shape)


@pytest.mark.parametrize("is_plain", [True, False])
def test_a_group_norm_as_exporters_spell_it(device, is_plain):
    weights = filters(8, 8, 1)
    scale, shift = np.float32([[1, 1], [0, 0]] if is_plain else [[2, -1], [0, 3]])

    def network(nn, x):
        rows = nn.conv(x, weights).reshape(2, 2, -1)
        if nn is Traced:
            return dmlx.instance_norm(rows, weight=scale, bias=shift).reshape(x.shape)
        return (nn.group_norm(rows, 2) * scale[:, None] + shift[:, None]).reshape(x.shape)

    steps = check(network, device, (2, 8, 5, 5))
    if device.info.backend == "vulkan":
        assert steps[2] == ("group_norm" if is_plain else "group_norm+multiply+add")


def test_a_convolution_of_doubled_pixels_reads_the_small_image(device):
    first, second, bias = filters(8, 4), filters(4, 8, 1), normal(8, 1, 1)

    def network(nn, x):
        return nn.conv(np.maximum(nn.conv(nn.double(x), first) + bias, 0), second)

    steps = check(network, device, (2, 4, 11, 13))
    if device.info.backend == "vulkan":
        assert steps[1:-1] == [*["conv2d+add+maximum"] * 4, "conv2d"]


def dense_block(nn, x):
    parts = [nn.conv(x, filters(16, 4))]
    for count in (16, 32, 48):
        parts.append(np.maximum(nn.conv(np.concatenate(parts, 1), filters(16, count)), 0))
    return nn.conv(np.concatenate(parts, 1), filters(16, 64, 1)) + parts[0]


def split_block(nn, x):
    a, b = np.split(nn.conv(x, filters(16, 4, 1)), 2, 1)
    c = b + nn.conv(b, filters(8, 8))
    return nn.conv(np.concatenate([a, b, c], 1), filters(4, 24, 1))


def skip_block(nn, x):
    skip = nn.conv(x, filters(8, 4))
    small = nn.conv(skip, filters(4, 8), stride=2)
    return nn.conv(np.concatenate([nn.double(small), skip], 1), filters(4, 12, 1))


@pytest.mark.parametrize(("block", "copies"), [(dense_block, 0), (split_block, 0), (skip_block, 1)])
def test_convolutions_write_into_their_concatenation(device, block, copies):
    steps = check(block, device, (2, 4, 12, 10))
    # The first and the last change the layout.
    assert not steps or steps[1:-1].count("copy") == copies


def test_a_part_of_a_concatenation_is_read_by_any_operator(device):
    def network(nn, x):
        a = nn.conv(x, filters(8, 4))
        b = nn.group_norm(a, 2) + nn.conv(a, filters(8, 1), 8) + a.mean((2, 3), keepdims=True)
        return nn.conv(np.concatenate([a, b, a, x], 1), filters(4, 28, 1))

    check(network, device, (2, 4, 6, 5))


def test_image_layers_take_sizes_that_vary(device):
    def network(nn, x):
        y = nn.conv(nn.double(skip_block(nn, x)), filters(8, 4))
        return nn.group_norm(y, 2)

    check(network, device, (2, 4, 12, 14), (2, 4, 6, 10), (2, 4, 30, 26), dynamic=True)


@pytest.mark.parametrize(
    ("channels", "depth", "size", "stride", "side"),
    [(8, 1, 7, 1, 9), (8, 1, 7, 1, 61), (8, 1, 5, 2, 9), (24, 8, 3, 1, 7), (16, 4, 3, 2, 75)],
)
def test_convolution_in_small_groups(device, channels, depth, size, stride, side):
    def network(nn, x):
        weights = filters(channels, depth, size)
        return nn.conv(x, weights, channels // depth, stride) + normal(channels, 1, 1)

    check(network, device, (2, channels, side, side + 1))


@pytest.mark.backends("vulkan")
def test_resizing_float16_takes_no_cast(device):
    x = np.float16(np.arange(16).reshape(1, 1, 4, 4) * 6)
    resize = dmlx.jit(lambda x: dmlx.interpolate(x, 7, None, "bilinear", True), device=device)
    np.testing.assert_array_equal(
        resize(x)[0, 0], np.add.outer(np.arange(7) * 12, np.arange(7) * 3)
    )
    assert len(resize.specialize(x).profile(x)) == 2


@pytest.mark.backends("cpu", "vulkan")
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_bilinear_resizing_is_one_step_an_axis(device, axes):
    x = normal(2, 8, 8, 8)
    resize = dmlx.jit(
        lambda x: dmlx.interpolate(x.transpose(axes), (11, 13), None, "bilinear", True),
        device=device,
    )
    expected = x.transpose(axes)
    for axis, size in [(2, 11), (3, 13)]:
        places = np.linspace(0, 7, size)
        expected = np.apply_along_axis(
            lambda v, p=places: np.interp(p, range(8), v), axis, expected
        )
    np.testing.assert_allclose(resize(x), expected, atol=1e-5)
    steps = [step.name.split()[0] for step in resize.specialize(x).profile(x)]
    assert [name for name in steps if name != "copy"] == ["resample"] * 2
