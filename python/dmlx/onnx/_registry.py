"""The table of converters, one for each ONNX operator.

A converter is called as `function(call, *inputs, **attributes)`, with None for an absent input and
ONNX's defaults filled in. An attribute that a later opset turned into an input thus arrives in the
same parameter either way. It returns its output, or a tuple of them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

# An Expression, or an array in a converter that folds. NumPy's functions take both.
Operand: TypeAlias = Any

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Converter(NamedTuple):
    """A function, and the form in which it takes each input: an Expression, unless listed here."""

    function: Callable[..., Any]
    known: tuple[int, ...] = ()  # as an array: its value decides a shape; see `Call.known`
    literal: tuple[int, ...] = ()  # as an array if it happens to be a small constant
    described: tuple[int, ...] = ()  # only its shape and dtype are read
    folds: bool = False  # all as arrays, if all are small constants
    raw: bool = False  # all as Values, which it also returns
    # The same operator on small tensors of sizes: from Values to Values, or none if it cannot.
    on_sizes: Callable[..., list[Any]] | None = None
    computes: bool = False  # on sizes, it does more than move them


CONVERTERS: dict[str, Converter] = {}


def converts(*ops: str, **forms: Any) -> Callable[[_Function], _Function]:
    """Registers the decorated function for `ops`; `forms` are the fields of `Converter`."""

    def register(function: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(ops, Converter(function, **forms)))
        return function

    return register
