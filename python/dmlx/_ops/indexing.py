"""Reading by index: NumPy's subscripts and the gather family.

An index given as a number or an array is checked while the graph is built. One given as an
Expression counts from the end if it is negative, and is then clamped to the axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import MAX_TENSOR_BYTES
from .._errors import ArgumentError, DTypeError, ShapeError
from .._graph import Expression
from .._graph.sizes import (
    Size,
    at_most,
    bounds,
    is_fixed,
    is_negative,
    larger,
    same,
    same_shape,
    shapes_agree,
    smaller,
)
from .arithmetic import clip, minimum
from .building import (
    AxisError,
    Operand,
    Shape,
    along,
    apply,
    at_least,
    axis_index,
    broadcasted,
    cast,
    common_shape,
    extent,
    extent_from,
    filled,
    flat_or_along,
    graph_of,
    integer,
    operand_array,
    operator,
    permuted,
    read_sizes,
    replaced,
    require_choice,
    require_rank,
    reshaped,
    sliced,
    tensor,
)
from .dtypes import BOOL, INT32, INT64, UINT64, index_type, is_integer, promote_types
from .logic import where

# Longer ranges of positions are sums of two short ones, so that building never holds a large array.
_LONGEST_STORED_RANGE = 2**16


class IndexTypeError(DTypeError, IndexError):
    """A subscript that is neither an integer, a slice nor a mask."""


def positions(x: Expression, count: int) -> Expression:
    """0 to `count` - 1, in the graph of `x`."""
    dtype = index_type(count + _LONGEST_STORED_RANGE)
    if not is_fixed(count):
        return x._graph._apply("iota", [], shape=(count,), dtype=dtype)
    if count <= _LONGEST_STORED_RANGE:
        return x._graph.constant(np.arange(count, dtype=dtype))
    rows = cast(positions(x, -(-count // _LONGEST_STORED_RANGE)), dtype)
    grid = along(rows, 0, 2) * _LONGEST_STORED_RANGE + positions(x, _LONGEST_STORED_RANGE)
    return sliced(reshaped(grid, (grid.size,)), 0, 0, count)


def true_places(mask: Expression) -> Expression:
    """The flat positions at which `mask` is not zero. How many there are is a new size."""
    graph = mask._graph
    if mask._node not in graph._selections:
        total, dtype = mask.size, positions(mask, mask.size).dtype
        flags = reshaped(cast(mask, BOOL), (total,))
        ones = cast(flags, dtype)
        [count] = read_sizes(apply("reduce_sum", ones, axes=(0,)), "count", low=0)
        # Each position goes to its rank among the true ones, and the others to a spare place.
        ranks = where(flags, apply("cum_sum", ones, axes=(0,)) - 1, total)
        padded = filled(graph, (total + 1,), 0, dtype)
        padded = apply("scatter", padded, ranks, positions(mask, total), axes=(0,))
        graph._selections[mask._node] = sliced(padded, 0, 0, count)._node
    return graph._node(graph._selections[mask._node])


def true_coordinates(mask: Expression) -> list[Expression]:
    """`true_places`, as a vector for each axis."""
    places, columns = true_places(mask), []
    for size in mask.shape[:0:-1]:
        columns.append(places % size)
        places = places // size
    return [places, *columns[::-1]]


def _integer_indices(indices: Operand) -> Any:
    if isinstance(indices, Size):
        return tensor(indices)
    if not isinstance(indices, Expression):
        indices = operand_array(indices)
        indices = indices if indices.size else indices.astype(INT32)
    if not is_integer(indices.dtype):
        raise IndexTypeError(f"indices must be integers, not {indices.dtype}")
    return indices


def checked_indices(x: Expression, indices: Operand, size: int) -> Expression:
    """Indices into an axis of `size`, in a type that the gather and scatter primitives take."""
    given = _integer_indices(indices)
    if isinstance(given, Expression):
        if is_fixed(size, given.size) and size == 0 and given.size:
            raise AxisError("cannot index an axis of size 0")
        given = tensor(given, x._graph)
        if given.dtype == UINT64:
            return cast(minimum(given, size), index_type(size))
        return cast(given, promote_types(given.dtype, INT32))
    if not is_fixed(size):
        if given.size and not (
            at_most(-size, int(given.min())) and at_most(int(given.max()) + 1, size)
        ):
            raise AxisError(f"an index is out of range for an axis of size {size}")
        return x._graph.constant(given.astype(index_type(size)))
    for index in (int(given.min()), int(given.max())) if given.size else ():
        if not -size <= index < size:
            raise AxisError(f"index {index} is out of range for an axis of size {size}")
    return x._graph.constant(np.asarray(given.astype(INT64) % max(size, 1), index_type(size)))


def merged_indices(x: Expression, indices: Sequence[Operand], sizes: Shape) -> Expression:
    """Broadcasts indices into axes of `sizes`, and merges them into one for the merged axis."""
    if len(sizes) == 1:
        return checked_indices(x, indices[0], sizes[0])
    dtype = index_type(math.prod(sizes))
    merged = tensor(0, x._graph, dtype)
    for axis, (given, size) in enumerate(zip(indices, sizes, strict=True)):
        index = checked_indices(x, given, size)
        if isinstance(given, Expression) or not is_fixed(given, size):
            index = cast(index, promote_types(index.dtype, index_type(size)))
            index = clip(where(index < 0, index + size, index), 0, size - 1)
        merged = cast(index, dtype) if axis == 0 else merged * size + cast(index, dtype)
    return merged


def gathered(x: Expression, index: Expression, axis: int) -> Expression:
    picked = apply("gather", x, reshaped(index, (index.size,)), axes=(axis,))
    return reshaped(picked, replaced(x.shape, axis, *index.shape))


class Span(NamedTuple):
    """`count` positions from `start`, `step` apart."""

    start: int
    count: int  # type: ignore[assignment]
    step: int = 1


class Subscript(NamedTuple):
    """A key of `x[key]`, resolved against the shape of `x`."""

    shape: Shape  # that of x, with an axis of size 1 for each None
    spans: list[Span]  # for each of those axes, what a slice or a lone integer keeps
    dropped: list[int]  # the axes of lone integers
    indices: dict[int, Operand]  # the advanced index of an axis
    place: int  # where the result has the broadcast axes of the advanced indices


def _key_item(item: Any) -> Any:
    if (
        item is None
        or item is Ellipsis
        or isinstance(item, slice | Size | Expression)
        or type(item) is int
    ):
        return item
    array = operand_array(item)
    if array.dtype == BOOL:
        return array
    return _integer_indices(array) if array.ndim else int(_integer_indices(array))


def is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray | Expression) and item.dtype == BOOL


def _axes_consumed(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if is_mask(item) else 1


def _from_start(place: int, size: int) -> int:
    """`place`, which counts from the end if it is negative."""
    return place + size * is_negative(place)


def _bound(value: Any, item: slice, size: int) -> int:
    try:
        place = value if isinstance(value, int) else extent(value, "a bound")
    except DTypeError:
        raise IndexTypeError(f"the bounds of {item} must be integers") from None
    if is_fixed(place) and abs(place) > MAX_TENSOR_BYTES:
        return size if place > 0 else -1
    if max(map(abs, bounds(place))) >= 2**63:
        place = smaller(larger(place, -2 * MAX_TENSOR_BYTES), 2 * MAX_TENSOR_BYTES)
    return _from_start(place, size)


def span_of(item: slice | int, size: int) -> Span:
    """What a slice or an integer keeps of an axis."""
    if not isinstance(item, slice):
        if not (at_most(-size, item) and at_most(item + 1, size)):
            raise AxisError(f"index {item} is out of range for an axis of size {size}")
        return Span(_from_start(item, size), 1)
    step = 1 if item.step is None else item.step
    step = step if isinstance(step, int) else integer(step, "the step of a slice")
    if step == 0:
        raise ArgumentError("the step of a slice cannot be 0")
    step = max(-MAX_TENSOR_BYTES, min(step, MAX_TENSOR_BYTES))
    start, stop = [None if x is None else _bound(x, item, size) for x in (item.start, item.stop)]
    if step > 0:
        start = 0 if start is None else larger(start, 0)
        reach = (size if stop is None else smaller(stop, size)) - start
    else:
        start = size - 1 if start is None else smaller(start, size - 1)
        reach = start - (-1 if stop is None else larger(stop, -1))
    count = ((reach if same(reach, size) else larger(reach, 0)) + abs(step) - 1) // abs(step)
    if is_fixed(count) and count <= 1:
        return Span(start if count else 0, count)
    return Span(start, count, step)


def _per_axis(shape: Shape, items: list[Any]) -> list[tuple[int, Any]]:
    """(size, slice or index) for each axis, with None, the ellipsis and masks spelled out."""
    spare = len(shape) - sum(_axes_consumed(item) for item in items)
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise AxisError(f"too many indices for a tensor of {len(shape)} axes")
    sizes, axes = iter(shape), list[tuple[int, Any]]()
    for item in items if ellipses else [*items, Ellipsis]:
        if item is None:
            axes.append((1, slice(None)))
        elif item is Ellipsis:
            axes += [(next(sizes), slice(None)) for _ in range(spare)]
        elif is_mask(item):
            covered = tuple([next(sizes) for _ in item.shape])
            if not shapes_agree(covered, item.shape):
                raise AxisError(f"a mask of shape {item.shape} does not fit the axes {covered}")
            is_computed = isinstance(item, Expression)
            columns = true_coordinates(item) if is_computed else np.atleast_1d(item).nonzero()
            axes += zip(covered or (1,), columns, strict=True)
        else:
            axes.append((next(sizes), item))
    return axes


def resolve(shape: Shape, key: Any) -> Subscript:
    items = [_key_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    axes = _per_axis(shape, items)
    indices = {
        a: item for a, (_, item) in enumerate(axes) if not isinstance(item, slice | int | Size)
    }
    dropped = [a for a, (_, item) in enumerate(axes) if isinstance(item, int | Size)]
    spans = [Span(0, n) if a in indices else span_of(item, n) for a, (n, item) in enumerate(axes)]
    # As in NumPy, integers count as advanced indices here, and separated ones go to the front.
    advanced = [
        i for i, item in enumerate(items) if isinstance(item, int | Size | np.ndarray | Expression)
    ]
    adjacent = bool(indices) and advanced[-1] - advanced[0] < len(advanced)
    place = min([*indices, *dropped]) if adjacent else 0
    return Subscript(tuple([n for n, _ in axes]), spans, dropped, indices, place)


def _basic(x: Expression, subscript: Subscript) -> Expression:
    x, spans = reshaped(x, subscript.shape), subscript.spans
    if all(same_shape(span, Span(0, size)) for span, size in zip(spans, x.shape, strict=True)):
        return x
    starts, counts, steps = zip(*spans, strict=True)
    return apply("slice", x, starts=starts, steps=steps, shape=counts)


@operator
def getitem(x: Expression, key: Any) -> Expression:
    subscript = resolve(x.shape, key)
    x, indices, place = _basic(x, subscript), subscript.indices, subscript.place
    kept = [a for a in range(x.ndim) if a not in subscript.dropped and a not in indices]
    sizes = [x.shape[a] for a in kept]
    if not indices:
        return reshaped(x, sizes)
    indexed = tuple([x.shape[a] for a in indices])
    index = merged_indices(x, list(indices.values()), indexed)
    x = permuted(x, [*kept[:place], *indices, *subscript.dropped, *kept[place:]])
    return gathered(reshaped(x, [*sizes[:place], math.prod(indexed), *sizes[place:]]), index, place)


@operator
def take(
    x: Operand, indices: Operand, axis: int | None = None, *, mode: str = "raise"
) -> Expression:
    """The slices at `indices` along `axis`, or the elements of the flattened tensor.

    With `mode` "wrap" or "clip", an index out of range wraps around or is limited to the axis.

    >>> run(dmlx.take(constant([10, 20, 30]), [[0, -1]]))
    [[10, 30]]
    """
    require_choice(mode, ("raise", "wrap", "clip"), "mode")
    x, axis = flat_or_along(tensor(x, graph_of(x, indices)), axis)
    size = x.shape[axis]
    if mode != "raise" and not same(size, 0):
        index = tensor(_integer_indices(indices), x._graph)
        index = index if index.dtype.itemsize == 8 else cast(index, INT64)
        indices = index % size if mode == "wrap" else clip(index, 0, size - 1)
    return gathered(x, checked_indices(x, indices, size), axis)


def element_indices(x: Expression, indices: Operand, axis: int, shape: Shape) -> Expression:
    """For each place in `shape`, the flat position in `x` with `indices` as its index on `axis`."""
    dtype = index_type(x.size)
    index = merged_indices(x, [0, indices], (1, x.shape[axis]))
    flat = cast(index, dtype) * math.prod(x.shape[axis + 1 :])
    for a, size in enumerate(shape):
        if a != axis and not same(x.shape[a], 1):
            # An axis that turns out to have one element broadcasts.
            stride = math.prod(x.shape[a + 1 :]) * smaller(larger(x.shape[a] - 1, 0), 1)
            steps = cast(positions(x, size), dtype) * stride
            flat = flat + along(steps, a, x.ndim)
    return broadcasted(flat, shape)


def shape_of_indices(x: Expression, indices: Operand) -> Shape:
    shape: Shape = _integer_indices(indices).shape
    if len(shape) != x.ndim:
        raise ShapeError(f"indices of shape {shape} need as many axes as {x.shape}")
    return shape


def shape_within(x: Expression, index: Operand, axis: int) -> Shape:
    """The shape of `index`, which by PyTorch's rule may be larger than `x` only on `axis`."""
    shape = shape_of_indices(x, index)
    if any(a != axis and not at_most(size, x.shape[a]) for a, size in enumerate(shape)):
        raise ShapeError(f"indices of shape {shape} may exceed {x.shape} only on axis {axis}")
    return shape


@operator
def take_along_axis(x: Operand, indices: Operand, axis: int | None = -1) -> Expression:
    """Picks one element along `axis` for each index. The other axes broadcast.

    >>> run(dmlx.take_along_axis(constant([[1, 2], [3, 4]]), [[1], [0]], axis=1))
    [[2], [3]]
    """
    x, axis = flat_or_along(tensor(x, graph_of(x, indices)), axis)
    shape = common_shape(replaced(x.shape, axis, 1), shape_of_indices(x, indices))
    return gathered(reshaped(x, (x.size,)), element_indices(x, indices, axis, shape), 0)


@operator
def gather(x: Operand, dim: int, index: Operand) -> Expression:
    """`torch.gather`: like `take_along_axis`, but the result has the shape of `index`."""
    x = tensor(x, graph_of(x, index))
    axis = axis_index(dim, x.ndim)
    flat = element_indices(x, index, axis, shape_within(x, index, axis))
    return gathered(reshaped(x, (x.size,)), flat, 0)


def coordinates(x: Expression, indices: Operand, first_axis: int) -> list[Operand]:
    """The columns of `indices`, whose last axis runs over axes of `x` from `first_axis`."""
    given = _integer_indices(indices)
    if given.ndim <= first_axis or not 0 < given.shape[-1] <= x.ndim - first_axis:
        raise ShapeError(f"indices of shape {given.shape} do not hold coordinates in {x.shape}")
    return [given[..., column] for column in range(given.shape[-1])]


@operator
def gather_nd(x: Operand, indices: Operand, batch_dims: int = 0) -> Expression:
    """The slices whose leading coordinates lie along the last axis of `indices`.

    The first `batch_dims` axes of `x` and `indices` are paired.

    >>> run(dmlx.gather_nd(constant([[1, 2], [3, 4]]), [[0, 1], [1, 0]]))
    [2, 3]
    """
    x, batch_dims = tensor(x, graph_of(x, indices)), at_least(0, batch_dims, "batch_dims")
    columns, shape = coordinates(x, indices, batch_dims), _integer_indices(indices).shape[:-1]
    if not shapes_agree(shape[:batch_dims], x.shape[:batch_dims]):
        raise ShapeError(f"the batch axes {x.shape[:batch_dims]} and {shape[:batch_dims]} differ")
    batches = [along(positions(x, shape[a]), a, len(shape)) for a in range(batch_dims)]
    return getitem(x, (*batches, *columns))


@operator
def embedding(indices: Operand, weight: Operand) -> Expression:
    """The rows of the table `weight` at `indices`."""
    weight = tensor(weight, graph_of(indices, weight))
    require_rank(weight, 2, "weight")
    return take(weight, indices, 0)


@operator
def one_hot(indices: Operand, num_classes: int) -> Expression:
    """int64 rows of `num_classes` with a 1 at each index; all 0 for an index out of range.

    >>> run(dmlx.one_hot(constant([2, 0]), 3))
    [[0, 0, 1], [1, 0, 0]]
    """
    x = _integer_indices(tensor(indices))
    classes = positions(x, extent_from(1, num_classes, "num_classes"))
    return cast(reshaped(x, (*x.shape, 1)) == classes, INT64)
