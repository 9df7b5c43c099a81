"""Reading and writing by index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._ops.building import along, axis_index, widened
from ..._ops.dtypes import is_float
from ..._ops.indexing import positions
from .._registry import Operand, converts
from .._translate import Call
from .common import at, one_of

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
    wide, updates = widened(x), widened(updates)
    counts = scatter(ops.ones_like(wide), ops.ones_like(updates), "add")
    return (scatter(wide, updates, "add") / counts).astype(x.dtype)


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
    if places.size == update.shape[axis]:  # whole slices, which can be updated in place
        return ops.index_copy(cache, axis, places.reshape(-1), update)
    return ops.scatter(cache, axis, ops.broadcast_to(places, update.shape), update)


@converts("OneHot", known=(1,))
def _one_hot(call: Call, indices: Operand, depth: Any, values: Operand, *, axis: int) -> Operand:
    count, axis = int(depth.item()), axis_index(axis, indices.ndim + 1)
    indices = ops.expand_dims(indices.astype(np.int64), axis)
    classes = along(positions(indices, count), axis, indices.ndim)
    return ops.where((indices == classes) | (indices == classes - count), values[1], values[0])


@converts("Compress", known=(1,))
def _compress(call: Call, x: Operand, condition: Any, *, axis: int | None = None) -> Operand:
    return ops.take(x, np.flatnonzero(condition), axis)


@converts("NonZero", known=(0,))
def _non_zero(call: Call, x: Any) -> Operand:
    call.reserve_table(x.size * x.ndim)
    return np.argwhere(x).T.astype(np.int64)


@converts("ReverseSequence")
def _reverse_sequence(
    call: Call, x: Operand, lengths: Operand, *, batch_axis: int, time_axis: int
) -> Operand:
    steps = along(positions(x, x.shape[time_axis]), time_axis, x.ndim)
    lengths = along(lengths, batch_axis, x.ndim)
    return ops.take_along_axis(x, ops.where(steps < lengths, lengths - 1 - steps, steps), time_axis)
