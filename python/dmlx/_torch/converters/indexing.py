"""Reading and writing by index."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._graph.sizes import same
from ..._ops.assembly import atleast_1d
from ..._ops.building import along, reshaped, tensor
from ..._ops.dtypes import BOOL, INT32, UINT8
from ..._ops.indexing import positions, span_of
from ..._ops.updates import scattered_mean
from ..registry import table

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "max", "amin": "min"}


def _key(indices: list[Any]) -> tuple[Any, ...]:
    masked = [i.astype(BOOL) if i is not None and i.dtype == UINT8 else i for i in indices]
    return tuple([slice(None) if index is None else index for index in masked])


def _index_put(x: Any, indices: list[Any], values: Any, accumulate: bool) -> Any:
    key = _key(indices)
    *others, last = key
    is_one_axis = all(isinstance(item, slice) for item in others) and not isinstance(last, slice)
    if is_one_axis and last.dtype != BOOL and last.ndim == 1:  # which moves whole slices
        update = ops.index_add if accumulate else ops.index_copy
        return update(x, len(others), last, ops.broadcast_to(values, x[key].shape))
    return ops.index_put(x, key if others else last, values, reduce="add" if accumulate else None)


def _slice_scatter(x: Any, source: Any, dim: int, *bounds: Any) -> Any:
    start, count, step = span_of(slice(*bounds), x.shape[dim])
    if same(count, x.shape[dim]):
        return source
    return ops.index_copy(x, dim, positions(x, count) * step + start, source)


def _select_scatter(x: Any, source: Any, dim: int, index: int) -> Any:
    return ops.update_slice(x, ops.expand_dims(source, dim), index, dim)


def _diagonal_scatter(x: Any, source: Any, *where: int) -> Any:
    places = ops.diagonal(reshaped(positions(x, x.size), x.shape), *where)
    return reshaped(ops.index_copy(x.ravel(), 0, places.ravel(), source.ravel()), x.shape)


def _gather(x: Any, dim: int, index: Any, sparse_grad: bool) -> Any:
    if same(index.size, 0):
        return ops.zeros_like(index)
    return reshaped(ops.gather(atleast_1d(x), dim, atleast_1d(index)), index.shape)


def _index_select(x: Any, dim: int, index: Any) -> Any:
    return ops.take(x, atleast_1d(index), dim) if x.ndim else x


def _scatter(x: Any, dim: int, index: Any, source: Any, reduce: str | None = None) -> Any:
    if same(index.size, 0):
        return x
    source = tensor(source, x._graph, x.dtype)
    updated = ops.scatter(atleast_1d(x), dim, atleast_1d(index), source, reduce=reduce)
    return reshaped(updated, x.shape)


def scatter_reduce(x: Any, dim: int, index: Any, source: Any, how: str, include_self: bool) -> Any:
    start = x
    if not include_self:  # any one of the updates is neutral to an extreme
        start = _scatter(x, dim, index, source if how[0] == "a" else int(how == "prod"))
    scatter = partial(_scatter, dim=dim, index=index, reduce=_REDUCTIONS[how])
    if how != "mean":
        return scatter(start, source=source)
    counted = ops.full_like(x, int(include_self), INT32)
    return scattered_mean(lambda to, more: scatter(to, source=more), start, source, counted)


def _index_reduce(x: Any, dim: int, index: Any, source: Any, how: str, include_self: bool) -> Any:
    source = atleast_1d(source)
    index = ops.broadcast_to(along(index.ravel(), dim % source.ndim, source.ndim), source.shape)
    return scatter_reduce(x, dim, index, source, how, include_self)


def _put(x: Any, index: Any, source: Any, accumulate: bool) -> Any:
    return reshaped(_index_put(x.ravel(), [index.ravel()], source.ravel(), accumulate), x.shape)


def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = ops.broadcast_arrays(x, mask)
    if same(source.size, 0):
        return x
    ranks = reshaped(ops.cumsum(mask.ravel(), dtype=np.int32) - 1, x.shape)
    return ops.where(mask, ops.take(source, ranks), x)


def _renormalised(weight: Any, indices: Any, limit: float, order: float) -> Any:
    rows = ops.take(weight, indices.ravel(), 0)
    norms = ops.vector_norm(rows, axis=1, keepdims=True, ord=order)
    rows = ops.where(norms > limit, rows * (limit / (norms + 1e-7)), rows)
    return ops.index_copy(weight, 0, indices.ravel(), rows)


def _first_nonzero(x: Any, *, size: int, fill_value: int) -> Any:
    flags = ops.ravel(x != 0)
    places = ops.searchsorted(ops.cumsum(flags), positions(x, size), "right")
    if not x.ndim or same(x.size, 0):
        return ops.full_like(places, fill_value, shape=(size, x.ndim))
    steps = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]
    found = ops.stack([places // step % n for step, n in zip(steps, x.shape, strict=True)], 1)
    return ops.where(places[:, None] < x.size, found, fill_value)


def _search(a: Any, v: Any, *, out_int32: bool, right: bool, side: Any, sorter: Any) -> Any:
    if sorter is not None:
        a = ops.take_along_axis(a, sorter)
    side = side or ("right" if right else "left")
    if a.ndim == 1:
        return ops.searchsorted(a, v, side)
    a, v = a[..., None, :], v[..., None]
    return ops.sum(~(a > v) if side == "right" else ~(a >= v), -1)


table(
    {
        "index.Tensor _unsafe_index": lambda x, indices: x[_key(indices)],
        "index_put _unsafe_index_put": _index_put,
        "index_select": _index_select,
        "embedding": lambda weight, indices, *gradient_options: ops.take(weight, indices, 0),
        "embedding_renorm": _renormalised,
        "gather": _gather,
        "scatter": _scatter,
        "scatter_add": partial(_scatter, reduce="add"),
        "scatter_reduce": scatter_reduce,
        "index_reduce": _index_reduce,
        "put": _put,
        "slice_scatter": _slice_scatter,
        "select_scatter": _select_scatter,
        "diagonal_scatter": _diagonal_scatter,
        "masked_scatter": _masked_scatter,
        "nonzero": ops.argwhere,
        "nonzero_static": _first_nonzero,
        "masked_select": lambda x, mask: ops.extract(*ops.broadcast_arrays(mask, x)),
        "searchsorted": _search,
        "repeat_interleave.Tensor": lambda counts, output_size: ops.searchsorted(
            ops.cumsum(counts),
            ops.arange(ops.sum(counts) if output_size is None else output_size),
            "right",
        ),
    }
)
