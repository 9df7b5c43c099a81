"""Weights that are quantised in blocks, with several values packed into each byte."""

from typing import Literal

import numpy as np

from .... import _ops as ops
from ...._errors import ShapeError
from ...._ops.building import axis_index, widened
from ...._ops.dtypes import is_float
from ...._ops.quantization import quantized_linear, unpacked
from ..._registry import Operand
from ..._translate import Call
from .common import biased, defines

_INT8_ACCURACY = 4


@defines("MatMulNBits")
def _mat_mul_n_bits(
    call: Call,
    a: Operand,
    b: Operand,
    scales: Operand,
    zeros: Operand = None,
    block_of_row: Operand = None,
    bias: Operand = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,  # the least that is allowed
    weight_prepacked: Literal[0] = 0,
) -> Operand:
    blocks = -(-K // block_size)
    if b.size * 8 != N * blocks * block_size * bits:
        raise ShapeError(f"B has the shape {b.shape}, not {(N, blocks, block_size * bits // 8)}")
    scales = widened(scales).reshape((N, blocks))
    if zeros is None:
        zeros = ops.full_like(scales, 2 ** (bits - 1))
    elif is_float(zeros.dtype):
        zeros = zeros.reshape((N, blocks))
    else:
        zeros = unpacked(zeros.reshape((N, -1)), bits)[:, :blocks]
    levels = unpacked(b.reshape((N, -1)), bits)[:, :K]
    if block_of_row is not None:
        scales, zeros = (ops.take(x, block_of_row[:K], 1) for x in (scales, zeros))
        block_size = 1
    rounds = accuracy_level == _INT8_ACCURACY
    return biased(quantized_linear(a, levels, scales, zeros, block_size, rounds), bias)


@defines("GatherBlockQuantized")
def _gather_block_quantized(
    call: Call,
    table: Operand,
    indices: Operand,
    scales: Operand,
    zeros: Operand = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Operand:
    """Only the gathered slices are widened."""
    axis, blocked = (axis_index(axis, table.ndim) for axis in (gather_axis, quantize_axis))
    stored = call.inputs[0].weight  # type: ignore[union-attr]
    is_packed = table.dtype == np.uint8 and not (stored and stored.stored_as)
    size = table.shape[axis]
    flat = indices.reshape((indices.size,))
    flat = ops.where(flat < 0, flat + size, flat)
    if stored and stored.bits and axis < table.ndim - 1 and table.shape[-1] * stored.bits % 8 == 0:
        rows = table._graph._shared(stored.constant).reshape((*table.shape[:-1], -1))
        levels = unpacked(ops.take(rows, flat, axis), stored.bits)
    else:
        levels = unpacked(ops.take(table, flat, axis), bits if is_packed else 8)
    block = block_size or table.shape[blocked]

    def spread(parameter: Operand, packed: bool = False) -> Operand:
        parameter = ops.take(parameter, flat // block if axis == blocked else flat, axis)
        parameter = unpacked(parameter, bits)[..., : scales.shape[-1]] if packed else parameter
        if axis == blocked:
            return parameter
        return ops.take(parameter, np.arange(levels.shape[blocked]) // block, blocked)

    factors = widened(spread(scales))
    default = 2 ** (bits - 1) if is_packed else 0
    offsets = default if zeros is None else spread(zeros, is_packed).astype(factors.dtype)
    values = (levels.astype(factors.dtype) - offsets) * factors
    inside = ((flat >= 0) & (flat < size)).reshape(flat.shape + (1,) * (table.ndim - axis - 1))
    values = ops.where(inside, values, 0).astype(scales.dtype)
    return values.reshape(values.shape[:axis] + indices.shape + values.shape[axis + 1 :])
