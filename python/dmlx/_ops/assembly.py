"""NumPy's conveniences for putting arrays together and taking them apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._errors import ArgumentError, ShapeError
from .._graph import Expression
from .._graph.sizes import at_most, larger
from .._runtime.arrays import as_dtype
from . import reductions
from .arithmetic import floor
from .building import (
    AxisError,
    Ints,
    Operand,
    along,
    axis_index,
    axis_indices,
    broadcasted,
    cast,
    common_type,
    extent_from,
    extents,
    filled,
    flat_or_along,
    graph_of,
    integer,
    integers,
    operator,
    promote,
    replaced,
    require_choice,
    require_rank,
    require_table,
    reshaped,
    tensor,
    tensors,
)
from .dtypes import BOOL, FLOAT64, is_float
from .indexing import positions, take
from .logic import isclose, isnan, where
from .movement import concatenate, pad_or_crop, split
from .views import broadcast_arrays, diagonal, flip, moveaxis, ravel, swapaxes


@operator
def diag(v: Operand, k: int = 0) -> Expression:
    """A matrix with the vector `v` on its diagonal `k`, or that diagonal of the matrix `v`.

    >>> run(dmlx.diag(constant([1, 2])))
    [[1, 0], [0, 2]]
    """
    v, k = tensor(v), integer(k, "k")
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ShapeError(f"takes a vector or a matrix, not the shape {v.shape}")
    by_column = pad_or_crop(v, [(max(k, 0), max(-k, 0))])
    places = positions(v, by_column.size)
    return where(places - places[:, None] == k, by_column, v.dtype.type(0))


@operator
def append(arr: Operand, values: Operand, axis: int | None = None) -> Expression:
    return concatenate(tensors(arr, values), axis)


def _rearranged(change: Callable[[Any], Any], size: int) -> Any:
    """What `change` makes of the positions along an axis."""
    require_table(size)
    try:
        return change(np.arange(size))
    except (IndexError, ValueError) as error:
        raise AxisError(str(error)) from None


@operator
def delete(arr: Operand, obj: Any, axis: int | None = None) -> Expression:
    x, axis = flat_or_along(tensor(arr, graph_of(arr, obj)), axis)
    if isinstance(obj, Expression):
        raise ArgumentError("the places must be known beforehand; select with a mask instead")
    return take(x, _rearranged(lambda places: np.delete(places, obj), x.shape[axis]), axis)


@operator
def insert(arr: Operand, obj: Any, values: Operand, axis: int | None = None) -> Expression:
    x, axis = flat_or_along(tensor(arr, graph_of(arr, obj, values)), axis)
    if isinstance(obj, Expression):
        raise ArgumentError("the places must be known beforehand")
    new, size = tensor(values, x._graph, x.dtype), x.shape[axis]
    new = reshaped(new, (1,) * (x.ndim - new.ndim) + new.shape)
    count = len(range(size)[obj]) if isinstance(obj, slice) else np.size(obj)
    if count == 1:
        new = new if isinstance(obj, slice) or np.ndim(obj) else moveaxis(new, 0, axis)
        count = new.shape[axis]
    order = _rearranged(lambda places: np.insert(places, obj, size + np.arange(count)), size)
    return take(
        concatenate([x, broadcasted(new, replaced(x.shape, axis, count))], axis), order, axis
    )


def _at_least(rank: int, x: Expression) -> Expression:
    if rank == 3 and x.ndim < 3:
        return _at_least(2, x)[..., None]
    return reshaped(x, (1,) * (rank - x.ndim) + x.shape)


@operator
def atleast_1d(x: Operand) -> Expression:
    return _at_least(1, tensor(x))


@operator
def atleast_2d(x: Operand) -> Expression:
    return _at_least(2, tensor(x))


@operator
def atleast_3d(x: Operand) -> Expression:
    return _at_least(3, tensor(x))


@operator
def column_stack(arrays: Sequence[Operand]) -> Expression:
    return concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in tensors(*arrays)], 1)


@operator
def dstack(arrays: Sequence[Operand]) -> Expression:
    return concatenate([_at_least(3, x) for x in tensors(*arrays)], 2)


@operator
def block(arrays: Any) -> Expression:
    def leaves(part: Any) -> list[Any]:
        return [x for item in part for x in leaves(item)] if isinstance(part, list) else [part]

    def depth(part: Any) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) else 0

    def joined(part: Any) -> Expression:
        if isinstance(part, list):
            return concatenate([joined(item) for item in part], -depth(part))
        x = tensor(part, graph)
        return reshaped(x, (1,) * (rank - x.ndim) + x.shape)

    graph = graph_of(*leaves(arrays))
    rank = max(depth(arrays), *map(np.ndim, leaves(arrays)))
    return joined(arrays)


@operator
def hsplit(x: Operand, indices_or_sections: Ints) -> list[Expression]:
    return split(x, indices_or_sections, min(tensor(x).ndim - 1, 1))


@operator
def vsplit(x: Operand, indices_or_sections: Ints) -> list[Expression]:
    require_rank(tensor(x), 2)
    return split(x, indices_or_sections, 0)


@operator
def dsplit(x: Operand, indices_or_sections: Ints) -> list[Expression]:
    return split(x, indices_or_sections, 2)


@operator
def fliplr(x: Operand) -> Expression:
    return flip(x, 1)


@operator
def flipud(x: Operand) -> Expression:
    return flip(x, 0)


@operator
def rot90(x: Operand, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Expression:
    x = tensor(x)
    first, second = axis_indices(axes, x.ndim)
    flipped = flip(x, [[], [second], [first, second], [first]][integer(k, "k") % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@operator
def sliding_window_view(x: Operand, window_shape: Ints, axis: Ints | None = None) -> Expression:
    x, widths = tensor(x), extents(window_shape, "window_shape")
    axes = [
        axis_index(a, x.ndim) for a in (range(x.ndim) if axis is None else integers(axis, "axis"))
    ]
    if len(axes) != len(widths):
        raise ShapeError(f"the window {widths} does not have a size for each of the axes {axes}")
    for a, width in zip(axes, widths, strict=True):
        if not (at_most(0, width) and at_most(width, x.shape[a])):
            raise ShapeError(f"a window of {width} does not fit an axis of size {x.shape[a]}")
        places = positions(x, x.shape[a] - width + 1)[:, None] + positions(x, width)
        x = moveaxis(take(x, places, a), a + 1, -1)
    return x


@operator
def meshgrid(
    *vectors: Operand, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Expression, ...]:
    require_choice(indexing, ("xy", "ij"), "indexing")
    rank = len(vectors)
    axes = [1, 0, *range(2, rank)] if indexing == "xy" and rank > 1 else range(rank)
    lines = [along(ravel(x), a, rank) for x, a in zip(tensors(*vectors), axes, strict=True)]
    return tuple(lines) if sparse else broadcast_arrays(*lines)


@operator
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Any:
    common, num = common_type(start, stop), extent_from(0, num, "num")
    low, high = broadcast_arrays(
        *promote(start, stop, dtype=common if is_float(common) else FLOAT64)
    )
    intervals = num - 1 if endpoint else num
    step = (high - low) / larger(intervals, 1)
    places = along(positions(low, num), 0, low.ndim + 1)
    points = cast(places, low.dtype) * step + low
    if endpoint:
        points = where(places == larger(intervals, 1), high, points)
    if dtype is not None:
        points = cast(points if is_float(as_dtype(dtype)) else floor(points), as_dtype(dtype))
    points = moveaxis(points, 0, axis)
    return (points, where(tensor(intervals, low._graph) > 0, step, np.nan)) if retstep else points


@operator
def select(
    condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0
) -> Expression:
    if len(condlist) != len(choicelist):
        raise ArgumentError(f"got {len(condlist)} conditions and {len(choicelist)} choices")
    graph, dtype = graph_of(*condlist, *choicelist, default), common_type(*choicelist, default)
    result = tensor(default, graph, dtype)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        result = where(condition, tensor(choice, graph, dtype), result)
    return result


@operator
def choose(a: Operand, choices: Any, *, mode: str = "raise") -> Expression:
    require_choice(mode, ("raise", "wrap", "clip"), "mode")
    options = list(choices)
    index = tensor(a, graph_of(a, *options))
    index = index % len(options) if mode == "wrap" else index
    return select([index <= i for i in range(len(options))], options, options[-1])


@operator
def allclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Expression:
    return reductions.all(isclose(a, b, rtol, atol, equal_nan))


@operator
def array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> Expression:
    a, b = tensors(a1, a2)
    if a.shape != b.shape:
        return filled(a._graph, (), False, BOOL)
    return reductions.all((a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b)
