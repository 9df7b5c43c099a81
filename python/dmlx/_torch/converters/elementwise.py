"""Element-wise operators, under PyTorch's type promotion."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from ... import _ops as ops
from ..._ops.arithmetic import truncated_quotient
from ..._ops.building import is_complex, tensor
from ..._ops.dtypes import BOOL, DType, is_float, working_type
from ..registry import Call, Converter, converter, table
from ..tensors import numpy_type, typed


def operand(call: Call, value: Any, dtype: DType) -> Any:
    """As a tensor of `dtype`, where an integer that is too large wraps around."""
    if value is None:
        return None
    return typed(np.array(value) if type(value) in (int, float) else value, call.graph, dtype)


def wide(dtype: DType) -> DType:
    return working_type(dtype) if is_float(dtype) else dtype


def _promoting(function: Converter) -> Converter:
    """Every positional argument is an operand. A number keeps 32 bits beside a 16-bit float."""

    def convert(call: Call, *operands: Any, **options: Any) -> Any:
        has_float = any(type(x) is float for x in operands)
        dtype = wide(call.dtype) if has_float else call.dtype
        if any(map(is_complex, operands)):  # the result may be real, as that of `abs` is
            dtype = np.result_type(dtype, np.complex64)
        return function(*[operand(call, x, dtype) for x in operands], **options)

    return convert


def _comparing(function: Converter) -> Converter:
    def convert(call: Call, a: Any, b: Any) -> Any:
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        _, dtype = elementwise_dtypes(call.example(0), call.example(1), type_promotion_kind=kind)
        return function(*[operand(call, x, numpy_type(dtype)) for x in (a, b)])

    return convert


def times(x: Any, factor: Any) -> Any:
    if type(factor) in (int, float, bool) and factor == 1:
        return x
    return x * (factor if is_complex(x) else tensor(factor, x._graph, wide(x.dtype)))


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return a // b
    if rounding_mode == "trunc":
        return ops.trunc(a / b) if is_float(a.dtype) else truncated_quotient(a, b)
    return a / b


def _sign(x: Any) -> Any:
    return x if x.dtype == BOOL else ops.where(ops.isnan(x), x.dtype.type(0), ops.sign(x))


def _elu(x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    if input_scale == 1:
        return times(ops.elu(x, alpha), scale)
    return ops.where(x > 0, x, alpha * ops.expm1(x * input_scale)) * scale


@converter("add.Tensor", "add.Scalar")
def _add(call: Call, a: Any, b: Any, alpha: Any) -> Any:
    return _promoting(lambda x, y: x + times(y, alpha))(call, a, b)


@converter("sub.Tensor", "sub.Scalar")
def _subtract(call: Call, a: Any, b: Any, alpha: Any) -> Any:
    return _promoting(lambda x, y: x - times(y, alpha))(call, a, b)


@converter("pow.Tensor_Scalar")
def _power(call: Call, x: Any, exponent: Any) -> Any:
    x = operand(call, x, call.dtype)
    if type(exponent) is float and abs(exponent) == 0.5:
        return ops.sqrt(x) if exponent > 0 else ops.rsqrt(x)
    return x**exponent


@converter("where.self")
def _where(call: Call, condition: Any, a: Any, b: Any) -> Any:
    return ops.where(condition, operand(call, a, call.dtype), operand(call, b, call.dtype))


_SAME_NAMES = """ceil floor trunc sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh
    cosh tanh erf reciprocal sigmoid relu silu mish hardswish hardsigmoid gelu maximum minimum fmax
    fmin fmod remainder floor_divide hypot copysign logaddexp bitwise_and bitwise_or bitwise_xor
    logical_not logical_and logical_or logical_xor"""

table(
    {name: getattr(ops, name) for name in _SAME_NAMES.split()}
    | {f"a{name}": getattr(ops, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")}
    | {f"a{name}": getattr(ops, f"arc{name}") for name in ("sinh", "cosh", "tanh")}
    | {
        "abs": ops.absolute,
        "neg": ops.negative,
        "sign": _sign,
        "round": ops.round,
        "mul multiply": ops.multiply,
        "div true_divide": _divide,
        "pow": ops.power,
        "prims::fma": lambda a, b, c: a * b + c,
        "clamp": ops.clip,
        "hardtanh": ops.clip,
        "bitwise_not": ops.invert,
        "bitwise_left_shift __lshift__": ops.left_shift,
        "bitwise_right_shift __rshift__": ops.right_shift,
    },
    _promoting,
)
table(
    {
        "eq": ops.equal,
        "ne": ops.not_equal,
        "lt": ops.less,
        "le": ops.less_equal,
        "gt": ops.greater,
        "ge": ops.greater_equal,
    },
    _comparing,
)
table(
    {
        "isnan": ops.isnan,
        "isinf": ops.isinf,
        "signbit": ops.signbit,
        "leaky_relu": ops.leaky_relu,
        "softplus": ops.softplus,
        "elu": _elu,
    }
)
