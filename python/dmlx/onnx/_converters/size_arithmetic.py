"""The operators that exporters compute shapes with, on small tensors whose elements are sizes.

Their results stay formulas, so they cost nothing in a run.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..._graph.sizes import is_fixed, is_negative, is_zero, larger, smaller
from ..._ops.building import axis_indices
from ..._ops.dtypes import BOOL
from .._limits import MAX_SIZES
from .._registry import CONVERTERS
from .._translate import Call, Value
from .._types import dtype_of
from . import elementwise, indexing, reductions, shapes  # noqa: F401  (they register first)
from .common import ints


def _truncated(a: int, b: int) -> int:
    if is_fixed(b) and b == 0:
        return 0
    sign = (1 - 2 * is_negative(a)) * (1 - 2 * is_negative(b))
    return sign * ((a - 2 * a * is_negative(a)) // (b - 2 * b * is_negative(b)))


def _clipped(x: int, low: int | None = None, high: int | None = None) -> int:
    x = x if low is None else larger(x, low)
    return x if high is None else smaller(x, high)


_NUMBERS: dict[str, Callable[..., int]] = {
    "Abs": abs,
    "Add": operator.add,
    "Clip": _clipped,
    "Div": _truncated,
    "Max": lambda *sizes: functools.reduce(larger, sizes),
    "Min": lambda *sizes: functools.reduce(smaller, sizes),
    "Mod": lambda a, b, fmod: a - b * _truncated(a, b) if fmod else a % b,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
    "Where": lambda flag, a, b: flag * a + (1 - flag) * b,
}
# True is 1, and false is 0.
_TESTS: dict[str, Callable[..., int]] = {
    "And": operator.mul,
    "Equal": lambda a, b: is_zero(a - b),
    "Greater": lambda a, b: is_negative(b - a),
    "GreaterOrEqual": lambda a, b: 1 - is_negative(a - b),
    "Less": lambda a, b: is_negative(a - b),
    "LessOrEqual": lambda a, b: 1 - is_negative(b - a),
    "Not": lambda a: 1 - a,
    "Or": larger,
}
_REDUCTIONS = {
    "ReduceMax": larger,
    "ReduceMin": smaller,
    "ReduceProd": operator.mul,
    "ReduceSum": operator.add,
}
_MOVES = "Concat Expand Flatten Gather Reshape Slice Split Squeeze Transpose Unsqueeze"

_Inputs = Sequence[Value | None]


def _objects(call: Call, value: Value | None) -> Any:
    if value is None:
        return None
    known = call.known(value)
    return known if known.dtype == object else known.astype(np.int64).astype(object)


def _elementwise(
    op: str, call: Call, inputs: _Inputs, attributes: Mapping[str, Any]
) -> list[Value]:
    function = functools.partial((_NUMBERS | _TESTS)[op], **attributes)
    typed = inputs[op == "Where"]
    assert typed is not None
    result = np.frompyfunc(function, len(inputs), 1)(*[_objects(call, x) for x in inputs])
    return [Value.of_sizes(result, BOOL if op in _TESTS else typed.form.dtype)]


def _cast(op: str, call: Call, inputs: Any, attributes: Mapping[str, Any]) -> list[Value]:
    dtype = dtype_of(attributes["to"]) if op == "Cast" else inputs[1].form.dtype
    if dtype == BOOL:
        flags = np.frompyfunc(lambda size: 1 - is_zero(size), 1, 1)(_objects(call, inputs[0]))
        return [Value.of_sizes(flags, BOOL)]
    if dtype.kind != "i" or dtype.itemsize < 4:
        return []
    return [Value.of_sizes(_objects(call, inputs[0]), dtype)]


def _reduce(op: str, call: Call, inputs: Any, attributes: Mapping[str, Any]) -> list[Value]:
    x = _objects(call, inputs[0])
    axes = attributes.get("axes") if len(inputs) < 2 or not inputs[1] else call.known(inputs[1])
    if x.ndim != 1 or not x.size or attributes.get("noop_with_empty_axes"):
        return []
    axis_indices(axes, 1)
    total = functools.reduce(_REDUCTIONS[op], x)
    return [Value.of_sizes([total] if attributes["keepdims"] else total, inputs[0].form.dtype)]


def _move(op: str, call: Call, inputs: Any, attributes: Mapping[str, Any]) -> list[Value]:
    moved = len(inputs) if op == "Concat" else 1
    others = [value and call.constant(value) for value in inputs[moved:]]
    if any(value and known is None for value, known in zip(inputs[moved:], others, strict=True)):
        return []
    if op == "Expand" and math.prod(ints(others[0])) > MAX_SIZES:
        return []
    parts = [_objects(call, value) for value in inputs[:moved]]
    results = CONVERTERS[op].function(call, *parts, *others, **attributes)
    results = results if isinstance(results, tuple) else (results,)
    return [Value.of_sizes(result, inputs[0].form.dtype) for result in results]


for _function, _ops in [
    (_elementwise, [*_NUMBERS, *_TESTS]),
    (_cast, ["Cast", "CastLike"]),
    (_reduce, list(_REDUCTIONS)),
    (_move, _MOVES.split()),
]:
    for _op in _ops:
        CONVERTERS[_op] = CONVERTERS[_op]._replace(
            on_sizes=functools.partial(_function, _op),
            computes=_function in (_elementwise, _reduce),
        )
