"""Defining an operator by its converter, and building on the standard's converters."""

from collections.abc import Callable
from typing import Any, TypeVar

from .... import _ops as ops
from ...._errors import UnsupportedError
from ..._registry import CONVERTERS, Operand, converts
from ..._schemas import RUNTIME_OPERATORS, definition
from ..._translate import Call

_Function = TypeVar("_Function", bound=Callable[..., Any])

# ONNX Runtime's operators borrow their attributes from about this version of the standard.
_OPSET = 13


def defines(
    name: str, *, like: str = "", domain: str = "com.microsoft", **forms: Any
) -> Callable[[_Function], _Function]:
    """Registers a converter whose parameters are all that dmlx honours of the operator.

    Loading refuses any other input or attribute, and a value outside a parameter's `Literal`.
    The attributes of the standard operator `like` arrive too, with their defaults.
    """
    op = f"{domain}::{name}" if domain else name
    RUNTIME_OPERATORS[op] = (like, _OPSET) if like else None
    return converts(op, **forms)


def standard(call: Call, op: str, *operands: Operand, **attributes: Any) -> Operand:
    """The result of a standard operator."""
    return CONVERTERS[op].function(call, *operands, **definition(op, _OPSET).defaults | attributes)


def refuse_outputs(call: Call, **positions: int) -> None:
    for name, position in positions.items():
        if call.wants(position):
            raise UnsupportedError(f"its output {name} is not implemented")


def biased(x: Operand, bias: Operand) -> Operand:
    return x if bias is None else x + bias


def channels_first(function: Callable[[Operand], Operand], x: Operand, last: int) -> Operand:
    """`function`, which wants channels on axis 1, of an `x` that may have them `last`."""
    return ops.moveaxis(function(ops.moveaxis(x, -1, 1)), 1, -1) if last else function(x)
