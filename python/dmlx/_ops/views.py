"""Operators that show the same elements in another arrangement."""

from __future__ import annotations

import math

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import agree, at_most, bounds, is_fixed, is_zero, larger, same, smaller
from .building import (
    Ints,
    Operand,
    Shape,
    apply,
    axis_index,
    axis_indices,
    broadcasted,
    common_shape,
    extents,
    integer,
    integers,
    operator,
    permuted,
    require_choice,
    require_rank,
    reshaped,
    sliced,
    tensor,
    tensors,
)
from .dtypes import index_type


def _resolved(sizes: Shape, count: int) -> Shape:
    """With the size that is -1, which data may decide too, made to give `count` elements."""
    missing = [0 if bounds(size)[0] >= 0 else is_zero(size + 1) for size in sizes]
    if all(same(flag, 0) for flag in missing) or sum(same(flag, 1) for flag in missing) > 1:
        return sizes
    known = [
        larger(size, -size) if not is_fixed(flag) else 1 if flag else size
        for size, flag in zip(sizes, missing, strict=True)
    ]
    product = math.prod(known)
    if is_fixed(product) and product <= 0:
        return sizes
    return tuple(
        [n + flag * (count // product - 1) for n, flag in zip(known, missing, strict=True)]
    )


@operator
def reshape(x: Operand, shape: Ints, order: str = "C") -> Expression:
    """The same elements in another shape, one of whose sizes may be -1.

    >>> dmlx.reshape(constant(np.zeros((2, 6))), (3, -1)).shape
    (3, 4)
    """
    x, sizes = tensor(x), extents(shape, "a size")
    require_choice(order, ("C", "F"), "order")
    resolved = _resolved(sizes, x.size)
    if not (all(at_most(0, size) for size in resolved) and agree(math.prod(resolved), x.size)):
        raise ShapeError(f"cannot arrange the {x.size} elements of {x.shape} as {sizes}")
    return reshaped(x, resolved) if order == "C" else reshaped(x.T, resolved[::-1]).T


@operator
def ravel(x: Operand, order: str = "C") -> Expression:
    """All elements along one axis."""
    return reshape(x, tensor(x).size, order)


@operator
def flatten(x: Operand, start_dim: int = 0, end_dim: int = -1) -> Expression:
    """Merges the axes from `start_dim` to `end_dim`, both included, as `torch.flatten` does.

    >>> dmlx.flatten(constant(np.zeros((2, 3, 4))), 1).shape
    (2, 12)
    """
    x = tensor(x)
    shape = x.shape or (1,)
    first, last = axis_index(start_dim, len(shape)), axis_index(end_dim, len(shape))
    if first > last:
        raise ShapeError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    return reshaped(x, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@operator
def squeeze(x: Operand, axis: Ints | None = None) -> Expression:
    """Removes the given axes of size 1, or all of them."""
    x = tensor(x)
    axes = axis_indices(axis, x.ndim)
    if axis is not None and not all(agree(x.shape[a], 1) for a in axes):
        raise ShapeError(f"axis {axis} of {x.shape} does not have size 1")
    dropped = [a for a in axes if axis is not None or x.shape[a] == 1]
    return reshaped(x, [size for a, size in enumerate(x.shape) if a not in dropped])


@operator
def expand_dims(x: Operand, axis: Ints) -> Expression:
    """Inserts axes of size 1 at the given positions of the result."""
    x = tensor(x)
    rank = x.ndim + len(integers(axis, "an axis"))
    axes, sizes = axis_indices(axis, rank), iter(x.shape)
    return reshaped(x, [1 if a in axes else next(sizes) for a in range(rank)])


@operator
def transpose(x: Operand, axes: Ints | None = None) -> Expression:
    """Puts axis `axes[i]` at position i. By default, reverses the axes.

    >>> dmlx.transpose(constant(np.zeros((2, 3, 4))), (2, 0, 1)).shape
    (4, 2, 3)
    """
    x = tensor(x)
    order = range(x.ndim)[::-1] if axes is None else axis_indices(axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"the axes {axes} are not a permutation of {x.ndim} axes")
    return permuted(x, order)


@operator
def swapaxes(x: Operand, axis1: int, axis2: int) -> Expression:
    """Exchanges two axes."""
    x = tensor(x)
    first, second = axis_index(axis1, x.ndim), axis_index(axis2, x.ndim)
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return permuted(x, order)


@operator
def matrix_transpose(x: Operand) -> Expression:
    """Exchanges the last two axes."""
    require_rank(tensor(x), 2)
    return swapaxes(x, -1, -2)


@operator
def moveaxis(x: Operand, source: Ints, destination: Ints) -> Expression:
    """Moves axes to new positions, and keeps the order of the others."""
    x = tensor(x)
    sources, destinations = axis_indices(source, x.ndim), axis_indices(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ShapeError(f"the source {source} and the destination {destination} differ in length")
    moved = dict(zip(destinations, sources, strict=True))
    others = (a for a in range(x.ndim) if a not in sources)
    return permuted(x, [moved[a] if a in moved else next(others) for a in range(x.ndim)])


@operator
def broadcast_to(x: Operand, shape: Ints) -> Expression:
    """Repeats `x` along new leading axes and along its axes of size 1."""
    return broadcasted(tensor(x), extents(shape, "a size"))


@operator
def broadcast_arrays(*operands: Operand) -> tuple[Expression, ...]:
    """The operands, each broadcast to their common shape."""
    parts = tensors(*operands)
    shape = common_shape(*[x.shape for x in parts])
    return tuple([broadcasted(x, shape) for x in parts])


@operator
def flip(x: Operand, axis: Ints | None = None) -> Expression:
    """Reverses the order of the elements along the given axes, or along all."""
    x = tensor(x)
    for a in axis_indices(axis, x.ndim):
        x = sliced(x, a, x.shape[a] - 1, x.shape[a], -1)
    return x


@operator
def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Expression:
    """The elements at (i, i + `offset`) of two axes, along a new last axis.

    >>> run(dmlx.diagonal(constant([[1, 2, 3], [4, 5, 6]]), 1))
    [2, 6]
    """
    x, offset = tensor(x), integer(offset, "offset")
    require_rank(x, 2)
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    rows, columns = x.shape[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    count = larger(smaller(rows - row, columns - column), 0)
    if not is_fixed(columns):
        # A slice's step cannot vary.
        steps = x._graph._apply("iota", [], shape=(count,), dtype=index_type(rows * columns))
        places = steps * (columns + 1) + (row * columns + column)
        return apply("gather", flatten(x, -2), places, axes=(x.ndim - 2,))
    return sliced(flatten(x, -2), x.ndim - 2, row * columns + column, count, columns + 1)
