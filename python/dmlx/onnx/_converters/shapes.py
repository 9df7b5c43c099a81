"""Operators that make tensors or rearrange them. Shape arithmetic is made of these, and folds."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._errors import ShapeError
from ..._ops.building import axis_index, axis_indices
from ..._ops.dtypes import is_float
from ..._ops.movement import pad_or_crop
from .._ir import SMALL, Weight
from .._reader import constant_weight
from .._registry import Operand, converts
from .._translate import Call, Value
from .._types import dtype_of
from .common import at, ints, one_of


@converts("Constant", raw=True)
def _constant(call: Call, **attributes: Any) -> Value:
    return Value.of_weight(constant_weight(attributes))


@converts("Shape", described=(0,))
def _shape(call: Call, x: Operand, *, start: int = 0, end: int | None = None) -> Operand:
    return np.array(x.shape[start:end], np.int64)


@converts("Size", described=(0,))
def _size(call: Call, x: Operand) -> Operand:
    return np.array(math.prod(x.shape), np.int64)


def _broadcast(call: Call, x: Operand, shape: Sequence[int]) -> Operand:
    if isinstance(x, np.ndarray) and math.prod(size or 1 for size in shape) > SMALL:
        x = call.graph.constant(x)
    return np.broadcast_to(x, tuple(shape))


@converts("ConstantOfShape", known=(0,))
def _constant_of_shape(call: Call, shape: Any, *, value: Weight | None = None) -> Operand:
    element = np.zeros((), np.float32) if value is None else call.known(Value.of_weight(value))
    return _broadcast(call, element.reshape(()), ints(shape))


@converts("Expand", known=(1,), folds=True)
def _expand(call: Call, x: Operand, shape: Any) -> Operand:
    pairs = itertools.zip_longest(x.shape[::-1], ints(shape)[::-1], fillvalue=1)
    return _broadcast(call, x, [own if given == 1 else given for own, given in pairs][::-1])


@converts("Range", known=(0, 1, 2))
def _range(call: Call, start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Operand:
    first, last, step = start.item(), limit.item(), delta.item()
    if is_float(start.dtype):
        count, dtype = math.ceil((last - first) / step), np.dtype(np.float64)
    else:
        count, dtype = -((first - last) // step), start.dtype
    call.reserve_table(count)
    return (first + np.arange(max(count, 0), dtype=dtype) * step).astype(start.dtype)


@converts("EyeLike", described=(0,))
def _eye_like(call: Call, x: Operand, *, k: int, dtype: int = 0) -> Operand:
    rows, columns = x.shape
    one = call.graph.constant(np.ones((), dtype_of(dtype) if dtype else x.dtype))
    return ops.tril(ops.triu(ops.broadcast_to(one, (rows, columns)), k), k)


@converts("Trilu", literal=(1,))
def _trilu(call: Call, x: Operand, k: Operand = None, *, upper: int) -> Operand:
    return (ops.triu if upper else ops.tril)(x, 0 if k is None else k.reshape(()))


@converts("Reshape", known=(1,), folds=True)
def _reshape(call: Call, x: Operand, shape: Any, *, allowzero: int = 0) -> Operand:
    sizes = enumerate(ints(shape))
    return x.reshape([x.shape[i] if size == 0 and not allowzero else size for i, size in sizes])


@converts("Flatten", folds=True)
def flatten(call: Call, x: Operand, *, axis: int) -> Operand:
    """`x` as a matrix whose columns begin at `axis`."""
    if axis != x.ndim:
        axis = axis_index(axis, x.ndim)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze", known=(1,), folds=True)
def _squeeze(call: Call, x: Operand, axes: Any = None) -> Operand:
    return np.squeeze(x, None if axes is None else tuple(ints(axes)))


@converts("Unsqueeze", known=(1,), folds=True)
def _unsqueeze(call: Call, x: Operand, axes: Any) -> Operand:
    shape = list(x.shape)
    for axis in sorted(axis_indices(axes, x.ndim + len(ints(axes)))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@converts("Transpose", folds=True)
def _transpose(call: Call, x: Operand, *, perm: Sequence[int] | None = None) -> Operand:
    return np.transpose(x, perm)


@converts("Concat", folds=True)
def _concat(call: Call, *parts: Operand, axis: int) -> Operand:
    # PyTorch joins an empty vector to a tensor of any rank, and exports just that.
    return np.concatenate([part for part in parts if part.shape != (0,)] or parts, axis)


def split_sizes(x: Operand, axis: int, sizes: Sequence[int]) -> tuple[Operand, ...]:
    """`x` cut along `axis` into pieces of these sizes."""
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ShapeError(f"cannot split axis {axis} of {x.shape} into the sizes {sizes}")
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return tuple(at(x, axis, slice(*edge)) for edge in edges)


@converts("Split", known=(1,), folds=True)
def _split(
    call: Call, x: Operand, split: Any = None, *, axis: int, num_outputs: int = 0
) -> tuple[Operand, ...]:
    axis = axis_index(axis, x.ndim)
    if split is None:
        length, count = x.shape[axis], len(call.node.outputs)
        size = -(-length // count)
        split = [min(size, max(length - i * size, 0)) for i in range(count)]
    return split_sizes(x, axis, ints(split))


@converts("Slice", known=(1, 2, 3, 4), folds=True)
def _slice(
    call: Call, x: Operand, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Operand:
    starts, ends = ints(starts), ints(ends)
    axes = range(len(starts)) if axes is None else axis_indices(axes, x.ndim)
    steps = [1] * len(starts) if steps is None else ints(steps)
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Where Python would select nothing, ONNX clamps a backward slice's start to element 0.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


@converts("Tile", known=(1,))
def _tile(call: Call, x: Operand, repeats: Any) -> Operand:
    return ops.tile(x, ints(repeats))


@converts("Pad", known=(1, 3), literal=(2,))
def _pad(
    call: Call, x: Operand, pads: Any, value: Operand = None, axes: Any = None, *, mode: str
) -> Operand:
    axes, pads = axis_indices(axes, x.ndim), ints(pads)
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = before, after
    return pad_or_crop(x, widths, mode, 0 if value is None or np.size(value) == 0 else value)


@converts("DepthToSpace")
def _depth_to_space(call: Call, x: Operand, *, blocksize: int, mode: str = "DCR") -> Operand:
    one_of("mode", mode, ("DCR", "CRD"))
    n, c, h, w = x.shape
    b = blocksize
    if mode == "DCR":
        blocks = x.reshape((n, b, b, c // b**2, h, w)).transpose((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((n, c // b**2, b, b, h, w)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.reshape((n, c // b**2, h * b, w * b))


@converts("SpaceToDepth")
def _space_to_depth(call: Call, x: Operand, *, blocksize: int, mode: str = "DCR") -> Operand:
    one_of("mode", mode, ("DCR", "CRD"))
    n, c, h, w = x.shape
    b = blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape((n, c, h // b, b, w // b, b)).transpose(order)
    return blocks.reshape((n, c * b * b, h // b, w // b))
