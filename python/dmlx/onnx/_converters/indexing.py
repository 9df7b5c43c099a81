"""Reading and writing by index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._graph.sizes import same
from ..._ops.building import along, axis_index
from ..._ops.dtypes import is_float
from ..._ops.indexing import positions
from ..._ops.selection import suppress
from ..._ops.updates import scattered_mean
from .._registry import Operand, converts
from .._translate import Call, Value
from .common import at, ints, one_of

_REDUCTIONS = {"none": None, "add": "add", "mul": "multiply", "min": "min", "max": "max"}


@converts("Gather", literal=(1,), folds=True)
def _gather(call: Call, x: Operand, indices: Operand, *, axis: int) -> Operand:
    if isinstance(indices, np.ndarray) and indices.ndim == 0:
        return at(x, axis_index(axis, x.ndim), indices.item())  # a view
    return np.take(x, indices, axis) if isinstance(x, np.ndarray) else ops.take(x, indices, axis)


@converts("GatherElements", literal=(1,))
def _gather_elements(call: Call, x: Operand, indices: Operand, *, axis: int) -> Operand:
    return ops.gather(x, axis, indices)


@converts("GatherND", literal=(1,))
def _gather_nd(call: Call, x: Operand, indices: Operand, *, batch_dims: int = 0) -> Operand:
    return ops.gather_nd(x, indices, batch_dims)


def _scattered(
    scatter: Callable[[Operand, Operand, str | None], Operand],
    x: Operand,
    updates: Operand,
    reduction: str,
) -> Operand:
    one_of("reduction", reduction, [*_REDUCTIONS, "mean"] if is_float(x.dtype) else _REDUCTIONS)
    if reduction != "mean":
        return scatter(x, updates, _REDUCTIONS[reduction])
    return scattered_mean(
        lambda to, more: scatter(to, more, "add"), x, updates, ops.ones_like(x, np.int32)
    )


@converts("Scatter", "ScatterElements", literal=(1,))
def _scatter_elements(
    call: Call,
    x: Operand,
    indices: Operand,
    updates: Operand,
    *,
    axis: int,
    reduction: str = "none",
) -> Operand:
    def scatter(x: Operand, updates: Operand, reduce: str | None) -> Operand:
        return ops.scatter(x, axis, indices, updates, reduce=reduce)

    return _scattered(scatter, x, updates, reduction)


@converts("ScatterND", literal=(1,))
def _scatter_nd(
    call: Call, x: Operand, indices: Operand, updates: Operand, *, reduction: str = "none"
) -> Operand:
    def scatter(x: Operand, updates: Operand, reduce: str | None) -> Operand:
        if indices.shape[-1]:
            return ops.scatter_nd(x, indices, updates, reduce=reduce)
        first = np.zeros((*indices.shape[:-1], 1), np.int32)  # no coordinates mean all of x
        return ops.scatter_nd(x[None], first, updates, reduce=reduce)[0]

    return _scattered(scatter, x, updates, reduction)


@converts("TensorScatter")
def _tensor_scatter(
    call: Call, cache: Operand, update: Operand, starts: Operand = None, *, axis: int, mode: str
) -> Operand:
    one_of("mode", mode, ("linear", "circular"))
    axis = axis_index(axis, cache.ndim)
    places = along(positions(cache, update.shape[axis]), axis, cache.ndim)
    if starts is not None:
        places = places + along(starts, 0, cache.ndim)
    if mode == "circular":
        places = places % cache.shape[axis]
    if same(places.size, update.shape[axis]):  # whole slices, which can be updated in place
        return ops.index_copy(cache, axis, places.ravel(), update)
    return ops.scatter(cache, axis, ops.broadcast_to(places, update.shape), update)


@converts("OneHot", known=(1,))
def _one_hot(call: Call, indices: Operand, depth: Any, values: Operand, *, axis: int) -> Operand:
    count, axis = ints(depth)[0], axis_index(axis, indices.ndim + 1)
    indices = ops.expand_dims(indices.astype(np.int64), axis)
    classes = along(positions(indices, count), axis, indices.ndim)
    return ops.where((indices == classes) | (indices == classes - count), values[1], values[0])


@converts("Compress", literal=(1,))
def _compress(call: Call, x: Operand, condition: Operand, *, axis: int | None = None) -> Operand:
    if isinstance(condition, np.ndarray):
        return ops.take(x, np.flatnonzero(condition), axis)
    return ops.compress(condition, x, axis)


@converts("NonZero", raw=True)
def _non_zero(call: Call, x: Value) -> Operand:
    if (array := call.constant(x)) is None:
        return ops.argwhere(call.translator.expression(x)).T
    call.reserve_table(array.size * array.ndim)
    return np.argwhere(array).T.astype(np.int64)


@converts("Unique")
def _unique(call: Call, x: Operand, *, sorted: int, axis: int | None = None) -> tuple[Operand, ...]:
    values, firsts, inverse, counts = ops.unique(x, True, True, True, axis)
    inverse = inverse.ravel()
    if sorted:
        return values, firsts, inverse, counts
    order = ops.argsort(firsts)
    values = ops.take(values, order, axis or 0)
    return values, firsts[order], ops.argsort(order)[inverse], counts[order]


@converts("NonMaxSuppression")
def _non_max_suppression(
    call: Call,
    boxes: Operand,
    scores: Operand,
    most: Operand = None,
    overlap: Operand = None,
    threshold: Operand = None,
    *,
    center_point_box: int,
) -> Operand:
    one_of("center_point_box", center_point_box, (0, 1))
    if center_point_box:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = ops.concatenate([centres - halves, centres + halves], -1)
    given = zip((most, overlap, threshold), (0, 0, np.nan), strict=True)
    return suppress(boxes, scores, *[default if x is None else x for x, default in given])


@converts("ReverseSequence")
def _reverse_sequence(
    call: Call, x: Operand, lengths: Operand, *, batch_axis: int, time_axis: int
) -> Operand:
    steps = along(positions(x, x.shape[time_axis]), time_axis, x.ndim)
    lengths = along(lengths, batch_axis, x.ndim)
    return ops.take_along_axis(x, ops.where(steps < lengths, lengths - 1 - steps, steps), time_axis)
