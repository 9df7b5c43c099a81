"""Reductions, scans and sorting. To PyTorch a scalar has an axis 0, and no axes means all."""

from __future__ import annotations

from functools import partial
from typing import Any

from ... import _ops as ops
from ..._ops.assembly import atleast_1d
from ..._ops.attention import softmax_or_zeros
from ..._ops.building import along, broadcasted, or_filled, replaced, reshaped, tensor
from ..._ops.indexing import positions
from ..._ops.series import accumulate
from ..registry import Call, Converter, converter, table
from .elementwise import wide


def _axes(x: Any, dims: Any) -> Any:
    return None if not x.ndim or dims == [] else dims


def _reducing(function: Converter) -> Converter:
    def convert(call: Call, x: Any, dims: Any = None, keepdim: bool = False) -> Any:
        return function(x.astype(call.dtype), _axes(x, dims), keepdims=keepdim)

    return convert


def _along(function: Converter) -> Converter:
    def convert(call: Call, x: Any, dim: int, half_to_float: bool = False) -> Any:
        return reshaped(function(atleast_1d(x.astype(call.dtype)), dim), x.shape)

    return convert


def _locating(function: Converter) -> Converter:
    return lambda x, dim, keepdim: function(x, _axes(x, dim), keepdims=keepdim)


def _extreme(value: Converter, place: Converter) -> Converter:
    return lambda *given: (_locating(value)(*given), lambda: _locating(place)(*given))


def _truth(function: Converter) -> Converter:
    return lambda x, dims=None, keepdim=False: function(
        x, dims if x.ndim else None, keepdims=keepdim
    )


def _variance(x: Any, dims: Any, *, correction: Any, keepdim: bool = False) -> Any:
    ddof = 1 if correction is None else correction
    return ops.var(x, _axes(x, dims), ddof=ddof, keepdims=keepdim)


def _variance_and_mean(x: Any, dims: Any, *, correction: Any, keepdim: bool) -> Any:
    variance = _variance(x, dims, correction=correction, keepdim=keepdim)
    return variance, ops.mean(x, _axes(x, dims), keepdims=keepdim)


def _sort(x: Any, dim: int, descending: bool, stable: Any = None) -> Any:
    def by(function: Converter) -> Any:
        return lambda: reshaped(function(atleast_1d(x), dim, descending=descending), x.shape)

    return by(ops.sort), by(ops.argsort)


def _topk(x: Any, k: int, dim: int, largest: bool, is_sorted: bool) -> Any:
    return ops.topk(x, k, dim, largest) if x.ndim else (x, 0)


def _ranked(x: Any, dim: int, keepdim: bool, rank: Any) -> Any:
    """The element at `rank` in sorted order, and its index."""
    shape = replaced(x.shape, dim % x.ndim, 1)
    ranks = broadcasted(tensor(rank, x._graph), shape)
    index = ops.take_along_axis(ops.argsort(x, dim), ranks, dim)
    pair = ops.take_along_axis(x, index, dim), index
    return pair if keepdim else tuple([ops.squeeze(part, dim) for part in pair])


def _kth(x: Any, k: int, dim: int, keepdim: bool) -> Any:
    return _ranked(atleast_1d(x), dim, keepdim and x.ndim > 0, k - 1)


def _median(skips_nan: bool, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of two middle elements. NaN sorts last."""
    if dim is None:
        return _median(skips_nan, ops.ravel(x), 0)[0]
    rows = atleast_1d(x)
    numbers = ops.sum(~ops.isnan(rows), dim, keepdims=True)
    rank = ops.maximum(numbers - 1, 0) // 2
    if not skips_nan:
        rank = ops.where(numbers < rows.shape[dim], numbers, rank)
    return _ranked(rows, dim, keepdim and x.ndim > 0, rank)


def _running(combine: Converter, x: Any, dim: int) -> Any:
    """The extreme so far, and the last place that had it."""
    rows = atleast_1d(x)
    best = accumulate(rows, combine, dim)
    places = along(positions(rows, rows.shape[dim]), dim % rows.ndim, rows.ndim)
    last = accumulate(ops.where((rows == best) | ops.isnan(rows), places, 0), ops.maximum, dim)
    return reshaped(best, x.shape), reshaped(last, x.shape)


def _unique(x: Any, is_sorted: bool, return_inverse: bool, return_counts: bool) -> Any:
    values, inverse, counts = ops.unique(x, False, True, True, equal_nan=False)
    inverse = reshaped(inverse, x.shape) if return_inverse or return_counts else counts[:0]
    return values, inverse, counts if return_counts else counts[:0]


def _runs(x: Any, return_inverse: bool, return_counts: bool, dim: int | None) -> Any:
    """`unique_consecutive`."""
    rows = ops.ravel(x) if dim is None or not x.ndim else ops.moveaxis(x, dim, 0)
    differs = ops.any(rows != ops.roll(rows, 1, 0), tuple(range(1, rows.ndim)))
    is_first = differs | (positions(rows, rows.shape[0]) == 0)
    starts = ops.flatnonzero(is_first)
    inverse = ops.cumsum(is_first) - 1
    ends = ops.searchsorted(inverse, positions(starts, starts.size), "right")
    return (
        ops.take(x, starts, dim if x.ndim else None),
        (reshaped(inverse, x.shape) if dim is None else inverse) if return_inverse else starts[:0],
        ends - starts if return_counts else starts[:0],
    )


def _histogram(x: Any, bins: int, low: Any, high: Any) -> Any:
    """Equal limits stand for those of the data."""
    x = ops.ravel(x)
    if low == high:
        low, high = [find(or_filled(x, 0, 0)) for find in (ops.min, ops.max)]
        low, high = low - (low == high), high + (low == high)
    places = ops.minimum(((x - low) * bins / (high - low)).astype("int32"), bins - 1)
    inside = (x >= low) & (x <= high)
    counts = ops.zeros_like(places, shape=(bins,))
    return ops.index_add(counts, 0, ops.where(inside, places, 0), inside)


@converter("linalg_vector_norm")
def _norm(call: Call, x: Any, order: Any, dims: Any, keepdim: bool) -> Any:
    return ops.vector_norm(
        x.astype(wide(call.dtype)), axis=_axes(x, dims), keepdims=keepdim, ord=order
    )


table(
    {
        "sum": ops.sum,
        "prod": ops.prod,
        "mean": ops.mean,
        "amax max.default": ops.max,
        "amin min.default": ops.min,
        "logsumexp": ops.logsumexp,
    },
    _reducing,
)
table(
    {
        "cumsum": ops.cumsum,
        "cumprod": ops.cumprod,
        "_softmax": ops.softmax,
        "_log_softmax": ops.log_softmax,
        "_safe_softmax": softmax_or_zeros,
        "logcumsumexp": lambda x, dim: accumulate(x, ops.logaddexp, dim),
    },
    _along,
)
table(
    {
        "any": _truth(ops.any),
        "all": _truth(ops.all),
        "argmax": _locating(ops.argmax),
        "argmin": _locating(ops.argmin),
        "max.dim": _extreme(ops.max, ops.argmax),
        "min.dim": _extreme(ops.min, ops.argmin),
        "var.correction": _variance,
        "var_mean.correction": _variance_and_mean,
        "sort.default sort.stable": _sort,
        "topk": _topk,
        "kthvalue": _kth,
        "median": partial(_median, False),
        "nanmedian": partial(_median, True),
        "cummax": partial(_running, ops.maximum),
        "cummin": partial(_running, ops.minimum),
        "_unique2": _unique,
        "unique_consecutive": _runs,
        "histc": _histogram,
        "bincount": ops.bincount,
    }
)
