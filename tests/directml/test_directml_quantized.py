"""Which of DirectML's quantised operators the lowering uses, and that weights stay packed."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmlx
from dmlx._ops.quantization import quantized_linear

pytestmark = pytest.mark.backends("directml:0", "directml:1")

U8, I8 = np.uint8, np.int8


def lowered(device, function, x, **options):
    """The result, the operators and the bytes of weights."""
    program = dmlx.jit(function, device=device, **options).specialize(x)
    return program(x), re.findall(r"= ([A-Z0-9_+]+)\(", str(program)), program.memory.weights


def levels(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def is_new(device):
    return device.info.id == "directml:0"


@pytest.mark.parametrize("groups", [1, 2])
def test_integer_convolutions(device, groups):
    x, w, zeros = levels(U8, 2, 4, 5, 6), levels(I8, 6, 4 // groups, 3, 2), levels(I8, 6)

    def layer(x):
        return dmlx.conv_integer(x, w, 200, zeros, (2, 1), 1, (1, 2), groups)

    y, operators, _ = lowered(device, layer, x)
    assert_array_equal(y, dmlx.jit(layer, device="cpu")(x), strict=True)
    assert (operators == ["CONVOLUTION_INTEGER"]) == (groups == 1 or is_new(device))


def test_a_qdq_product(device):
    x, w = levels(U8, 2, 3, 40), levels(I8, 9, 40)

    def layer(x):
        weights = dmlx.dequantize(x._graph.constant(w), 2**-6, I8(2))
        return dmlx.quantize(dmlx.dequantize(x, 0.5, U8(120)) @ weights.T, 8, U8(128))

    y, operators, _ = lowered(device, layer, x)
    assert_array_equal(y, np.clip(np.rint((x - 120.0) @ (w - 2.0).T / 1024) + 128, 0, 255))
    assert operators[0] == "MATRIX_MULTIPLY_INTEGER"
    assert operators[-2:] == ["ELEMENT_WISE_ROUND", "ELEMENT_WISE_QUANTIZE_LINEAR"]


@pytest.mark.parametrize("zero", [U8(7), I8(-100)])
def test_conversions_send_ties_to_even_and_saturate(device, zero):
    x = np.append(np.arange(-600, 600, dtype="f") / 4, np.float32([np.inf, -np.inf]))
    y, operators, _ = lowered(
        device, lambda x: dmlx.dequantize(dmlx.quantize(x, 0.5, zero), 0.3, zero), x
    )
    limits = np.iinfo(zero.dtype)
    expected = (np.clip(np.rint(2 * x) + zero, limits.min, limits.max) - zero) * np.float32(0.3)
    assert_array_equal(y, expected, strict=True)
    assert operators[-2:] == ["ELEMENT_WISE_QUANTIZE_LINEAR", "ELEMENT_WISE_DEQUANTIZE_LINEAR"]


@pytest.mark.parametrize(
    ("depth", "zero", "dtype"),
    [(64, 8, "float32"), (64, 8, "float16"), (70, 8, "float32"), (64, 7.5, "float32")],
)
def test_blocks_of_weights_are_dequantized_in_the_run(device, depth, zero, dtype):
    w, x = levels(U8, 33, depth), (levels(I8, 3, depth) / 64).astype(dtype)
    grid = (33, -(-depth // 32))
    scales, zeros = levels(I8, *grid) / 256, zero + levels(U8, *grid) % 3

    y, operators, _ = lowered(device, lambda x: quantized_linear(x, w, scales, zeros, 32), x)
    weights = (w - zeros.repeat(32, 1)[:, :depth].astype(float)) * scales.repeat(32, 1)[:, :depth]
    expected = x @ weights.T
    tolerance = 2e-3 if dtype == "float16" else 1e-6
    assert_allclose(y, expected, rtol=0, atol=tolerance * np.abs(expected).max())
    assert ("DEQUANTIZE" in operators) == (is_new(device) and depth == 64 and zero == 8)
    assert ("ELEMENT_WISE_SUBTRACT" in operators) == (zero != 8)


def test_four_bit_weights_take_half_a_byte_from_level_6_3(device):
    w = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    x = np.eye(4, 512, dtype="f")
    y, _, held = lowered(device, lambda x: x @ w, x, weights="int4")
    assert_allclose(y, w[:4], atol=np.abs(w).max() / 7)
    assert held < w.size * (0.7 if is_new(device) else 1.2)
