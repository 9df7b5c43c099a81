"""Operators that copy elements to new places: joining, splitting, padding and repeating."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._core import MAX_NODES
from .._errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from .._graph import Expression
from .._graph.sizes import (
    Size,
    agree,
    at_most,
    bounds,
    is_fixed,
    larger,
    same,
    shapes_agree,
    smaller,
)
from .._runtime.arrays import as_dtype
from .building import (
    Ints,
    Operand,
    apply,
    at_least,
    axis_index,
    broadcasted,
    extent,
    extent_from,
    extents,
    filled,
    flat_or_along,
    integer,
    integers,
    is_sequence,
    operand_array,
    operator,
    promote,
    read_sizes,
    replaced,
    require_choice,
    require_rank,
    require_table,
    reshaped,
    sliced,
    tensor,
)
from .dtypes import INT32, INT64, index_type, is_integer
from .indexing import positions, span_of, take
from .logic import where
from .views import expand_dims, flip, ravel

Pairs = Sequence[tuple[int, int]]

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _parts(arrays: Iterable[Operand], dtype: DTypeLike | None = None) -> list[Expression]:
    return promote(*arrays, dtype=None if dtype is None else as_dtype(dtype))


@operator
def concatenate(
    arrays: Iterable[Operand], axis: int | None = 0, *, dtype: DTypeLike | None = None
) -> Expression:
    """Joins tensors along an existing axis, or flattened if `axis` is None.

    >>> run(dmlx.concatenate([constant([1, 2]), [3]]))
    [1, 2, 3]
    """
    parts = _parts(arrays, dtype)
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    first = parts[0]
    axis = axis_index(axis, first.ndim)
    for part in parts:
        if part.ndim != first.ndim or not shapes_agree(
            replaced(part.shape, axis), replaced(first.shape, axis)
        ):
            raise ShapeError(f"{first.shape} and {part.shape} may differ only on axis {axis}")
    return first if len(parts) == 1 else apply("concat", *parts, axes=(axis,))


@operator
def stack(
    arrays: Iterable[Operand], axis: int = 0, *, dtype: DTypeLike | None = None
) -> Expression:
    """Joins tensors of one shape along a new axis."""
    parts = _parts(arrays, dtype)
    for part in parts:
        if not shapes_agree(part.shape, parts[0].shape):
            raise ShapeError(f"the shapes {parts[0].shape} and {part.shape} differ")
    return concatenate([expand_dims(part, axis) for part in parts], axis)


@operator
def hstack(arrays: Iterable[Operand]) -> Expression:
    """Joins vectors end to end, and other tensors along axis 1."""
    parts = [reshaped(part, part.shape or (1,)) for part in _parts(arrays)]
    return concatenate(parts, min(parts[0].ndim - 1, 1))


@operator
def vstack(arrays: Iterable[Operand]) -> Expression:
    """Joins tensors along axis 0, taking a vector as one row."""
    return concatenate([reshaped(x, (1,) * (2 - x.ndim) + x.shape) for x in _parts(arrays)])


@operator
def unstack(x: Operand, *, axis: int = 0) -> tuple[Expression, ...]:
    """The slices along `axis`, each without that axis."""
    x = tensor(x)
    axis = axis_index(axis, x.ndim)
    shape = replaced(x.shape, axis)
    return tuple([reshaped(sliced(x, axis, i, 1), shape) for i in range(x.shape[axis])])


@operator
def array_split(x: Operand, indices_or_sections: Ints, axis: int = 0) -> list[Expression]:
    """Like `split`, but the sections may differ in size by one."""
    x = tensor(x)
    axis = axis_index(axis, x.ndim)
    size = x.shape[axis]
    if is_sequence(indices_or_sections):
        cuts = [0, *extents(indices_or_sections, "an index"), size]
    else:
        sections = at_least(1, indices_or_sections, "the number of sections")
        if sections > MAX_NODES:
            raise UnsupportedError(f"{sections} sections exceed a graph's {MAX_NODES} nodes")
        counts = [(size + sections - 1 - i) // sections for i in range(sections)]
        starts = itertools.accumulate(counts, initial=0)
        return [sliced(x, axis, *span) for span in zip(starts, counts, strict=False)]
    return [sliced(x, axis, *span_of(slice(*ends), size)) for ends in itertools.pairwise(cuts)]


@operator
def split(x: Operand, indices_or_sections: Ints, axis: int = 0) -> list[Expression]:
    """Cuts `x` into a number of equal sections, or before each of the given indices.

    >>> [run(part) for part in dmlx.split(constant([1, 2, 3, 4]), [1])]
    [[1], [2, 3, 4]]
    """
    parts = array_split(x, indices_or_sections, axis)
    if is_sequence(indices_or_sections):
        return parts
    x = tensor(x)
    axis = axis_index(axis, x.ndim)
    count, rest = divmod(x.shape[axis], len(parts))
    if not agree(rest, 0):
        raise ShapeError(f"axis {axis} does not divide into {len(parts)} equal sections")
    return (
        parts if is_fixed(count) else [sliced(x, axis, i * count, count) for i in range(len(parts))]
    )


def _holds_a_size(values: Any) -> bool:
    return (
        any(map(_holds_a_size, values))
        if isinstance(values, list | tuple)
        else isinstance(values, Size)
    )


def _pads_nothing(before: int, after: int) -> bool:
    return same(before, 0) and same(after, 0)


def _per_axis(values: ArrayLike, rank: int, name: str) -> list[tuple[Any, Any]]:
    array = np.array(values, object) if _holds_a_size(values) else operand_array(values)
    if (
        array.ndim > 2
        or array.shape[-1:] not in ((), (1,), (2,))
        or array.shape[:-1] not in ((), (1,), (rank,))
    ):
        raise ShapeError(f"{name} must be a number, a pair or {rank} pairs, not {values!r}")
    return [(before, after) for before, after in np.broadcast_to(array, (rank, 2))]


def _pad_with(x: Expression, pairs: Pairs, value: Operand) -> Expression:
    if all(_pads_nothing(*pair) for pair in pairs):
        return x
    if isinstance(value, Expression):
        # The primitive takes a constant, so a value known only at run time is selected afterwards.
        inside = _pad_with(ones_like(x, bool), pairs, False)
        return where(inside, _pad_with(x, pairs, 0), reshaped(tensor(value, x._graph, x.dtype), ()))
    before, after = zip(*pairs, strict=True)
    fill = reshaped(tensor(value, x._graph, x.dtype), ())
    return apply("pad", x, fill, pad_before=before, pad_after=after)


def _sources(places: Expression, size: int, mode: str) -> Expression:
    """Where in an axis of `size` each of the places, which may lie outside it, takes its value."""
    if mode == "edge":
        return places.clip(0, size - 1)
    if mode == "wrap":
        return places % size
    period = larger(2 * size - 2, 1) if mode == "reflect" else 2 * size
    places = places % period
    return where(places < size, places, (period - (mode == "symmetric")) - places)


def _pad_from_itself(x: Expression, axis: int, before: int, after: int, mode: str) -> Expression:
    size = x.shape[axis]
    if not at_most(smaller(before + after, 1), size):
        raise ShapeError(f"the empty axis {axis} can be padded only with a constant")
    if not is_fixed(size, before, after) or (mode != "edge" and max(before, after) >= size):
        return take(x, _sources(positions(x, before + size + after) - before, size, mode), axis)
    if mode == "edge":
        ends = [(0, before), (size - 1, after)]
        head, tail = [
            broadcasted(sliced(x, axis, i, 1), replaced(x.shape, axis, n)) for i, n in ends
        ]
    else:
        skip = int(mode == "reflect" and size > 1)
        if mode == "wrap":
            head, tail = sliced(x, axis, size - before, before), sliced(x, axis, 0, after)
        else:
            head = sliced(x, axis, before - 1 + skip, before, -1)
            tail = sliced(x, axis, size - 1 - skip, after, -1)
    return concatenate([part for part in (head, x, tail) if part.shape[axis]], axis)


def pad_or_crop(
    x: Expression, pairs: Pairs, mode: str = "constant", value: Operand = 0
) -> Expression:
    """`pad` with one (before, after) for each of the last axes, where a negative amount crops."""
    require_choice(mode, _PAD_MODES, "mode")
    pairs = [(0, 0)] * (x.ndim - len(pairs)) + list(pairs)
    growth = []
    for axis, (before, after) in enumerate(pairs):
        size = x.shape[axis]
        total = size + before + after
        if bounds(before)[0] >= 0 and bounds(after)[0] >= 0:
            growth.append((before, after))
            continue
        if not at_most(0, total):
            raise ShapeError(f"cannot pad axis {axis} of size {size} by {(before, after)}")
        kept = larger(size + smaller(before, 0) + smaller(after, 0), 0)
        x = sliced(x, axis, larger(-before, 0), kept)
        before = smaller(larger(before, 0), total - kept)
        growth.append((before, total - kept - before))
    if mode == "constant":
        return _pad_with(x, growth, value)
    for axis, (before, after) in enumerate(growth):
        if not _pads_nothing(before, after):
            x = _pad_from_itself(x, axis, before, after, mode)
    return x


@operator
def pad(
    x: Operand, pad_width: ArrayLike, mode: str = "constant", *, constant_values: Operand = 0
) -> Expression:
    """Extends each axis by (before, after) elements, as `numpy.pad` does.

    `mode` is "constant", "edge", "reflect", "symmetric" or "wrap".

    >>> run(dmlx.pad(constant([1, 2, 3]), (2, 1), "reflect"))
    [3, 2, 1, 2, 3, 2]
    """
    x = tensor(x)
    widths = _per_axis(pad_width, x.ndim, "pad_width")
    pairs = [(extent_from(0, a, "pad_width"), extent_from(0, b, "pad_width")) for a, b in widths]
    if mode != "constant" or not is_sequence(constant_values):
        return pad_or_crop(x, pairs, mode, constant_values)
    values = _per_axis(operand_array(constant_values), x.ndim, "constant_values")
    for axis, ((before, after), (first, last)) in enumerate(zip(pairs, values, strict=True)):
        later = [(0, 0)] * (x.ndim - axis - 1)
        x = pad_or_crop(x, [(before, 0), *later], value=first)
        x = pad_or_crop(x, [(0, after), *later], value=last)
    return x


def _repeated(x: Expression, axis: int, outer: int, inner: int) -> Expression:
    """Each element `inner` times, and the whole axis `outer` times."""
    size = x.shape[axis]
    if same(outer, 1) and same(inner, 1):
        return x
    spread = reshaped(x, replaced(x.shape, axis, 1, size, 1))
    spread = broadcasted(spread, replaced(x.shape, axis, outer, size, inner))
    return reshaped(spread, replaced(x.shape, axis, outer * size * inner))


@operator
def tile(x: Operand, reps: Ints) -> Expression:
    """Repeats the whole of `x` `reps[i]` times along each of the last axes.

    >>> run(dmlx.tile(constant([1, 2]), (2, 2)))
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    x, counts = tensor(x), extents(reps, "reps")
    x = reshaped(x, (1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _repeated(x, axis, extent_from(0, count, "reps"), 1)
    return x


def _owners(counts: Expression) -> Expression:
    """Each position of `counts`, as often as its entry says. A negative count is taken as 0."""
    if not is_integer(counts.dtype):
        raise DTypeError(f"repeats must be integers, not {counts.dtype}")
    counts = counts.astype(INT64).clip(0)
    [total] = read_sizes(counts.sum(), "total", low=0)
    marks = filled(counts._graph, (total + 1,), 0, INT32)
    ones = filled(counts._graph, counts.shape, 1, INT32)
    marks = apply("scatter", marks, counts.cumsum(), ones, axes=(0,), combine="add")
    return apply("cum_sum", sliced(marks, 0, 0, total), axes=(0,))


@operator
def repeat(x: Operand, repeats: Ints, axis: int | None = None) -> Expression:
    """Repeats each element along `axis`, one number of times or a number for each.

    >>> run(dmlx.repeat(constant([1, 2]), [2, 1]))
    [1, 1, 2]
    """
    x, axis = flat_or_along(x, axis)
    if isinstance(repeats, Expression) and repeats.ndim:
        return take(
            x, _owners(broadcasted(tensor(repeats, x._graph), x.shape[axis : axis + 1])), axis
        )
    counts = [extent_from(0, count, "repeats") for count in extents(repeats, "repeats")]
    if len(counts) == 1:
        return _repeated(x, axis, 1, counts[0])
    if not agree(len(counts), x.shape[axis]):
        raise ShapeError(f"there are {len(counts)} repeats for an axis of size {x.shape[axis]}")
    require_table(sum(counts))
    return take(x, np.repeat(np.arange(len(counts)), counts), axis)


@operator
def roll(x: Operand, shift: Ints, axis: Ints | None = None) -> Expression:
    """Moves elements `shift` places along an axis; those that leave one end enter at the other."""
    x = tensor(x)
    if axis is None:
        return reshaped(roll(ravel(x), shift, 0), x.shape)
    shifts, axes = extents(shift, "shift"), integers(axis, "an axis")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"the shifts {shifts} and the axes {axes} differ in length")
    for places, a in np.broadcast(np.array(shifts, object), axes):
        index = axis_index(a, x.ndim)
        size = x.shape[index]
        if not is_fixed(size, places):
            x = take(x, (positions(x, size) - places % larger(size, 1)) % size, index)
        elif size and places % size:
            x = concatenate(split(x, [-places % size], index)[::-1], index)
    return x


def _triangle(x: Operand, k: Operand, upper: bool) -> Expression:
    x = tensor(x)
    require_rank(x, 1)
    rows, columns = (x.shape * 2)[-2:]
    if not isinstance(k, Expression):
        k = larger(-rows, smaller(extent(k, "k"), columns))
    elif not is_integer(k.dtype):
        raise DTypeError(f"k must be an integer, not {k.dtype}")
    offsets = positions(x, columns) - reshaped(positions(x, rows), (rows, 1))
    return where(offsets >= k if upper else offsets <= k, x, x.dtype.type(0))


@operator
def tril(x: Operand, k: Operand = 0) -> Expression:
    """Zeroes the elements above diagonal `k` of the last two axes.

    >>> run(dmlx.tril(constant([[1, 2], [3, 4]])))
    [[1, 0], [3, 4]]
    """
    return _triangle(x, k, upper=False)


@operator
def triu(x: Operand, k: Operand = 0) -> Expression:
    """Zeroes the elements below diagonal `k` of the last two axes."""
    return _triangle(x, k, upper=True)


@operator
def full_like(
    x: Operand, fill_value: Operand, dtype: DTypeLike | None = None, *, shape: Ints | None = None
) -> Expression:
    """`fill_value` with the shape and type of `x`, unless others are given."""
    x = tensor(x)
    sizes = x.shape if shape is None else extents(shape, "a size")
    return filled(x._graph, sizes, fill_value, x.dtype if dtype is None else as_dtype(dtype))


@operator
def zeros_like(
    x: Operand, dtype: DTypeLike | None = None, *, shape: Ints | None = None
) -> Expression:
    """Zeros with the shape and type of `x`, unless others are given."""
    return full_like(x, 0, dtype, shape=shape)


@operator
def ones_like(
    x: Operand, dtype: DTypeLike | None = None, *, shape: Ints | None = None
) -> Expression:
    """Ones with the shape and type of `x`, unless others are given."""
    return full_like(x, 1, dtype, shape=shape)


@operator
def as_strided(x: Operand, shape: Ints, strides: Ints, offset: int = 0) -> Expression:
    """Reads the row-major elements of `x` with other strides, counted in elements.

    >>> run(dmlx.as_strided(constant([1, 2, 3, 4]), (3, 2), (1, 1)))
    [[1, 2], [2, 3], [3, 4]]
    """
    x, sizes, steps = ravel(x), integers(shape, "a size"), integers(strides, "a stride")
    offset = integer(offset, "offset")
    if len(sizes) != len(steps) or min(sizes, default=0) < 0:
        raise ArgumentError(f"the shape {sizes} and the strides {steps} do not describe a tensor")
    if 0 in sizes:
        return zeros_like(x, shape=sizes)
    reaches = [(size - 1) * step for size, step in zip(sizes, steps, strict=True)]
    lowest = offset + sum(min(reach, 0) for reach in reaches)
    if lowest < 0 or offset + sum(max(reach, 0) for reach in reaches) >= x.size:
        raise ShapeError(f"shape {sizes} with strides {steps} reaches outside {x.size} elements")
    moving = sorted([a for a, reach in enumerate(reaches) if reach], key=lambda a: -abs(steps[a]))
    result = _strided(x, [sizes[a] for a in moving], [abs(steps[a]) for a in moving], lowest)
    result = result.transpose([moving.index(a) for a in sorted(moving)])
    result = reshaped(result, [size if a in moving else 1 for a, size in enumerate(sizes)])
    return broadcasted(flip(result, [a for a in moving if steps[a] < 0]), sizes)


def _strided(flat: Expression, sizes: list[int], steps: list[int], start: int) -> Expression:
    """For positive, descending steps: a view if the elements are evenly spaced, else a gather."""
    if all(steps[a - 1] == steps[a] * sizes[a] for a in range(1, len(sizes))):
        count, step = int(np.prod(sizes)), steps[-1] if steps else 1
        return reshaped(sliced(flat, 0, start, count, step), sizes)
    places = tensor(start, flat._graph, index_type(flat.size))
    for size, step in zip(sizes, steps, strict=True):
        places = expand_dims(places, -1) + positions(flat, size) * places.dtype.type(step)
    return take(flat, places)
