"""Products and convolutions of bytes on each kind of kernel, against int64."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from vulkan_support import compile_function, convolve, disabled, gpu, without

import dmlx

__all__ = ["disabled", "gpu"]

pytestmark = pytest.mark.backends("vulkan")

U8, I8 = np.uint8, np.int8


def levels(dtype, *shape):
    """The first and last slices are at the type's limits, where a saturating sum would show."""
    limits = np.iinfo(dtype)
    x = np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    x[0], x[-1] = limits.min, limits.max
    return x


def assert_kernel(program, gpu, disabled, tile):
    means = "dot products" if "integer_dot_product" not in disabled else "plain integers"
    assert f"[bytes {tile}x{tile} on " in str(program)
    assert means in str(program) or (not disabled and gpu.info.supports_matrix_units)


@pytest.mark.parametrize(
    ("disabled", "left", "right", "k"),
    [
        ("", U8, I8, 1031),
        ("", I8, U8, 48),
        ("byte_matrix", U8, I8, 1031),
        ("byte_matrix,integer_dot_product", U8, I8, 1031),
    ],
    indirect=["disabled"],
)
def test_products_are_exact(gpu, disabled, left, right, k):
    a, b, zeros = levels(left, 2, 17, k), levels(right, 7, k).T, levels(right, 7)[::-1]
    zero = np.array(np.iinfo(left).min, left)
    program = compile_function(lambda a, z: dmlx.matmul_integer(a, b, z, zeros), [a, zero], gpu)
    assert_kernel(program, gpu, disabled, 32)
    for z in (zero, ~zero):
        expected = (a.astype(int) - z) @ (b.astype(int) - zeros)
        assert_array_equal(program(a, np.array(z)), expected.astype(np.int32), strict=True)


@without("", "byte_matrix")
def test_large_tiles_and_rows_that_vary(gpu, disabled):
    b, graph = levels(I8, 68, 20).T, dmlx.Graph()
    product = dmlx.matmul_integer(graph.input("a", ("rows", 20), U8), b, U8(3))
    program = graph.compile(product, device=gpu)
    for rows in (5, 33, 64 * (gpu.info.cores or 32) + 3):
        a = levels(U8, rows, 20)
        assert_array_equal(program(a), (a.astype(int) - 3) @ b)
    assert_kernel(program, gpu, disabled, 64)


@pytest.mark.parametrize(
    ("dtype", "channels", "filters", "groups", "stride", "dilation"),
    [
        (U8, 3, 5, 1, 2, 1),
        (I8, 32, 8, 2, 1, 2),
        (I8, 8, 8, 8, 2, 1),
        (U8, 3, 6, 3, 1, 2),
    ],
)
def test_convolutions_are_exact(gpu, dtype, channels, filters, groups, stride, dilation):
    x, w = levels(dtype, 3, channels, 6, 7), levels(I8, filters, channels // groups, 3, 2)
    zeros, options = levels(I8, filters)[::-1], (stride, 2, dilation, groups)
    program = compile_function(
        lambda x: dmlx.conv_integer(x, w, dtype(101), zeros, *options), [x], gpu
    )
    assert "integer_conv2d" in str(program)
    expected = convolve(x.astype(int) - 101, w.astype(int) - zeros[:, None, None, None], *options)
    assert_array_equal(program(x), expected)
