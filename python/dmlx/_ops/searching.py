"""Binary search, and what is built on it: membership, interpolation and histograms."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from .._expression import Expression
from . import reductions
from .assembly import linspace
from .building import (
    Operand,
    at_least,
    cast,
    filled,
    graph_of,
    is_sequence,
    operator,
    promote,
    require_choice,
    require_shape,
    require_table,
    tensor,
    tensors,
)
from .dtypes import BOOL, FLOAT64, INT64, index_type, is_float
from .indexing import take
from .logic import isnan, where
from .movement import concatenate
from .sorting import argsort, sort
from .updates import index_add
from .views import flip, ravel


def _vector(x: Expression, name: str) -> Expression:
    if x.ndim != 1:
        raise ShapeError(f"{name} must be a vector, but has shape {x.shape}")
    return x


def _precedes(a: Expression, b: Expression) -> Expression:
    """The order of `sort`, in which NaN comes last."""
    return (a < b) | (isnan(b) & ~isnan(a)) if is_float(a.dtype) else a < b


def _search(table: Expression, values: Expression, side: str) -> Expression:
    """Settles one bit of each answer at a time, from the highest."""
    size, steps = table.size, [1]
    while 2 * steps[-1] <= size:
        steps.append(2 * steps[-1])
    found = filled(table._graph, values.shape, 0, index_type(2 * size))
    for step in reversed(steps if size else []):
        further = found + step
        entry = take(table, further - 1)
        passed = _precedes(entry, values) if side == "left" else ~_precedes(values, entry)
        found = where(passed & (further <= size), further, found)
    return found


@operator
def searchsorted(
    a: Operand, v: Operand, side: str = "left", sorter: Operand | None = None
) -> Expression:
    """The int64 places in the ascending vector `a` at which each of `v` would keep it sorted.

    >>> run(dmlx.searchsorted(constant([1, 3, 3, 7]), [3, 8], side="right"))
    [3, 4]
    """
    require_choice(side, ("left", "right"), "side")
    table, values = promote(a, v)
    _vector(table, "a")
    return cast(_search(table if sorter is None else take(table, sorter), values, side), INT64)


@operator
def digitize(x: Operand, bins: Operand, right: bool = False) -> Expression:
    values, edges = promote(x, bins)
    side = "left" if right else "right"
    if _vector(edges, "bins").size == 0:
        return searchsorted(edges, values)
    falls = edges[-1] < edges[0]
    places = searchsorted(where(falls, flip(edges), edges), values, side)
    return where(falls, edges.size - places, places)


@operator
def isin(
    element: Operand, test_elements: Operand, assume_unique: bool = False, invert: bool = False
) -> Expression:
    values, members = promote(*tensors(element, test_elements))
    if members.size == 0:
        return filled(values._graph, values.shape, invert, BOOL)
    table = sort(members, None)
    nearest = take(table, _search(table, values, "left"))
    return nearest != values if invert else nearest == values


@operator
def interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: Operand | None = None,
    right: Operand | None = None,
    period: float | None = None,
) -> Expression:
    """The float64 values at `x` of the line through the points (`xp`, `fp`), with `xp` ascending.

    >>> run(dmlx.interp(constant([0.5, 9.0]), [0, 1, 2], [0, 10, 0]))
    [5.0, 0.0]
    """
    x, xs, ys = promote(x, xp, fp, dtype=FLOAT64)
    require_shape(ys, _vector(xs, "xp").shape, "fp")
    if xs.size == 0:
        raise ShapeError("xp is empty")
    if period is not None:
        if period == 0:
            raise ArgumentError("period cannot be 0")
        period, left, right = abs(period), None, None
        x, order = x % period, argsort(xs % period)
        xs, ys = take(xs % period, order), take(ys, order)
        xs = concatenate([xs[-1:] - period, xs, xs[:1] + period])
        ys = concatenate([ys[-1:], ys, ys[:1]])
    after = _search(xs, x, "right")
    x0, x1, y0, y1 = [take(v, place) for v in (xs, ys) for place in (after - 1, after)]
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    # An infinite end makes NaN from one side only.
    y = where(isnan(y), slope * (x - x1) + y1, y)
    y = where((x == x0) | (isnan(y) & (y0 == y1)), y0, y)
    y = where(x < xs[0], ys[0] if left is None else left, y)
    y = where(x > xs[-1], ys[-1] if right is None else right, y)
    return where(isnan(x), x, y)


def _tally(bins: Expression, inside: Expression, count: int, weights: Any) -> Expression:
    """For each of `count` bins, the number or the weight of the elements that are `inside`."""
    if weights is None:
        ones = filled(bins._graph, bins.shape, 1, index_type(bins.size))
        return cast(_tally(bins, inside, count, ones), INT64)
    empty = filled(bins._graph, (count + 1,), 0, weights.dtype)
    return index_add(empty, 0, where(inside, bins, count), weights)[:count]


@operator
def bincount(x: Operand, weights: Operand | None = None, minlength: int = 0) -> Expression:
    """How often each integer from 0 occurs in the vector `x`, or the float64 sum of its `weights`.

    The length is `minlength` or the largest element plus 1. Negative elements are left out.

    >>> run(dmlx.bincount(constant([0, 2, 2]), minlength=4))
    [1, 0, 2, 0]
    """
    x = _vector(tensor(x, graph_of(x, weights)), "x")
    if is_float(x.dtype):
        raise DTypeError(f"needs booleans or integers, not {x.dtype}")
    if weights is not None:
        weights = require_shape(tensor(weights, x._graph, FLOAT64), x.shape, "weights")
    x, length = cast(x, INT64), at_least(0, minlength, "minlength")
    return _tally(x, x >= 0, length, weights)


def _edges(x: Expression, bins: Any, limits: Any) -> Expression:
    if isinstance(bins, str):
        raise UnsupportedError(f"cannot choose the bins by {bins!r}; give their number or edges")
    if is_sequence(bins) or (isinstance(bins, Expression) and bins.ndim):
        if not isinstance(bins, Expression) and np.any(np.diff(bins) < 0):
            raise ArgumentError("the edges of the bins must ascend")
        return _vector(tensor(bins, x._graph), "bins")
    count, dtype = at_least(1, bins, "bins"), x.dtype if is_float(x.dtype) else FLOAT64
    require_table(count)
    if limits is None:
        limits = (reductions.min(x), reductions.max(x)) if x.size else (0, 1)
    if not any(isinstance(limit, Expression) for limit in limits):
        try:
            return tensor(np.histogram_bin_edges(np.empty(0, dtype), count, limits), x._graph)
        except ValueError as error:
            raise ArgumentError(str(error)) from None
    low, high = promote(*limits, dtype=dtype)
    margin = cast(low == high, dtype) / 2
    return tensor(linspace(low - margin, high + margin, count + 1))


def _bins_of(x: Expression, edges: Expression) -> tuple[Expression, Expression]:
    """The bin of each element, and whether it has one. The last bin includes its upper edge."""
    values, edges = promote(x, edges)
    return _search(edges[1:-1], values, "right"), (values >= edges[0]) & (values <= edges[-1])


@operator
def histogram(
    a: Operand,
    bins: Operand = 10,
    range: tuple[Operand, Operand] | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Expression, Expression]:
    """The int64 count, weight or density in each bin, and the edges of the bins.

    `bins` is their edges, or a number of equal ones over `range`, by default that of the elements.

    >>> [run(part) for part in dmlx.histogram(constant([0.0, 1.0, 4.0]), 2)]
    [[2, 1], [0.0, 2.0, 4.0]]
    """
    x = tensor(a, graph_of(a, bins, weights))
    if weights is not None:
        weights = ravel(require_shape(tensor(weights, x._graph), x.shape, "weights"))
    edges = _edges(x, bins, range)
    counts = _tally(*_bins_of(ravel(x), edges), edges.size - 1, weights)
    if density:
        return counts / cast(reductions.diff(edges), FLOAT64) / reductions.sum(counts), edges
    return counts, edges


@operator
def histogram2d(
    x: Operand,
    y: Operand,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Expression, Expression, Expression]:
    x, y = promote(x, y)
    require_shape(y, _vector(x, "x").shape, "y")
    pair = bins if is_sequence(bins) and len(bins) == 2 else (bins, bins)
    across, down = map(_edges, (x, y), pair, (None, None) if range is None else range)
    (row, has_row), (column, has_column) = _bins_of(x, across), _bins_of(y, down)
    rows, columns = across.size - 1, down.size - 1
    if weights is not None:
        weights = require_shape(tensor(weights, x._graph, FLOAT64), x.shape, "weights")
    counts = _tally(row * columns + column, has_row & has_column, rows * columns, weights)
    counts = cast(counts, FLOAT64).reshape(rows, columns)
    if density:
        counts = counts / reductions.diff(across)[:, None] / reductions.diff(down) / counts.sum()
    return counts, across, down
