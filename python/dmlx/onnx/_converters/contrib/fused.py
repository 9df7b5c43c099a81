"""Activations, and products and convolutions fused with them."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from .... import _ops as ops
from ...._ops.building import in_working_type
from ..._registry import CONVERTERS, Operand
from ..._translate import Call
from .common import biased, channels_first, defines, standard

_ConvActivation: TypeAlias = Literal[
    "", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid", "HardSwish"
]
_GemmActivation: TypeAlias = Literal[
    "Relu",
    "Tanh",
    "Sigmoid",
    "LeakyRelu",
    "HardSigmoid",
    "Elu",
    "Selu",
    "Softplus",
    "Softsign",
    "ThresholdedRelu",
]


@defines("Gelu")
def _gelu(call: Call, x: Operand) -> Operand:
    return ops.gelu(x)


@defines("BiasGelu")
def _bias_gelu(call: Call, x: Operand, bias: Operand) -> Operand:
    return ops.gelu(x + bias)


@defines("FastGelu")
def _fast_gelu(call: Call, x: Operand, bias: Operand = None) -> Operand:
    return ops.gelu(biased(x, bias), "tanh")


@defines("QuickGelu")
def _quick_gelu(call: Call, x: Operand, *, alpha: float = 1.702) -> Operand:
    return in_working_type(lambda x: x * ops.sigmoid(x * alpha), x)


@defines("BiasSplitGelu")
def _bias_split_gelu(call: Call, x: Operand, bias: Operand) -> Operand:
    values, gates = ops.split(x + bias, 2, -1)
    return values * ops.gelu(gates)


@defines("BiasAdd")
def _bias_add(call: Call, x: Operand, bias: Operand, skip: Operand) -> Operand:
    return x + bias + skip


def _arranged(x: Operand, rows_first: int, transposed: int) -> Operand:
    if x.ndim < 2:
        return x
    x = ops.moveaxis(x, 0, -2) if rows_first else x
    return x.mT if transposed else x


@defines("FusedMatMul")
def _fused_mat_mul(
    call: Call,
    a: Operand,
    b: Operand,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Operand:
    y = _arranged(a, transBatchA, transA) @ _arranged(b, transBatchB, transB)
    return y if alpha == 1 else y * alpha


@defines("FusedGemm", like="Gemm")
def _fused_gemm(
    call: Call,
    a: Operand,
    b: Operand,
    c: Operand = None,
    *,
    activation: _GemmActivation,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **gemm: Any,
) -> Operand:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {name: value for name, value in given.items() if value is not None}
    return standard(call, activation, standard(call, "Gemm", a, b, c, **gemm), **parameters)


@defines("FusedConv", like="Conv")
def _fused_conv(
    call: Call,
    x: Operand,
    w: Operand,
    bias: Operand = None,
    addend: Operand = None,
    *,
    activation: _ConvActivation = "",
    activation_params: Sequence[float] = (),
    **convolution: Any,
) -> Operand:
    y = biased(standard(call, "Conv", x, w, bias, **convolution), addend)
    if activation == "HardSwish":  # its parameters, if written, are the standard's
        return ops.hardswish(y)
    return CONVERTERS[activation].function(call, y, *activation_params) if activation else y


@defines("NhwcConv", like="Conv")
def _nhwc_conv(
    call: Call, x: Operand, w: Operand, bias: Operand = None, **convolution: Any
) -> Operand:
    w = ops.moveaxis(w, -1, 1)
    return channels_first(lambda x: standard(call, "Conv", x, w, bias, **convolution), x, last=1)
