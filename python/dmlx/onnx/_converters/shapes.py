"""Operators that make tensors or rearrange them. Shape arithmetic is made of these, and folds."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._errors import ShapeError
from ..._graph.sizes import (
    agree,
    as_axis,
    at_most,
    bounds,
    hint,
    is_fixed,
    is_zero,
    larger,
    same,
    same_shape,
    smaller,
    stretched,
)
from ..._ops.building import axis_index, axis_indices, sliced
from ..._ops.dtypes import INT64, is_float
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
    return Value.of_sizes([as_axis(size) for size in x.shape[start:end]], INT64)


@converts("Size", described=(0,))
def _size(call: Call, x: Operand) -> Operand:
    return Value.of_sizes(as_axis(math.prod(x.shape)), INT64)


def _broadcast(call: Call, x: Operand, shape: Sequence[int]) -> Operand:
    if (
        isinstance(x, np.ndarray)
        and x.dtype != object
        and (not is_fixed(*shape) or math.prod(size or 1 for size in shape) > SMALL)
    ):
        x = call.graph.constant(x)
    return np.broadcast_to(x, tuple(shape))


@converts("ConstantOfShape", known=(0,))
def _constant_of_shape(call: Call, shape: Any, *, value: Weight | None = None) -> Operand:
    element = np.zeros((), np.float32) if value is None else call.known(Value.of_weight(value))
    return _broadcast(call, element.reshape(()), ints(shape))


@converts("Expand", known=(1,), folds=True)
def _expand(call: Call, x: Operand, shape: Any) -> Operand:
    pairs = itertools.zip_longest(x.shape[::-1], ints(shape)[::-1], fillvalue=1)
    return _broadcast(call, x, [stretched(given, own) for own, given in pairs][::-1])


@converts("Range", raw=True)
def _range(call: Call, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Operand:
    dtype, values = start.form.dtype, (start, limit, delta)
    constants = [call.constant(value) for value in values]
    if any(array is None for array in constants):
        if is_float(dtype):
            return ops.arange(*[call.translator.expression(value).reshape(()) for value in values])
        first, last, step = [call.known(value).item() for value in values]
        return ops.arange(first, last, step, dtype)
    first, last, step = [np.asarray(array).item() for array in constants]
    count = math.ceil((last - first) / step) if is_float(dtype) else -((first - last) // step)
    call.reserve_table(count)
    steps = np.arange(max(count, 0), dtype=np.float64 if is_float(dtype) else dtype)
    return (first + steps * step).astype(dtype)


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
    sizes = ints(shape)
    for axis, size in enumerate(sizes if not allowzero else ()):
        if same(size, 0):
            sizes[axis] = x.shape[axis]
        # The length of another tensor, which data decides, stands for itself even when it is 0.
        elif axis < x.ndim and (hint(size) is not None or bounds(size)[0] < 0):
            is_own = is_fixed(size) or same(size, x.shape[axis])
            sizes[axis] = size if is_own else size + x.shape[axis] * is_zero(size)
    return x.reshape(sizes)


@converts("Flatten", folds=True)
def flatten(call: Call, x: Operand, *, axis: int) -> Operand:
    """`x` as a matrix whose columns begin at `axis`."""
    if axis != x.ndim:
        axis = axis_index(axis, x.ndim)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze", known=(1,), folds=True)
def _squeeze(call: Call, x: Operand, axes: Any = None) -> Operand:
    return np.squeeze(x, None if axes is None or not np.size(axes) else tuple(map(int, ints(axes))))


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
    return np.concatenate(
        [part for part in parts if not same_shape(part.shape, (0,))] or parts, axis
    )


def split_sizes(x: Operand, axis: int, sizes: Sequence[int]) -> tuple[Operand, ...]:
    """`x` cut along `axis` into pieces of these sizes."""
    if not (agree(sum(sizes), x.shape[axis]) and all(at_most(0, size) for size in sizes)):
        raise ShapeError(f"cannot split axis {axis} of {x.shape} into the sizes {sizes}")
    spans = zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    if isinstance(x, np.ndarray):
        return tuple(at(x, axis, slice(start, start + size)) for start, size in spans)
    return tuple(sliced(x, axis, *span) for span in spans)


@converts("Split", known=(1,), folds=True)
def _split(
    call: Call, x: Operand, split: Any = None, *, axis: int, num_outputs: int = 0
) -> tuple[Operand, ...]:
    axis = axis_index(axis, x.ndim)
    if split is None:
        length, count = x.shape[axis], len(call.node.outputs)
        size = -(-length // count)
        split = [smaller(size, larger(length - i * size, 0)) for i in range(count)]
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
        if step < 0:
            start = larger(start, -x.shape[axis]) if bounds(start)[0] < 0 else start
            # ONNX Runtime takes the largest integers to mean "all the way" in this direction too.
            end = None if is_fixed(end) and end in (2**31 - 1, 2**63 - 1) else end
        key[axis] = slice(start, end, step)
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
    if value is None or np.size(value) == 0:
        value = 0
    elif (fixed := call.constant(Value.of(value))) is not None:  # quantisers dequantise even this
        value = fixed
    return pad_or_crop(x, widths, mode, value)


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
