"""Reductions, scans, softmax and sorting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._ops.arithmetic import truncated_quotient
from ..._ops.building import along, axis_index, axis_indices, or_filled, widened
from ..._ops.dtypes import is_float
from ..._ops.indexing import positions
from ..._ops.movement import pad_or_crop
from .._registry import Operand, converts
from .._translate import Call
from .common import ints
from .shapes import flatten

_Axes = tuple[int, ...]


def _inexact(x: Operand) -> Operand:
    return widened(x) if is_float(x.dtype) else x.astype(np.float64)


def _sum(x: Operand, axes: _Axes) -> Operand:
    return np.sum(x, axes, x.dtype, keepdims=True)


def _sum_of(term: Callable[[Operand], Operand], x: Operand, axes: _Axes) -> Operand:
    return _sum(term(widened(x) if is_float(x.dtype) else x), axes)


def _mean(x: Operand, axes: _Axes) -> Operand:
    """That of integers is exact, and rounded towards 0."""
    if is_float(x.dtype):
        return ops.mean(x, axes, keepdims=True)
    total, count = ops.sum(x, axes, keepdims=True), math.prod([x.shape[axis] for axis in axes])
    return truncated_quotient(total, count)


def _extreme(x: Operand, axes: _Axes, *, largest: bool) -> Operand:
    limits: tuple[Any, Any] = (-math.inf, math.inf)
    if not is_float(x.dtype):
        limits = (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    find, identity = (np.max, limits[0]) if largest else (np.min, limits[1])
    if isinstance(x, np.ndarray):
        return find(x, axes, keepdims=True, initial=identity)
    return find(or_filled(x, axes, identity), axes, keepdims=True)


# Each keeps the reduced axes, and may return a wider type.
_REDUCTIONS: dict[str, Callable[[Operand, _Axes], Operand]] = {
    "ReduceSum": _sum,
    "ReduceProd": lambda x, axes: np.prod(x, axes, x.dtype, keepdims=True),
    "ReduceMax": lambda x, axes: _extreme(x, axes, largest=True),
    "ReduceMin": lambda x, axes: _extreme(x, axes, largest=False),
    "ReduceMean": _mean,
    "ReduceL1": lambda x, axes: _sum_of(ops.absolute, x, axes),
    "ReduceSumSquare": lambda x, axes: _sum_of(ops.square, x, axes),
    "ReduceL2": lambda x, axes: ops.sqrt(_sum(ops.square(_inexact(x)), axes)),
    "ReduceLogSum": lambda x, axes: ops.log(_sum(_inexact(x), axes)),
    "ReduceLogSumExp": lambda x, axes: ops.logsumexp(_inexact(x), axes, keepdims=True),
}


@converts("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", known=(1,), folds=True)
@converts(*_REDUCTIONS, known=(1,))
def _reduce(
    call: Call, x: Operand, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Operand:
    if axes is None or np.size(axes) == 0:
        axes = () if noop_with_empty_axes else None
    axes = axis_indices(axes, x.ndim)
    result = _REDUCTIONS[call.node.op](x, axes).astype(x.dtype)
    return result if keepdims else np.squeeze(result, axes)


@converts("ArgMax", "ArgMin")
def _arg_extreme(
    call: Call, x: Operand, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Operand:
    find = ops.argmax if call.node.op == "ArgMax" else ops.argmin
    if select_last_index:
        return x.shape[axis] - 1 - find(ops.flip(x, axis), axis, keepdims=bool(keepdims))
    return find(x, axis, keepdims=bool(keepdims))


@converts("CumSum", "CumProd", known=(1,))
def _cumulate(call: Call, x: Operand, axis: Any, *, exclusive: int, reverse: int) -> Operand:
    scan, identity = (ops.cumsum, 0) if call.node.op == "CumSum" else (ops.cumprod, 1)
    axis = axis_index(axis.item(), x.ndim)
    if reverse:
        x = ops.flip(x, axis)
    if exclusive:
        x = pad_or_crop(x, [(1, -1)] + [(0, 0)] * (x.ndim - axis - 1), value=identity)
    result = scan(x, axis, x.dtype)
    return ops.flip(result, axis) if reverse else result


def _hardmax(x: Operand, axis: int) -> Operand:
    places = along(positions(x, x.shape[axis]), axis, x.ndim)
    return (ops.argmax(or_filled(x, axis, 0), axis, keepdims=True) == places).astype(x.dtype)


_ALONG_AXIS: dict[str, Callable[[Operand, int], Operand]] = {
    "Softmax": ops.softmax,
    "LogSoftmax": ops.log_softmax,
    "Hardmax": _hardmax,
}


@converts(*_ALONG_AXIS)
def _softmax(call: Call, x: Operand, *, axis: int) -> Operand:
    function, axis = _ALONG_AXIS[call.node.op], axis_index(axis, x.ndim)
    if call.node.opset >= 13 or axis == x.ndim - 1:
        return function(x, axis)
    # Older opsets work on all the axes from `axis` on, as one.
    return function(flatten(call, x, axis=axis), 1).reshape(x.shape)


@converts("TopK", known=(1,))
def _top_k(
    call: Call, x: Operand, k: Any, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Operand, ...]:
    return tuple(ops.topk(x, ints(k)[0], axis, largest=bool(largest)))
