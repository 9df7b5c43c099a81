"""Products of bytes are exact on every device, and QDQ graphs become such products."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import dmlx

U8, I8 = np.uint8, np.int8


def extreme(dtype, *shape):
    """Values near the top of the type, so that sums pass 2**24 with their low bits set."""
    return np.iinfo(dtype).max - np.random.default_rng(0).integers(0, 4, shape).astype(dtype)


def levels(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def correlated(x, w, padding, groups=1):
    """Over any number of spatial axes."""
    rank = w.ndim - 2
    padded = np.pad(x, [(0, 0), (0, 0), *[(padding, padding)] * rank])
    windows = sliding_window_view(padded, w.shape[2:], tuple(range(2, 2 + rank)))
    axes = [1, *range(2 + rank, 2 + 2 * rank)], range(1, 2 + rank)
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(*pair, axes) for pair in pairs], -1), -1, 1)


def run(function, *arrays, device="cpu", **options):
    """The result, and the names of the steps."""
    compiled = dmlx.jit(function, device=device, **options)
    steps = compiled.specialize(*arrays).profile(*arrays).steps
    return compiled(*arrays), [step.name for step in steps]


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_deep_products_stay_exact(device, precision):
    a, b, zeros = extreme(U8, 2, 3, 515), extreme(I8, 515, 5), np.arange(-128, -123, dtype=I8)
    function = dmlx.jit(
        lambda a, zero: dmlx.matmul_integer(a, b, zero, zeros), device=device, precision=precision
    )
    expected = (a.astype(int) - 1) @ (b.astype(int) - zeros)
    assert_array_equal(function(a, np.array(1, U8)), expected.astype(np.int32), strict=True)


def test_deep_convolutions_stay_exact(device):
    x, w, zeros = extreme(I8, 1, 64, 4, 5), extreme(U8, 6, 32, 3, 3), np.arange(6, dtype=U8)
    y = dmlx.jit(lambda x: dmlx.conv_integer(x, w, -128, zeros, padding=1, groups=2), device=device)
    expected = correlated(x.astype(int) + 128, w.astype(int) - zeros.reshape(6, 1, 1, 1), 1, 2)
    assert_array_equal(y(x), expected.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 3, 259), (259, 5)), ((2, 1, 3, 700), (4, 700, 5)), ((9,), (2, 9, 4)), ((3, 9), (9,))],
)
def test_products_of_two_inputs(left, right):
    a, b = extreme(U8, *left), extreme(U8, *right)
    y, _ = run(lambda a, b: dmlx.matmul_integer(a, b, 0, 1), a, b)
    assert_array_equal(y, (a.astype(int) @ (b.astype(int) - 1)).astype(np.int32), strict=True)


@pytest.mark.parametrize("kernel", [(3,), (3, 3), (2, 3, 3), (17, 16)])
@pytest.mark.parametrize("is_constant", [False, True])
def test_convolutions_of_any_rank(kernel, is_constant):
    x, w = extreme(U8, 2, 70, *[size + 1 for size in kernel]), extreme(I8, 4, 35, *kernel)

    def layer(x, given):
        return dmlx.conv_integer(x, w if is_constant else given, 3, -128, padding=1, groups=2)

    expected = correlated(x.astype(int) - 3, w.astype(int) + 128, 1, 2)
    assert_array_equal(run(layer, x, w)[0], expected.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("dtype", "zero"), [(np.int16, I8(5)), (I8, np.int32(1000)), (U8, -1), (U8, levels(U8, 3))]
)
def test_other_values_and_zero_points_are_multiplied_as_int32(dtype, zero):
    a, b = extreme(dtype, 3, 40), extreme(I8, 40, 5)
    y, steps = run(lambda a: dmlx.matmul_integer(a, b, zero), a)
    assert "mat_mul" in steps
    assert_array_equal(y, (a.astype(int) - np.reshape(zero, (-1, 1))) @ b)


def real(x, scale, zero):
    return (x.astype(np.float64) - zero) * np.float32(scale)


def assert_rounds_to(actual, exact, zero):
    """Only a value that is all but a tie may round the other way."""
    limits = np.iinfo(actual.dtype)
    assert np.abs(actual - np.clip(exact + zero, limits.min, limits.max)).max() < 0.5 + 1e-3
    assert len(np.unique(actual)) > 10


@pytest.mark.parametrize("dtype", [U8, I8])
def test_a_dequantized_convolution_runs_on_bytes(device, dtype):
    x, w = levels(dtype, 2, 8, 6, 7), levels(I8, 20, 8, 3, 3)
    scales, bias = np.linspace(0.01, 0.02, 20, dtype="f"), np.linspace(-9, 9, 20, dtype="f")

    def layer(x):
        weights = dmlx.dequantize(x._graph.constant(w), scales, np.zeros(20, I8), axis=0)
        y = dmlx.conv2d(dmlx.dequantize(x, 0.05, dtype(90)), weights, bias, padding=1)
        return dmlx.quantize(dmlx.relu(y), 0.7, dtype(11))

    y, steps = run(layer, x, device=device)
    exact = correlated(real(x, 0.05, 90), w * scales.astype(float).reshape(20, 1, 1, 1), 1)
    assert_rounds_to(y, np.maximum(exact + bias.reshape(20, 1, 1), 0) / np.float32(0.7), 11)
    if device.info.backend != "directml":
        names = [name.replace("+", " ").split()[0] for name in steps]
        assert names == ["copy", "integer_conv2d", "copy"]


def test_a_bias_on_the_grid_of_the_sums_joins_them():
    x, w, bias = levels(U8, 50, 12), levels(I8, 12, 40), 999 * levels(I8, 40).astype(np.int32)
    scales = np.linspace(0.01, 0.02, 40, dtype="f")
    steps = np.float32(0.1) * scales

    def layer(x):
        y = dmlx.dequantize(x, 0.1, U8(7)) @ dmlx.dequantize(x._graph.constant(w), scales)
        return y + dmlx.dequantize(x._graph.constant(bias), steps, axis=0)

    assert_array_equal(run(layer, x)[0], ((x.astype(int) - 7) @ w + bias).astype("f") * steps)


@pytest.mark.parametrize(
    ("axis", "zero", "uses_bytes"), [(0, I8(3), True), (1, I8(3), False), (0, 0.5, False)]
)
def test_scales_must_be_those_of_the_columns_and_zero_points_levels(axis, zero, uses_bytes):
    x, w = levels(U8, 2, 5, 12), levels(I8, 12, 12)
    scales = np.linspace(0.01, 0.02, 12, dtype="f")

    def layer(x):
        weights = dmlx.dequantize(x._graph.constant(w), scales, zero, axis=axis)
        return dmlx.dequantize(x, 0.1, U8(7)) @ weights.T

    y, steps = run(layer, x)
    assert any("integer_mat_mul" in name for name in steps) == uses_bytes
    expected = real(x, 0.1, 7) @ real(w, np.expand_dims(scales, 1 - axis), zero).T
    assert_allclose(y, expected, atol=1e-6 * np.abs(expected).max())


def test_pooling_and_moving_leave_bytes_alone():
    x = levels(U8, 1, 5, 9, 8)

    def layer(x):
        pooled = dmlx.max_pool2d(dmlx.dequantize(x, 0.3, U8(9)), 3, 2, 1)
        both = dmlx.concatenate([pooled.reshape(1, -1), dmlx.dequantize(x[:, 0, 0], 0.3, U8(9))], 1)
        return dmlx.quantize(both, 0.3, U8(9))

    y, steps = run(layer, x)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    pooled = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2].max((4, 5))
    assert_array_equal(y, np.concatenate([pooled.reshape(1, -1), x[:, 0, 0]], 1), strict=True)
    assert set(steps) == {"copy", "max_pool2d"}


@pytest.mark.parametrize(("scale", "zero"), [(0.3, U8(10)), (0.4, U8(9)), (0.3, I8(9))])
def test_another_grid_still_rounds(scale, zero):
    x = levels(U8, 3, 50)

    def layer(x):
        parts = [dmlx.dequantize(x, 0.3, U8(9)), dmlx.dequantize(x, -0.3, U8(200))]
        return dmlx.quantize(dmlx.concatenate(parts), scale, zero)

    exact = np.concatenate([real(x, 0.3, 9), real(x, -0.3, 200)]) / np.float32(scale)
    assert_rounds_to(run(layer, x)[0], exact, zero)


def test_a_negative_scale_turns_the_maximum_into_the_minimum():
    x = levels(U8, 1, 3, 4, 4)
    y, _ = run(lambda x: dmlx.max_pool2d(dmlx.dequantize(x, -0.5, U8(9)), 4), x)
    assert_array_equal(y, real(x.min((2, 3), keepdims=True), -0.5, 9))


def test_both_branches_of_a_residual_block_store_bytes():
    x = levels(U8, 1, 8, 5, 5)

    def branch(x, filters):
        y = dmlx.conv_integer(x, filters, 128).astype("f") * 0.003
        return dmlx.dequantize(dmlx.quantize(y, 1, U8(128)), 0.1, U8(128))

    def block(x):
        both = branch(x, levels(I8, 16, 8, 1, 1)) + branch(x, levels(I8, 16, 8, 1, 1)[::-1])
        return dmlx.quantize(both, 0.2, U8(100))

    kernels = [name.split()[0] for name in run(block, x)[1] if name != "copy"]
    assert len(kernels) == 2
    assert all(name.startswith("integer_conv2d") and name.endswith("cast") for name in kernels)


def test_bytes_are_read_from_slices_and_written_into_concatenations(device):
    x, w = levels(U8, 1, 16, 5, 6), levels(I8, 8, 8, 3, 3)

    def block(x, convolve, pool):
        first = (convolve(x[:, 8:]) >> 9).astype(U8)
        return np.concatenate([first, (convolve(first) >> 9).astype(U8), pool(first)], 1)

    def on_device(x):
        return block(
            x,
            lambda x: dmlx.conv_integer(x, w, 128, padding=1),
            lambda x: dmlx.max_pool2d(x, 3, 1, 1),
        )

    def pool(x):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        return sliding_window_view(padded, (3, 3), (2, 3)).max((4, 5))

    expected = block(x, lambda x: correlated(x.astype(int) - 128, w.astype(int), 1), pool)
    assert_array_equal(dmlx.jit(on_device, device=device)(x), expected, strict=True)


@pytest.mark.parametrize(("value", "groups"), [(0, 1), (0, 8), (0.5, 1)])
def test_a_convolution_of_bytes_takes_over_padding_with_zeros(device, value, groups):
    x, w = levels(U8, 1, 8, 6, 7), levels(I8, 8, 8 // groups, 3, 3)
    widths = [(0, 0), (0, 0), (0, 1), (4, 2)]

    def layer(x):
        padded = np.pad(dmlx.dequantize(x, 0.25, U8(15)), widths, constant_values=value)
        image = dmlx.dequantize(dmlx.quantize(padded, 0.25, U8(15)), 0.25, U8(15))
        weights = dmlx.dequantize(x._graph.constant(w), 0.5)
        return dmlx.conv2d(image, weights, stride=2, groups=groups)

    y, steps = run(layer, x, device=device)
    padded = np.pad(real(x, 0.25, 15), widths, constant_values=value)
    assert_array_equal(y, correlated(padded, real(w, 0.5, 0), 0, groups)[..., ::2, ::2])
    if device.info.backend == "cpu":
        assert ("fill" in steps) == (value != 0)


def test_an_enlarged_image_is_joined_on_another_grid(device):
    x, y = levels(U8, 1, 4, 3, 5), levels(U8, 1, 2, 6, 10)

    def joined(x, y):
        large = dmlx.dequantize(x, 0.25, U8(15)).repeat(2, 2).repeat(2, 3)
        return dmlx.quantize(np.concatenate([large, dmlx.dequantize(y, 0.5)], 1), 0.5, U8(0))

    small = np.clip(np.rint(real(x, 0.25, 15) / 0.5), 0, 255).astype(U8)
    expected = np.concatenate([small.repeat(2, 2).repeat(2, 3), y], 1)
    assert_array_equal(dmlx.jit(joined, device=device)(x, y), expected, strict=True)
