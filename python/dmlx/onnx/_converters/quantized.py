"""Quantisation, and products of quantised tensors."""

from typing import Any

import numpy as np

from ... import _ops as ops
from ..._ops.building import along, or_filled, widened
from ..._ops.dtypes import is_float
from .._registry import Operand, converts
from .._translate import Call
from .._types import NARROW_INTEGERS, dtype_of
from .windows import filter_window


def _grouping(call: Call) -> dict[str, Any]:
    """Which elements share a scale. Older opsets lack these attributes."""
    given = call.attributes
    return {"axis": given.get("axis", 1), "block_size": given.get("block_size", 0)}


def _output_dtype(call: Call, default: np.dtype[Any] | None = None) -> Any:
    code = call.attributes.get("output_dtype")
    return dtype_of(code) if code else default


def saturated(call: Call, levels: Operand) -> Operand:
    """A QuantizeLinear's bytes, within the range of its zero point if that has under 8 bits."""
    zero_point = call.inputs[2] if len(call.inputs) > 2 else None
    if not (zero_point and zero_point.weight and zero_point.weight.stored_as):
        return levels
    count = 1 << NARROW_INTEGERS[zero_point.weight.stored_as]
    low = 0 if levels.dtype == np.uint8 else -count // 2
    return ops.clip(levels, low, low + count - 1)


@converts("QuantizeLinear")
def _quantize_linear(call: Call, x: Operand, *scale_and_zero_point: Operand, **_: int) -> Operand:
    x = x if is_float(x.dtype) else x.astype(np.float32)
    levels = ops.quantize(x, *scale_and_zero_point, **_grouping(call), dtype=_output_dtype(call))
    return saturated(call, levels)


@converts("DequantizeLinear")
def _dequantize_linear(
    call: Call, x: Operand, scale: Operand, zero_point: Operand = None, **_: int
) -> Operand:
    dtype = _output_dtype(call, scale.dtype)
    if not is_float(x.dtype):
        return ops.dequantize(x, scale, zero_point, **_grouping(call), dtype=dtype)
    # Float8 and the like, widened when they were read, have no zero point but 0.
    scales = ops.dequantize(ops.ones_like(x, np.int8), scale, **_grouping(call))
    return (widened(x) * scales).astype(dtype)


@converts("DynamicQuantizeLinear")
def _dynamic_quantize_linear(call: Call, x: Operand) -> tuple[Operand, ...]:
    values = or_filled(x, range(x.ndim), 0)
    low, high = ops.minimum(ops.min(values), 0), ops.maximum(ops.max(values), 0)
    scale = ops.where(low == high, 1, (high - low) / 255)
    zero_point = ops.quantize(-low, scale)
    return ops.quantize(x, scale, zero_point), scale, zero_point


@converts("MatMulInteger")
def _mat_mul_integer(call: Call, a: Operand, b: Operand, *zero_points: Operand) -> Operand:
    return ops.matmul_integer(a, b, *zero_points)


@converts("ConvInteger")
def _conv_integer(
    call: Call, x: Operand, w: Operand, *zero_points: Operand, group: int, **geometry: Any
) -> Operand:
    window = filter_window(x, w, geometry)
    x_zero, w_zero, *_ = *zero_points, None, None
    return ops.conv_integer(
        x, w, x_zero, w_zero, window.strides, window.pads, window.dilations, group
    )


def _requantized(sums: Operand, factor: Operand, zero_point: Operand) -> Operand:
    return ops.quantize(sums.astype(np.float32) * factor, 1, zero_point)


@converts("QLinearMatMul")
def _q_linear_mat_mul(call: Call, *inputs: Operand) -> Operand:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    if a_scale.ndim == 1 and a_scale.size > 1:  # one for each row
        a_scale = a_scale[:, None]
    factor = widened(a_scale) * widened(b_scale) / widened(y_scale)
    return _requantized(ops.matmul_integer(a, b, a_zero, b_zero), factor, y_zero)


@converts("QLinearConv")
def _q_linear_conv(call: Call, *inputs: Operand, **attributes: Any) -> Operand:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias, *_ = *inputs, None
    sums = _conv_integer(call, x, w, x_zero, w_zero, **attributes)
    if bias is not None:
        sums = sums + along(bias, 1, sums.ndim)
    return _requantized(sums, along(x_scale * w_scale / y_scale, 1, sums.ndim), y_zero)
