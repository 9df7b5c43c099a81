"""Arithmetic, logic, casts and activations."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._errors import UnsupportedError
from ..._ops.arithmetic import truncated_quotient
from ..._ops.building import in_working_type, widened
from ..._ops.dtypes import is_float
from .._registry import Operand, converts
from .._translate import Call, Value
from .._types import dtype_of
from .common import one_of

# NumPy's functions take Expressions too, so these serve both shape arithmetic and the graph.
_FOLDING: dict[str, Callable[..., Operand]] = {
    "Abs": np.absolute,
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseNot": np.invert,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *operands: functools.reduce(np.maximum, operands),
    "Min": lambda *operands: functools.reduce(np.minimum, operands),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Sum": lambda *operands: functools.reduce(np.add, operands),
    "Where": np.where,
    "Xor": np.logical_xor,
}

# The parameters after the inputs are named as ONNX names the attributes.
_FORMULAS: dict[str, Callable[..., Operand]] = {
    "Acos": ops.arccos,
    "Acosh": ops.arccosh,
    "Asin": ops.arcsin,
    "Asinh": ops.arcsinh,
    "Atan": ops.arctan,
    "Atanh": ops.arctanh,
    "BitCast": lambda x, to: ops.bitcast(x, dtype_of(to)),
    "Celu": ops.celu,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Elu": ops.elu,
    "Erf": lambda x: ops.erf(x).astype(x.dtype),
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Gelu": ops.gelu,
    "HardSigmoid": lambda x, alpha, beta: ops.clip(x * alpha + beta, 0, 1),
    "HardSwish": ops.hardswish,
    "IsNaN": ops.isnan,
    "LeakyRelu": lambda x, alpha: ops.leaky_relu(x, alpha),
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Mean": lambda *operands: functools.reduce(ops.add, operands) / len(operands),
    "Mish": ops.mish,
    "PRelu": lambda x, slope: ops.where(x < 0, x * slope, x),
    "Relu": ops.relu,
    "Selu": lambda x, alpha, gamma: in_working_type(lambda v: ops.elu(v, alpha) * gamma, x),
    "Sigmoid": ops.sigmoid,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Softplus": lambda x: ops.softplus(x, threshold=np.inf),
    "Softsign": ops.softsign,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
    "ThresholdedRelu": lambda x, alpha: ops.threshold(x, alpha, 0),
}


def _as_converter(function: Callable[..., Operand]) -> Callable[..., Operand]:
    return lambda call, *operands, **attributes: function(*operands, **attributes)


for _op, _function in (_FOLDING | _FORMULAS).items():
    converts(_op, folds=_op in _FOLDING)(_as_converter(_function))


@converts("Cast", folds=True)
def _cast(call: Call, x: Operand, *, to: int, **_for_float8: Any) -> Operand:
    return x.astype(dtype_of(to))


@converts("CastLike", described=(1,), folds=True)
def _cast_like(call: Call, x: Operand, like: Operand, **_for_float8: Any) -> Operand:
    return x.astype(like.dtype)


@converts("Div", folds=True)
def _div(call: Call, a: Operand, b: Operand) -> Operand:
    return a / b if is_float(a.dtype) else truncated_quotient(a, b)


@converts("Mod", folds=True)
def _mod(call: Call, a: Operand, b: Operand, *, fmod: int) -> Operand:
    return np.fmod(a, b) if fmod else np.remainder(a, b)


@converts("Pow", literal=(1,))
def _pow(call: Call, base: Operand, exponent: Operand) -> Operand:
    is_scalar = isinstance(exponent, np.ndarray) and exponent.size == 1
    if is_scalar and exponent.ndim <= base.ndim and exponent.item() in (2, 3):
        return base * base if exponent.item() == 2 else base * base * base
    if not is_float(base.dtype) and is_float(exponent.dtype):
        # A float power of integers may land just under the exact result, and then be truncated.
        whole = exponent.astype(base.dtype)
        rough = ops.power(base.astype(np.float32), exponent).astype(base.dtype)
        return ops.where(whole.astype(exponent.dtype) == exponent, ops.power(base, whole), rough)
    wide = widened(base) if is_float(base.dtype) and exponent.dtype != base.dtype else base
    return ops.power(wide, exponent.astype(wide.dtype)).astype(base.dtype)


@converts("BitShift")
def _bit_shift(call: Call, x: Operand, count: Operand, *, direction: str) -> Operand:
    one_of("direction", direction, ("LEFT", "RIGHT"))
    return x << count if direction == "LEFT" else x >> count


@converts("Clip", folds=True)
def _clip(call: Call, x: Operand, min: Operand = None, max: Operand = None) -> Operand:
    for bound, limit in ((min, np.maximum), (max, np.minimum)):
        if bound is not None:
            x = limit(x, bound if isinstance(bound, float) else bound.reshape(()))
    return x


@converts("IsInf")
def _is_inf(call: Call, x: Operand, *, detect_negative: int, detect_positive: int) -> Operand:
    return ops.isinf(x) & ops.where(x < 0, bool(detect_negative), bool(detect_positive))


@converts("Dropout", raw=True)
def _dropout(
    call: Call, x: Value, ratio: Any = None, training_mode: Value | None = None, *, seed: int = 0
) -> tuple[Operand, ...]:
    if training_mode and call.known(training_mode).item() and (ratio is None or call.known(ratio)):
        raise UnsupportedError("dropping at random in training mode is not implemented")
    if not call.wants(1):
        return (x,)
    tensor = call.translator.expression(x)
    return x, ops.ones_like(tensor, bool if call.node.opset >= 10 else tensor.dtype)
