"""Operators that make tensors, view them, or move their elements; and control flow."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false

from ... import _ops as ops
from ..._errors import UnsupportedError
from ..._graph.sizes import is_fixed, same, same_shape
from ..._ops.assembly import sliding_window_view
from ..._ops.building import broadcasted, is_complex, permuted, read_sizes, reshaped, sliced, tensor
from ..._ops.complex_numbers import Complex, imag, real
from ..._ops.dtypes import BOOL, INT64, is_float
from ..._ops.indexing import positions
from ..._ops.movement import pad_or_crop
from ..registry import Call, converter, table, viewed
from ..tensors import inverse, memory_order, numpy_type
from .elementwise import operand, wide


def at_axis(x: Any, dim: int, item: Any) -> tuple[Any, ...]:
    """The subscript that applies `item` to one axis."""
    return (*[slice(None)] * (dim % x.ndim), item)


def _expand(x: Any, size: list[int], implicit: bool) -> Any:
    old = (1,) * (len(size) - x.ndim) + x.shape
    return broadcasted(x, [a if same(b, -1) else b for a, b in zip(old, size, strict=True)])


def _squeeze(x: Any, dims: Any = None) -> Any:
    chosen = range(x.ndim) if dims is None else np.atleast_1d(dims) % max(x.ndim, 1)
    return reshaped(x, [n for a, n in enumerate(x.shape) if not (a in chosen and n == 1)])


def _split(x: Any, sizes: list[int], dim: int) -> list[Any]:
    return [sliced(x, dim % x.ndim, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _broadcast_in_dim(x: Any, shape: list[int], dims: list[int]) -> Any:
    sizes = dict(zip(dims, x.shape, strict=True))
    return broadcasted(reshaped(x, [sizes.get(a, 1) for a in range(len(shape))]), shape)


def pad(mode: str, x: Any, amounts: list[int], value: Any = 0) -> Any:
    if is_complex(x):
        parts = zip((real(x), imag(x)), (value.real, value.imag), strict=True)
        return Complex(*[pad(mode, part, amounts, fill) for part, fill in parts])
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    return pad_or_crop(x, pairs[::-1], mode, value)


def _unfold(x: Any, dim: int, size: int, step: int) -> Any:
    if not x.ndim:
        return x[None][:size]
    return sliding_window_view(x, size, dim)[at_axis(x, dim, slice(None, None, step))]


def _resize(x: Any, size: list[int]) -> Any:
    return reshaped(pad_or_crop(ops.ravel(x), [(0, int(np.prod(size)) - x.size)]), size)


def _item(x: Any) -> Any:
    x = reshaped(x, ())
    if is_float(x.dtype):
        return x
    [number] = read_sizes(x.astype(INT64), "item")
    return number != 0 if x.dtype == BOOL else number


@converter("cat")
def _concatenate(call: Call, parts: list[Any], dim: int) -> Any:
    # An empty vector may stand beside tensors of any rank.
    kept = [x for x in parts if not same_shape(x.shape, (0,))] or parts[:1]
    return ops.concatenate([x.astype(call.dtype) for x in kept], dim if kept[0].ndim > 1 else 0)


@converter("full", "empty.memory_format")
def _full(call: Call, size: list[int], value: Any = 0) -> Any:
    return ops.broadcast_to(operand(call, value, call.dtype), size)


@converter("empty_strided", "empty_permuted")
def _empty(call: Call, size: list[int], layout: Any) -> Any:
    return _full(call, size)


@converter("new_empty_strided")
def _new_empty(call: Call, x: Any, size: list[int], strides: Any) -> Any:
    return _full(call, size)


@converter("full_like", "fill", "empty_like", "zeros_like", "zero")
def _full_like(call: Call, x: Any, value: Any = 0) -> Any:
    return _full(call, x.shape, value)


@converter("scalar_tensor")
def _scalar(call: Call, value: Any) -> Any:
    return _full(call, [], value)


@converter("arange")
def _arange(call: Call, *bounds: Any) -> Any:
    if call.dtype.kind in "iu":
        bounds = tuple([int(x) if type(x) is float else x for x in bounds])
    steps = ops.arange(*bounds)
    return steps if isinstance(steps, np.ndarray) else steps.astype(wide(call.dtype))


@converter("prims::iota")
def _iota(call: Call, length: int, *, start: int, step: int, requires_grad: bool) -> Any:
    return positions(call.graph.constant(0), length).astype(call.dtype) * step + start


def _in_memory(call: Call, node: Any, offset: int | None) -> tuple[Any, list[int], int]:
    """A node's value with its axes in the order of its memory, that order, and a place in it."""
    example = node.meta["val"]
    start, own = example.storage_offset(), call.example(0).storage_offset()
    if not is_non_overlapping_and_dense_or_false(example):
        raise UnsupportedError("cannot read by strides a tensor whose memory has gaps or overlaps")
    order = memory_order(example)
    place = (_number(own) if offset is None else offset) - _number(start)
    return permuted(call.value_of(node), order), order, place


def _number(traced: Any) -> int:
    if isinstance(traced, torch.SymInt) and not traced.node.expr.is_number:
        raise UnsupportedError(f"needs a tensor's stride or offset, which varies as {traced}")
    return int(traced)


@converter("as_strided", "as_strided_copy")
def _as_strided(call: Call, x: Any, size: list[int], strides: list[int], offset: Any) -> Any:
    memory, _, start = _in_memory(call, viewed(call.node.args[0]), offset)
    if is_fixed(*size, *strides, start):
        return ops.as_strided(memory, size, strides, start)
    return ops.take(memory, _places(memory, size, strides, start))


def _places(memory: Any, size: list[int], strides: list[int], start: int) -> Any:
    places = tensor(start, memory._graph, positions(memory, memory.size).dtype)
    for count, stride in zip(size, strides, strict=True):
        places = places[..., None] + positions(memory, count) * stride
    return places


@converter("as_strided_scatter")
def _as_strided_scatter(
    call: Call, x: Any, source: Any, size: list[int], strides: list[int], offset: Any
) -> Any:
    memory, order, start = _in_memory(call, call.node.args[0], offset)
    places = ops.ravel(_places(memory, size, strides, start))
    updated = ops.index_copy(ops.ravel(memory), 0, places, ops.ravel(source))
    return permuted(reshaped(updated, memory.shape), inverse(order))


@converter("sym_stride.int")
def _stride(call: Call, x: Any, dim: int) -> Any:
    example = call.example(0)
    if not is_non_overlapping_and_dense_or_false(example):
        return _number(example.stride(dim))
    order = memory_order(example)
    return permuted(x, order)[(0,) * (order.index(dim % x.ndim) + 1)].size


@converter("sym_storage_offset")
def _offset(call: Call, x: Any) -> Any:
    return _number(call.example(0).storage_offset())


table(
    {
        "alias clone detach lift_fresh lift_fresh_copy _to_copy prims::view_of": lambda x: x,
        "prims::convert_element_type": lambda x, dtype: x,
        "copy": lambda x, source, non_blocking: ops.broadcast_to(source, x.shape),
        "view.default _unsafe_view view_copy.default": ops.reshape,
        "view.dtype": lambda x, dtype: ops.bitcast(x, numpy_type(dtype)),
        "permute": ops.transpose,
        "t": ops.transpose,
        "transpose.int": lambda x, a, b: ops.swapaxes(x, a, b) if x.ndim else x,
        "expand": _expand,
        "prims::broadcast_in_dim": _broadcast_in_dim,
        "squeeze.default squeeze.dim squeeze.dims": _squeeze,
        "unsqueeze": ops.expand_dims,
        "select.int": lambda x, dim, index: x[at_axis(x, dim, index)],
        "slice.Tensor": lambda x, dim, *bounds: x[at_axis(x, dim, slice(*bounds))],
        "split_with_sizes": _split,
        "diagonal.default": ops.diagonal,
        "unfold": _unfold,
        "flip": lambda x, dims: ops.flip(x, dims) if x.ndim else x,
        "repeat": ops.tile,
        "tril": ops.tril,
        "triu": ops.triu,
        "resize": _resize,
        "constant_pad_nd": partial(pad, "constant"),
        "reflection_pad1d reflection_pad2d reflection_pad3d": partial(pad, "reflect"),
        "replication_pad1d replication_pad2d replication_pad3d": partial(pad, "edge"),
        "sym_size.int": lambda x, dim: x.shape[dim],
        "sym_numel": lambda x: x.size,
        "_local_scalar_dense": _item,
        "higher_order::cond": lambda flag, first, second, operands: ops.cond(
            flag, lambda: first(*operands), lambda: second(*operands)
        ),
        "higher_order::while_loop": lambda test, body, state, others: ops.while_loop(
            lambda now: test(*now, *others), lambda now: tuple(body(*now, *others)), tuple(state)
        ),
    }
)
