"""Writing by index. Each operator returns an updated copy; indices behave as in indexing.py.

`reduce` merges an update with the old value: "add", "multiply", "min" or "max". Without it, any one
of the updates for a repeated index wins.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import at_most, is_negative
from .arithmetic import clip, maximum
from .building import (
    AxisError,
    Operand,
    apply,
    axis_index,
    broadcasted,
    cast,
    extent,
    graph_of,
    operator,
    replaced,
    require_choice,
    require_shape,
    reshaped,
    tensor,
    widened,
)
from .dtypes import BOOL, INT32, is_float
from .indexing import (
    checked_indices,
    coordinates,
    element_indices,
    merged_indices,
    positions,
    shape_within,
)
from .logic import where
from .movement import ones_like

COMBINE = {None: None, "add": "add", "multiply": "multiply", "min": "minimum", "max": "maximum"}


def scattered(
    x: Expression, axis: int, index: Expression, updates: Expression, reduce: str | None
) -> Expression:
    require_choice(reduce, COMBINE, "reduce")
    if reduce is not None and x.dtype == BOOL:
        return cast(scattered(cast(x, INT32), axis, index, cast(updates, INT32), reduce), BOOL)
    updates = reshaped(updates, replaced(x.shape, axis, index.size))
    merging = {} if reduce is None else {"combine": COMBINE[reduce]}
    return apply("scatter", x, reshaped(index, (index.size,)), updates, axes=(axis,), **merging)


def scattered_mean(
    add: Callable[[Expression, Expression], Expression],
    x: Expression,
    updates: Expression,
    counted: Expression,
) -> Expression:
    """The mean of the updates that `add` sends to each place, and of `x` where `counted` is 1.

    `x` must be 0 wherever an update arrives and it is not counted.
    """
    counts = maximum(add(counted, ones_like(updates, counted.dtype)), 1)
    if not is_float(x.dtype):
        return add(x, updates) // cast(counts, x.dtype)
    totals = add(widened(x), widened(updates))
    return cast(totals / cast(counts, totals.dtype), x.dtype)


def _with_updates(x: Operand, indices: object, updates: Operand) -> tuple[Expression, Expression]:
    x = tensor(x, graph_of(x, indices, updates))
    return x, tensor(updates, x._graph, x.dtype)


def _slices_updated(
    x: Operand, dim: int, index: Operand, source: Operand, reduce: str | None
) -> Expression:
    x, source = _with_updates(x, index, source)
    axis = axis_index(dim, x.ndim)
    places = checked_indices(x, index, x.shape[axis])
    if places.ndim > 1:
        raise ShapeError(f"index must be a vector, but has shape {places.shape}")
    require_shape(source, replaced(x.shape, axis, places.size), "source")
    return scattered(x, axis, places, source, reduce)


@operator
def index_copy(x: Operand, dim: int, index: Operand, source: Operand) -> Expression:
    """`x` with the slices at `index` along `dim` replaced by those of `source`.

    If `x` is an input that nothing else reads, one Tensor may be bound to both it and the result,
    and is then updated in place. That suits a key-value cache.

    >>> run(dmlx.index_copy(constant([[1, 2], [3, 4]]), 0, [1], [[0, 0]]))
    [[1, 2], [0, 0]]
    """
    return _slices_updated(x, dim, index, source, None)


@operator
def index_add(x: Operand, dim: int, index: Operand, source: Operand) -> Expression:
    """`x` with the slices of `source` added to those at `index` along `dim`."""
    return _slices_updated(x, dim, index, source, "add")


@operator
def update_slice(x: Operand, update: Operand, start: Operand, axis: int = 0) -> Expression:
    """`index_copy` of consecutive slices from `start`.

    A `start` known only at run time is moved as far as it takes for the update to fit.

    >>> run(dmlx.update_slice(constant([0, 0, 0, 0]), [1, 2], constant(1)))
    [0, 1, 2, 0]
    """
    x, update = _with_updates(x, start, update)
    axis = axis_index(axis, x.ndim)
    size, count = x.shape[axis], update.shape[axis] if update.ndim == x.ndim else 1
    if not at_most(count, size):
        raise ShapeError(f"an update of shape {update.shape} does not fit in {x.shape}")
    if isinstance(start, Expression):
        first = checked_indices(x, start.reshape(()), size)
        start = clip(where(first < 0, first + size, first), 0, size - count)
    else:
        given = extent(start, "start")
        start = given + size * is_negative(given)
        if not (at_most(0, start) and at_most(start, size - count)):
            raise AxisError(f"{count} slices from {given} do not fit in an axis of size {size}")
    return _slices_updated(x, axis, positions(x, count) + start, update, None)


@operator
def scatter(
    x: Operand, dim: int, index: Operand, src: Operand, *, reduce: str | None = None
) -> Expression:
    """`torch.scatter`, the inverse of `gather`. `src` may be a number.

    >>> run(dmlx.scatter(constant([0, 0, 0]), 0, [2, 0, 2], [1, 2, 3], reduce="add"))
    [2, 0, 4]
    """
    x, src = _with_updates(x, index, src)
    axis = axis_index(dim, x.ndim)
    shape = shape_within(x, index, axis)
    if src.ndim == len(shape):
        src = src[tuple([slice(size) for size in shape])]
    places = element_indices(x, index, axis, shape)
    flat = scattered(reshaped(x, (x.size,)), 0, places, broadcasted(src, shape), reduce)
    return reshaped(flat, x.shape)


@operator
def scatter_add(x: Operand, dim: int, index: Operand, src: Operand) -> Expression:
    """`scatter` with `reduce="add"`."""
    return scatter(x, dim, index, src, reduce="add")


@operator
def scatter_nd(
    x: Operand, indices: Operand, updates: Operand, *, reduce: str | None = None
) -> Expression:
    """The inverse of `gather_nd`: updates the slices at the coordinates in `indices`."""
    x, updates = _with_updates(x, indices, updates)
    columns = coordinates(x, indices, 0)
    indexed, rest = x.shape[: len(columns)], x.shape[len(columns) :]
    places = merged_indices(x, columns, indexed)
    slices = reshaped(x, (math.prod(indexed), *rest))
    result = scattered(slices, 0, places, broadcasted(updates, places.shape + rest), reduce)
    return reshaped(result, x.shape)
