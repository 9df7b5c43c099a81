"""Binary search, and what is built on it: membership, interpolation and histograms."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._core import MAX_TENSOR_BYTES
from .._errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from .._graph import Expression
from .._graph.sizes import at_most, is_fixed, larger, smaller
from . import reductions
from .assembly import linspace
from .building import (
    Operand,
    at_least,
    cast,
    extent_from,
    filled,
    graph_of,
    is_sequence,
    operator,
    promote,
    read_sizes,
    require_choice,
    require_shape,
    require_table,
    tensor,
    tensors,
)
from .control import scan
from .dtypes import FLOAT64, INT64, index_type, is_float
from .indexing import positions, take
from .logic import isnan, where
from .movement import concatenate, pad_or_crop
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
    size = table.size
    dtype = index_type(2 * size)

    def refine(found: Expression, step: Any) -> Expression:
        further = found + step
        entry = take(table, further - 1)
        passed = _precedes(entry, values) if side == "left" else ~_precedes(values, entry)
        return where(passed & (further <= size), further, found)

    found = filled(table._graph, values.shape, 0, dtype)
    if is_fixed(size):
        return functools.reduce(refine, [1 << bit for bit in range(size.bit_length())][::-1], found)
    bits = sum(
        smaller(size // 2**bit, 1)
        for bit in range(8 * dtype.itemsize - 2)
        if 2**bit <= MAX_TENSOR_BYTES
    )
    steps = 1 << cast(positions(table, bits), dtype)
    return tensor(scan(lambda *state: (refine(*state), None), found, steps, reverse=True)[0])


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
    _vector(edges, "bins")
    falls = reductions.any(edges[-1:] < edges[:1])
    places = searchsorted(where(falls, flip(edges), edges), values, side)
    return where(falls, edges.size - places, places)


@operator
def isin(
    element: Operand, test_elements: Operand, assume_unique: bool = False, invert: bool = False
) -> Expression:
    values, members = promote(*tensors(element, test_elements))
    table = sort(members, None)
    if is_fixed(table.size) and table.size:
        is_member = take(table, _search(table, values, "left")) == values
    else:
        is_member = _search(table, values, "left") != _search(table, values, "right")
        is_member = is_member & ~isnan(values)
    return ~is_member if invert else is_member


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
    if not at_most(1, xs.size):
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
    slope = (y1 - y0) / where(x1 == x0, 1, x1 - x0)  # 0 / 0 past an end would reach a gradient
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

    >>> run(dmlx.bincount(constant([0, 2, 2])))
    [1, 0, 2]
    """
    x = _vector(tensor(x, graph_of(x, weights)), "x")
    if is_float(x.dtype):
        raise DTypeError(f"needs booleans or integers, not {x.dtype}")
    if weights is not None:
        weights = require_shape(tensor(weights, x._graph, FLOAT64), x.shape, "weights")
    x, length = cast(x, INT64), extent_from(0, minlength, "minlength")
    [needed] = read_sizes(reductions.max(pad_or_crop(x + 1, [(0, 1)])), "length", low=0)
    return _tally(x, x >= 0, larger(length, needed), weights)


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
        # No elements count as a single 0.5, which gives NumPy's range of 0 to 1.
        some = pad_or_crop(cast(ravel(x), dtype), [(0, 1 - smaller(x.size, 1))], value=0.5)
        limits = (reductions.min(some), reductions.max(some))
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
