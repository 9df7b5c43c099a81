"""Medians, quantiles and partitions, all read from a sort."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._errors import ArgumentError, ShapeError
from .._graph import Expression
from .._graph.sizes import at_most, is_fixed, same, smaller
from .building import (
    Ints,
    Operand,
    Shape,
    axis_indices,
    cast,
    filled,
    graph_of,
    operand_array,
    operator,
    permuted,
    require_choice,
    reshaped,
    tensor,
    tensors,
    widened,
)
from .dtypes import FLOAT64, INT64, index_type, is_float, promote_types, working_type
from .indexing import take_along_axis
from .logic import isnan, where
from .movement import pad_or_crop
from .reductions import sum
from .sorting import argsort, sort

# Hyndman and Fan's alpha and beta, for the methods that interpolate.
_CONTINUOUS = {
    "linear": (1, 1),
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_DISCRETE = ("lower", "higher", "nearest", "inverted_cdf")


def _sorted_rows(x: Expression, axis: Ints | None, keepdims: bool) -> tuple[Expression, Shape]:
    """A sorted row for each element of a reduction's result, and the shape of that result."""
    axes = axis_indices(axis, x.ndim)
    others = [a for a in range(x.ndim) if a not in axes]
    kept = tuple([1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a in others])
    rows = reshaped(
        permuted(x, [*others, *axes]), (math.prod(kept), math.prod([x.shape[a] for a in axes]))
    )
    if same(rows.shape[1], 0):
        dtype = x.dtype if is_float(x.dtype) else FLOAT64
        return filled(x._graph, (rows.shape[0], 1), math.nan, dtype), kept
    if not is_fixed(rows.shape[1]) and is_float(x.dtype):
        rows = pad_or_crop(rows, [(0, 1 - smaller(rows.shape[1], 1))], value=math.nan)
    return sort(rows), kept


def _count(rows: Expression, skips_nan: bool) -> Any:
    size = rows.shape[1]
    if skips_nan:
        return sum(~isnan(rows), 1, index_type(size), keepdims=True)
    return (
        np.full((1, 1), size)
        if is_fixed(size)
        else filled(rows._graph, (1, 1), size, index_type(size))
    )


def _spoiled_by_nan(result: Expression, rows: Expression, skips_nan: bool) -> Expression:
    if skips_nan or not is_float(rows.dtype):
        return result
    return where(isnan(rows[:, -1:]), math.nan, result)


def _median(x: Operand, axis: Ints | None, keepdims: bool, skips_nan: bool) -> Expression:
    rows, shape = _sorted_rows(tensor(x), axis, keepdims)
    count, dtype = _count(rows, skips_nan), rows.dtype if is_float(rows.dtype) else FLOAT64
    low, high = [
        widened(cast(take_along_axis(rows, place // 2), dtype)) for place in (count - 1, count)
    ]
    middle = cast(where(low == high, low, (low + high) / 2), dtype)
    return reshaped(_spoiled_by_nan(middle, rows, skips_nan), shape)


def _place(q: Any, count: Any, method: str) -> Any:
    """Where the quantile `q` lies among `count` sorted values. Either may be an expression."""
    if method == "inverted_cdf":
        return np.ceil(q * count - 1)
    if method in _CONTINUOUS and method != "linear":
        alpha, beta = _CONTINUOUS[method]
        return q * count + (alpha + q * (1 - alpha - beta)) - 1
    place = q * (count - 1)
    if method == "midpoint":
        return (np.floor(place) + np.ceil(place)) / 2
    return {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}.get(method, np.positive)(
        place
    )


def _quantile(
    x: Operand, q: Any, whole: int, axis: Ints | None, method: str, keepdims: bool, skips_nan: bool
) -> Expression:
    require_choice(method, [*_CONTINUOUS, "midpoint", *_DISCRETE], "method")
    rows, shape = _sorted_rows(tensor(x, graph_of(x, q)), axis, keepdims)
    dtype = rows.dtype if is_float(rows.dtype) else FLOAT64
    is_weak = type(q) in (int, float)
    if not isinstance(q, Expression):
        q = operand_array(q)
        if not np.all((q >= 0) & (q <= whole)):
            raise ArgumentError(f"q must be between 0 and {whole}, not {q}")
    if not is_weak:
        dtype = promote_types(dtype, q.dtype if is_float(q.dtype) else FLOAT64)
    count = _count(rows, skips_nan)
    on_device = isinstance(q, Expression) or isinstance(count, Expression)
    precise = working_type(dtype) if on_device else FLOAT64
    count, fractions = count.astype(precise), q.reshape(1, q.size).astype(precise) / whole
    place = np.maximum(np.minimum(_place(fractions, count, method), count - 1), 0)
    result, above = [
        take_along_axis(rows, rounded(place).astype(index_type(rows.shape[1])))
        for rounded in (np.floor, np.ceil)
    ]
    if method not in _DISCRETE:
        low, high = widened(cast(result, dtype)), widened(cast(above, dtype))
        share = tensor(place - np.floor(place), rows._graph, low.dtype)
        gap = high - low
        result = cast(where(share < 0.5, low + gap * share, high - gap * (1 - share)), dtype)
    return reshaped(_spoiled_by_nan(result, rows, skips_nan).T, q.shape + shape)


@operator
def median(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Expression:
    """The middle element, or the mean of the middle two; NaN if there is one.

    >>> run(dmlx.median(constant([7, 1, 4, 2])))
    3.0
    """
    return _median(x, axis, keepdims, skips_nan=False)


@operator
def quantile(
    x: Operand,
    q: Operand,
    axis: Ints | None = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Expression:
    """The values below which the fractions `q` of the elements lie. The axes of `q` come first.

    A `q` known only at run time is limited to the range from 0 to 1.

    >>> run(dmlx.quantile(constant([0.0, 10.0, 20.0]), [0.25, 1]))
    [5.0, 20.0]
    """
    return _quantile(x, q, 1, axis, method, keepdims, skips_nan=False)


@operator
def percentile(
    x: Operand,
    q: Operand,
    axis: Ints | None = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Expression:
    """`quantile`, with `q` from 0 to 100."""
    return _quantile(x, q, 100, axis, method, keepdims, skips_nan=False)


@operator
def nanmedian(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Expression:
    return _median(x, axis, keepdims, skips_nan=True)


@operator
def nanquantile(
    x: Operand,
    q: Operand,
    axis: Ints | None = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Expression:
    return _quantile(x, q, 1, axis, method, keepdims, skips_nan=True)


@operator
def nanpercentile(
    x: Operand,
    q: Operand,
    axis: Ints | None = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Expression:
    return _quantile(x, q, 100, axis, method, keepdims, skips_nan=True)


def _check_ranks(x: Expression, kth: Ints, axis: int | None) -> None:
    size = x.size if axis is None else x.shape[axis_indices(axis, x.ndim)[0]]
    ranks = operand_array(np.asarray(kth)).astype(INT64).ravel().tolist()
    if not all(at_most(-size, rank) and at_most(rank + 1, size) for rank in ranks):
        raise ShapeError(f"kth {kth} is out of range for {size} elements")


@operator
def partition(x: Operand, kth: Ints, axis: int | None = -1) -> Expression:
    """A full sort, which is a partition at every place."""
    _check_ranks(tensor(x), kth, axis)
    return sort(x, axis)


@operator
def argpartition(x: Operand, kth: Ints, axis: int | None = -1) -> Expression:
    _check_ranks(tensor(x), kth, axis)
    return argsort(x, axis)


@operator
def lexsort(keys: Any, axis: int = -1) -> Expression:
    first, *others = tensors(*keys)
    order = argsort(first, axis)
    for key in others:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order
