"""src/passes/quantized_products.cpp: 8-bit products run on the float32 kernels, and stay exact."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dmlx


def extreme(dtype, *shape):
    """Values near the top of the type, so that sums pass 2**24 with their low bits set."""
    return np.iinfo(dtype).max - np.random.default_rng(0).integers(0, 4, shape).astype(dtype)


def product_types(device, a, b, zeros):
    function = dmlx.jit(lambda a, *zeros: dmlx.matmul_integer(a, b, *zeros), device=device)
    expected = (a.astype(np.int64) - zeros[0]) @ (b.astype(np.int64) - zeros[1])
    assert_array_equal(function(a, *zeros), expected.astype(np.int32), strict=True)
    steps = function.specialize(a, *zeros).profile(a, *zeros).steps
    sources = [source.split() for step in steps for source in step.sources]
    return {words[1].partition("(")[0] for words in sources if words[0] == "mat_mul"}


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("depth", [1, 258, 259, 1537])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_eight_bit_products(device, dtype, depth):
    lowest = np.iinfo(dtype).min
    zeros = np.array(lowest, dtype), np.full(5, lowest, dtype)
    a, b = extreme(dtype, 2, 3, depth), extreme(dtype, depth, 5)
    assert product_types(device, a, b, zeros) == {"float32"}


def test_every_device_stays_exact(device):
    zero = np.zeros((), np.uint8)
    product_types(device, extreme(np.uint8, 3, 515), extreme(np.uint8, 515, 5), (zero, zero))


@pytest.mark.parametrize(("dtype", "zero_dtype"), [(np.int16, np.int8), (np.int8, np.int32)])
def test_wider_values_stay_integers(dtype, zero_dtype):
    zeros = extreme(zero_dtype, 1)[0, ...], np.zeros((), np.int8)
    assert product_types("cpu", extreme(dtype, 3, 40), extreme(np.int8, 40, 5), zeros) == {"int32"}
