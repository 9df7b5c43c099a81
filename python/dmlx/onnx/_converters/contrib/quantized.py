"""Products of 8-bit tensors, and the QLinear family: an operator between two conversions."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from .... import _ops as ops
from ...._ops.building import axis_index
from ..._registry import Operand
from ..._translate import Call
from ..quantized import saturated
from .common import biased, channels_first, defines, standard

_SOFTMAX_ALONG_ONE_AXIS_OPSET = 13


def _quantized(y: Operand, scale: Operand, zero: Operand, like: Operand) -> Operand:
    return ops.quantize(y, scale, zero, dtype=like.dtype)


@defines("QuantizeLinear")
def _quantize_linear(
    call: Call, x: Operand, scale: Operand, zero: Operand = None, *, axis: int = 1
) -> Operand:
    return saturated(call, ops.quantize(x, scale, zero, axis=axis))


@defines("DequantizeLinear")
def _dequantize_linear(
    call: Call, x: Operand, scale: Operand, zero: Operand = None, *, axis: int = 1
) -> Operand:
    return ops.dequantize(x, scale, zero, axis=axis)


@defines("MatMulIntegerToFloat")
def scaled_product(
    call: Call,
    a: Operand,
    b: Operand,
    a_scale: Operand,
    b_scale: Operand,
    a_zero: Operand = None,
    b_zero: Operand = None,
    bias: Operand = None,
) -> Operand:
    sums = ops.matmul_integer(a, b, a_zero, b_zero).astype(np.float32)
    factor = a_scale.astype(np.float32) * b_scale.astype(np.float32)
    return biased(sums * factor, bias).astype(a_scale.dtype)


@defines("DynamicQuantizeMatMul")
def _dynamic_quantize_mat_mul(
    call: Call,
    a: Operand,
    b: Operand,
    b_scale: Operand,
    b_zero: Operand = None,
    bias: Operand = None,
) -> Operand:
    a, a_scale, a_zero = standard(call, "DynamicQuantizeLinear", a)
    return scaled_product(call, a, b, a_scale, b_scale, a_zero, b_zero, bias)


@defines("QGemm")
def _q_gemm(
    call: Call,
    a: Operand,
    a_scale: Operand,
    a_zero: Operand,
    b: Operand,
    b_scale: Operand,
    b_zero: Operand,
    c: Operand = None,
    y_scale: Operand = None,
    y_zero: Operand = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Operand:
    sums = biased(ops.matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero), c)
    sums, factor = sums.astype(np.float32), alpha * a_scale * b_scale
    return sums * factor if y_scale is None else ops.quantize(sums * (factor / y_scale), 1, y_zero)


@defines("QLinearConv", like="QLinearConv")
def _q_linear_conv(
    call: Call, x: Operand, *others: Operand, channels_last: int = 0, **convolution: Any
) -> Operand:
    return channels_first(
        lambda x: standard(call, "QLinearConv", x, *others, **convolution), x, channels_last
    )


def _define_binary(name: str, op: str) -> None:
    @defines(name)
    def convert(
        call: Call,
        a: Operand,
        a_scale: Operand,
        a_zero: Operand,
        b: Operand,
        b_scale: Operand,
        b_zero: Operand,
        y_scale: Operand,
        y_zero: Operand = None,
    ) -> Operand:
        operands = ops.dequantize(a, a_scale, a_zero), ops.dequantize(b, b_scale, b_zero)
        return _quantized(standard(call, op, *operands), y_scale, y_zero, a)


def _define_unary(name: str, op: str) -> None:
    @defines(name, like=op)
    def convert(
        call: Call,
        x: Operand,
        x_scale: Operand,
        x_zero: Operand,
        y_scale: Operand,
        y_zero: Operand = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Operand:
        real = ops.dequantize(x, x_scale, x_zero)
        y = channels_first(lambda x: standard(call, op, x, **attributes), real, channels_last)
        return _quantized(y, y_scale, y_zero, x)


for _op in ("Add", "Mul"):
    _define_binary(f"QLinear{_op}", _op)
for _op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid"):
    _define_unary(f"QLinear{_op}", _op)


@defines("QLinearReduceMean")
def _q_linear_reduce_mean(
    call: Call,
    x: Operand,
    x_scale: Operand,
    x_zero: Operand,
    y_scale: Operand,
    y_zero: Operand = None,
    *,
    axes: Sequence[int],
    keepdims: int,
) -> Operand:
    y = ops.mean(ops.dequantize(x, x_scale, x_zero), axes or None, keepdims=bool(keepdims))
    return _quantized(y, y_scale, y_zero, x)


@defines("QLinearSoftmax")
def _q_linear_softmax(
    call: Call,
    x: Operand,
    x_scale: Operand,
    x_zero: Operand,
    y_scale: Operand,
    y_zero: Operand,
    *,
    opset: int,
    axis: int = -1,
) -> Operand:
    real, axis = ops.dequantize(x, x_scale, x_zero), axis_index(axis, x.ndim)
    if opset < _SOFTMAX_ALONG_ONE_AXIS_OPSET:
        real = ops.flatten(real, axis)
    return _quantized(ops.softmax(real, axis).reshape(x.shape), y_scale, y_zero, x)


def _dequantized_triples(inputs: Sequence[Operand]) -> list[Operand]:
    return [ops.dequantize(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]


@defines("QLinearConcat")
def _q_linear_concat(
    call: Call, y_scale: Operand, y_zero: Operand, *inputs: Operand, axis: int
) -> Operand:
    return ops.quantize(ops.concatenate(_dequantized_triples(inputs), axis), y_scale, y_zero)


@defines("QLinearWhere")
def _q_linear_where(call: Call, condition: Operand, *inputs: Operand) -> Operand:
    *choices, y_scale, y_zero = inputs
    return ops.quantize(ops.where(condition, *_dequantized_triples(choices)), y_scale, y_zero)


@defines("DynamicQuantizeLSTM", like="LSTM")
def _dynamic_quantize_lstm(
    call: Call, x: Operand, w: Operand, r: Operand, *others: Operand, **attributes: Any
) -> Operand:
    """As in ONNX Runtime, all the inputs share one grid, and each step's state has another."""
    *optional, w_scale, w_zero, r_scale, r_zero = others

    def real(weights: Operand, *grid: Operand) -> Operand:
        scale, zero = (part.reshape((weights.shape[0], -1, 1)) for part in grid)
        return ops.dequantize(weights.mT, scale, zero)

    def rounded(values: Operand) -> Operand:
        return ops.dequantize(*standard(call, "DynamicQuantizeLinear", values))

    as_lstm = copy.copy(call)
    as_lstm.node = dataclasses.replace(call.node, op="LSTM")
    w, r = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    return standard(as_lstm, "LSTM", rounded(x), w, r, *optional, rounded=rounded, **attributes)
