"""Reductions and scans. `axis` is one axis, several, or None for all."""

from __future__ import annotations

import builtins
import functools
import math

from numpy.typing import DTypeLike

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import hint, is_fixed, larger, same
from .._runtime.arrays import as_dtype
from .building import (
    Ints,
    Operand,
    apply,
    at_least,
    axis_index,
    axis_indices,
    cast,
    filled,
    flat_or_along,
    in_working_type,
    operator,
    or_filled,
    reshaped,
    sliced,
    tensor,
    widened,
)
from .dtypes import BOOL, FLOAT64, INT32, INT64, UINT8, UINT64, DType, is_float
from .logic import isfinite, truth, where
from .meanings import means
from .transcendental import exp, log, sqrt

_FEW_ELEMENTS = 1 << 22
_OF_NOTHING = {"reduce_sum": 0, "reduce_prod": 1, "reduce_mean": math.nan}


def _is_empty(*sizes: int) -> bool:
    return builtins.any(same(size, 0) for size in sizes)


def _reduce(op: str, x: Expression, axis: Ints | None, keepdims: bool) -> Expression:
    axes = sorted(axis_indices(axis, x.ndim))
    kept = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    if _is_empty(*[x.shape[a] for a in axes]):
        if op not in _OF_NOTHING:
            raise ShapeError(f"an empty axis of {x.shape} has no smallest or largest element")
        return filled(x._graph, kept, _OF_NOTHING[op], x.dtype)
    return reshaped(apply(op, x, axes=axes) if axes else x, kept)


def _may_be_empty(x: Expression, axis: Ints | None) -> bool:
    count = math.prod([x.shape[a] for a in axis_indices(axis, x.ndim)])
    return not is_fixed(count) or count == 0


def ordered(x: Expression) -> Expression:
    """`x` in a type that the primitives can order."""
    return cast(x, UINT8) if x.dtype == BOOL else x


def _reduce_as(
    op: str, x: Expression, dtype: DType, axis: Ints | None, keepdims: bool, counts: bool = False
) -> Expression:
    """The sum or product in `dtype`, without ever holding a wide copy of a large `x`.

    The conversion fuses with merging eight parts of `x`, so only an eighth of it is stored.
    If it `counts`, an element that is not zero is 1.
    """

    def converted(part: Expression, dtype: DType) -> Expression:
        return cast(truth(part) if counts else part, dtype)

    axes = axis_indices(axis, x.ndim)
    if not axes or dtype.itemsize <= x.dtype.itemsize or (hint(x.size) or 0) < _FEW_ELEMENTS:
        return _reduce(op, converted(x, dtype), axis, keepdims)
    longest = builtins.max(axes, key=lambda a: hint(x.shape[a]) or 0)
    size = x.shape[longest]
    count = builtins.min(hint(size) or 1, 8)
    merge = functools.partial(apply, "add" if op == "reduce_sum" else "multiply")
    is_exact = op == "reduce_sum" and x.dtype.itemsize <= 2 and not is_float(x.dtype)
    length, wider = size // count, INT32 if is_exact else dtype
    parts = [converted(sliced(x, longest, i * length, length), wider) for i in range(count)]
    rest = converted(sliced(x, longest, count * length, size % count), dtype)
    merged = functools.reduce(merge, parts)
    most = _reduce_as(op, merged, dtype, axis, keepdims)
    return merge(most, _reduce(op, rest, axis, keepdims))


def _total_type(x: Expression, dtype: DTypeLike | None) -> DType:
    """Integers are summed in 64 bits unless `dtype` says otherwise."""
    if dtype is not None:
        return as_dtype(dtype)
    return x.dtype if is_float(x.dtype) else UINT64 if x.dtype.kind == "u" else INT64


def _averageable(x: Operand, dtype: DTypeLike | None = None) -> Expression:
    x = tensor(x, dtype=None if dtype is None else as_dtype(dtype))
    return x if is_float(x.dtype) else cast(x, FLOAT64)


def _as_asked(x: Expression, dtype: DTypeLike | None) -> Expression:
    return x if dtype is None else cast(x, as_dtype(dtype))


@operator
def sum(
    x: Operand, axis: Ints | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Expression:
    """The sum. Booleans and integers are summed in 64 bits unless `dtype` is given.

    >>> run(dmlx.sum(constant([[1, 2], [3, 4]]), axis=-1, keepdims=True))
    [[3], [7]]
    """
    x = tensor(x)
    if (total := _total_type(x, dtype)) == BOOL:
        return any(x, axis, keepdims=keepdims)
    return _reduce_as("reduce_sum", x, total, axis, keepdims)


@operator
def prod(
    x: Operand, axis: Ints | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Expression:
    """The product, with the types of `sum`."""
    x = tensor(x)
    if (total := _total_type(x, dtype)) == BOOL:
        return all(x, axis, keepdims=keepdims)
    return _reduce_as("reduce_prod", x, total, axis, keepdims)


@operator
def min(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Expression:
    """The smallest element; NaN if there is one."""
    x = tensor(x)
    return cast(_reduce("reduce_min", ordered(x), axis, keepdims), x.dtype)


@operator
def max(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Expression:
    """The largest element; NaN if there is one."""
    x = tensor(x)
    return cast(_reduce("reduce_max", ordered(x), axis, keepdims), x.dtype)


@operator
def ptp(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Expression:
    """The largest element less the smallest."""
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


@operator
def mean(
    x: Operand, axis: Ints | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Expression:
    """The arithmetic mean. Booleans and integers give float64."""
    x = tensor(x)
    if dtype is None and not is_float(x.dtype):
        count = math.prod([x.shape[a] for a in axis_indices(axis, x.ndim)])
        return _reduce_as("reduce_sum", x, FLOAT64, axis, keepdims) / count
    return _as_asked(_reduce("reduce_mean", _averageable(x, dtype), axis, keepdims), dtype)


def _variance(x: Expression, axis: Ints | None, ddof: float, keepdims: bool) -> Expression:
    count = math.prod([x.shape[a] for a in axis_indices(axis, x.ndim)])
    deviation = x - mean(x, axis, keepdims=True)
    if ddof == 0:
        return mean(deviation * deviation, axis, keepdims=keepdims)
    degrees_of_freedom: Operand
    if is_fixed(count):
        degrees_of_freedom = builtins.max(count - float(ddof), 0)
    else:
        degrees_of_freedom = (tensor(count, dtype=x.dtype) - float(ddof)).clip(0)
    return sum(deviation * deviation, axis, keepdims=keepdims) / degrees_of_freedom


@operator
def var(
    x: Operand,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Expression:
    """The variance: the sum of squared deviations over the count less `ddof`.

    >>> run(dmlx.var(constant([1.0, 3.0]), ddof=1))
    2.0
    """
    x = _averageable(x, dtype)
    return _as_asked(cast(_variance(widened(x), axis, ddof, keepdims), x.dtype), dtype)


@operator
def std(
    x: Operand,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Expression:
    """The square root of `var`."""
    x = _averageable(x, dtype)
    variance = _variance(widened(x), axis, ddof, keepdims)
    return _as_asked(cast(means(sqrt(variance), "deviation", variance), x.dtype), dtype)


@operator
def any(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Expression:
    """Whether some element is non-zero."""
    flags = ordered(truth(tensor(x)))
    if _may_be_empty(flags, axis):
        return ~truth(_reduce("reduce_prod", 1 - flags, axis, keepdims))
    return truth(_reduce("reduce_max", flags, axis, keepdims))


@operator
def all(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Expression:
    """Whether every element is non-zero."""
    flags = ordered(truth(tensor(x)))
    return truth(
        _reduce(
            "reduce_prod" if _may_be_empty(flags, axis) else "reduce_min", flags, axis, keepdims
        )
    )


@operator
def count_nonzero(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Expression:
    """The number of non-zero elements, as int64."""
    return _reduce_as("reduce_sum", tensor(x), INT64, axis, keepdims, counts=True)


@operator
def logsumexp(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Expression:
    """`log(sum(exp(x)))`, without overflow."""

    def formula(v: Expression) -> Expression:
        largest = max(or_filled(v, axis, 0), axis, keepdims=True)
        shift = where(isfinite(largest), largest, 0)
        total = log(sum(exp(v - shift), axis, keepdims=keepdims))
        total = total + reshaped(shift, total.shape)
        return means(total, "logsumexp", v, axes=axis_indices(axis, v.ndim))

    return in_working_type(formula, x)


@operator
def vector_norm(
    x: Operand, *, axis: Ints | None = None, keepdims: bool = False, ord: float = 2
) -> Expression:
    """`sum(abs(x) ** ord) ** (1 / ord)`, as `numpy.linalg.vector_norm`.

    >>> run(dmlx.vector_norm(constant([3.0, -4.0])))
    5.0
    """

    def formula(v: Expression) -> Expression:
        if ord == 0:
            return sum(cast(v != 0, v.dtype), axis, keepdims=keepdims)
        if ord == 1:
            return sum(abs(v), axis, keepdims=keepdims)
        if math.isinf(ord):
            sizes = or_filled(abs(v), axis, 0) if ord > 0 else abs(v)
            return (max if ord > 0 else min)(sizes, axis, keepdims=keepdims)
        powers = v * v if ord == 2 else abs(v) ** float(ord)
        norm = sum(powers, axis, keepdims=keepdims) ** (1 / float(ord))
        return means(norm, "vector_norm", v, axes=axis_indices(axis, v.ndim), order=float(ord))

    return in_working_type(formula, _averageable(x))


def _arg_extreme(op: str, x: Operand, axis: int | None, keepdims: bool) -> Expression:
    rank = tensor(x).ndim
    x, index = flat_or_along(x, axis)
    result = _reduce(op, ordered(x), index, keepdims)
    return reshaped(result, (1,) * rank) if keepdims and x.ndim != rank else result


@operator
def argmin(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Expression:
    """The int64 index of the first smallest element, or of the first NaN."""
    return _arg_extreme("arg_min", x, axis, keepdims)


@operator
def argmax(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Expression:
    """The int64 index of the first largest element, or of the first NaN.

    >>> run(dmlx.argmax(constant([[1, 5, 5], [7, 2, 3]]), axis=1))
    [1, 0]
    """
    return _arg_extreme("arg_max", x, axis, keepdims)


def _scan(op: str, x: Operand, axis: int | None, dtype: DTypeLike | None) -> Expression:
    x, axis = flat_or_along(tensor(x, dtype=_total_type(tensor(x), dtype)), axis)
    return cast(apply(op, cast(x, INT64) if x.dtype == BOOL else x, axes=(axis,)), x.dtype)


@operator
def cumsum(x: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Expression:
    """Running sums along `axis`, or over the flattened tensor, with the types of `sum`.

    >>> run(dmlx.cumsum(constant([1, 2, 3])))
    [1, 3, 6]
    """
    return _scan("cum_sum", x, axis, dtype)


@operator
def cumprod(x: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Expression:
    """Running products along `axis`, or over the flattened tensor, with the types of `sum`."""
    return _scan("cum_prod", x, axis, dtype)


@operator
def diff(x: Operand, n: int = 1, axis: int = -1) -> Expression:
    """The differences between neighbours along `axis`, taken `n` times."""
    x = tensor(x)
    axis = axis_index(axis, x.ndim)
    for _ in range(at_least(0, n, "n")):
        if _is_empty(x.shape[axis]):
            break
        count = larger(x.shape[axis] - 1, 0)
        later, earlier = sliced(x, axis, 1, count), sliced(x, axis, 0, count)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x
