"""Matrix products and contractions."""

from __future__ import annotations

import math
from typing import Any

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import agree, shapes_agree
from . import reductions
from .building import (
    Ints,
    Operand,
    apply,
    at_least,
    axis_indices,
    broadcasted,
    cast,
    common_shape,
    operator,
    permuted,
    promote,
    reshaped,
    tensors,
    widened,
)
from .dtypes import BOOL, INT32, is_float
from .meanings import means
from .views import broadcast_to, diagonal, moveaxis, ravel


@operator
def matmul(x1: Operand, x2: Operand) -> Expression:
    """`x1 @ x2`: matrices in the last two axes, with the leading axes broadcast.

    A vector is a row on the left and a column on the right.

    >>> run(dmlx.matmul(constant([[1, 2], [3, 4]]), [1, 10]))
    [21, 43]
    """
    a, b = promote(x1, x2)
    if a.dtype == BOOL:
        return matmul(cast(a, INT32), cast(b, INT32)) != 0
    if a.ndim == 0 or b.ndim == 0:
        raise ShapeError("an operand has no axes; use multiply for a scalar")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    left = a if rows else reshaped(a, (1, *a.shape))
    right = b if columns else reshaped(b, (*b.shape, 1))
    if not agree(left.shape[-1], right.shape[-2]):
        raise ShapeError(
            f"cannot multiply {a.shape} by {b.shape}: "
            f"the inner sizes {left.shape[-1]} and {right.shape[-2]} must match"
        )
    batch = common_shape(left.shape[:-2], right.shape[:-2])
    product = apply("mat_mul", *[broadcasted(x, batch + x.shape[-2:]) for x in (left, right)])
    return reshaped(means(product, "mat_mul", left, right), batch + rows + columns)


@operator
def linear(x: Operand, weight: Operand, bias: Operand | None = None) -> Expression:
    """`x @ weight.T + bias`, for a `weight` of shape [outputs, inputs].

    >>> run(dmlx.linear(constant([1, 2]), [[1, 1], [0, 3]], [10, 20]))
    [13, 26]
    """
    x, weight = tensors(x, weight)
    if weight.ndim not in (1, 2) or not shapes_agree(x.shape[-1:], weight.shape[-1:]):
        raise ShapeError(f"a weight [outputs, inputs] of {weight.shape} does not fit {x.shape}")
    product = matmul(x, weight.T)
    return product if bias is None else product + bias


def scaled_product(
    a: Expression, b: Expression, c: Expression | None, alpha: Any, beta: Any
) -> Expression:
    """BLAS's `alpha * (a @ b) + beta * c`, which does not read `c` if `beta` is 0."""
    dtype = a.dtype
    if is_float(dtype) and (alpha != 1 or beta not in (0, 1)):  # more than a bias would round twice
        a, c = widened(a), c if c is None else widened(c)
    y = matmul(a, b)
    if not is_float(dtype):  # a float factor would cost large integers their last digits
        alpha, beta = (int(factor) if factor % 1 == 0 else factor for factor in (alpha, beta))
    if alpha != 1:
        y = y * alpha
    if c is not None and beta != 0:
        y = y + broadcast_to(c if beta == 1 else c * beta, y.shape)
    return y.astype(dtype)


@operator
def tensordot(a: Operand, b: Operand, axes: int | tuple[Ints, Ints] = 2) -> Expression:
    """Sums products over the last `axes` of `a` and the first of `b`, or over two lists of axes."""
    a, b = promote(a, b)
    if not isinstance(axes, tuple | list):
        count = at_least(0, axes, "axes")
        axes = (range(-count, 0), range(count))
    left, right = axis_indices(axes[0], a.ndim), axis_indices(axes[1], b.ndim)
    summed = [a.shape[axis] for axis in left]
    if not shapes_agree(summed, [b.shape[axis] for axis in right]):
        raise ShapeError(f"the axes {left} of {a.shape} and {right} of {b.shape} differ in size")
    a = permuted(a, [*[axis for axis in range(a.ndim) if axis not in left], *left])
    b = permuted(b, [*right, *[axis for axis in range(b.ndim) if axis not in right]])
    rows, columns = a.shape[: a.ndim - len(left)], b.shape[len(right) :]
    if not summed:
        return reshaped(a, rows + (1,) * b.ndim) * b
    depth = math.prod(summed)
    product = matmul(reshaped(a, (*rows, depth)), reshaped(b, (depth, math.prod(columns))))
    return reshaped(product, rows + columns)


@operator
def dot(a: Operand, b: Operand) -> Expression:
    """Sums products over the last axis of `a` and the second last, or only, axis of `b`."""
    a, b = tensors(a, b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


@operator
def inner(a: Operand, b: Operand) -> Expression:
    """Sums products over the last axis of each operand."""
    a, b = tensors(a, b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@operator
def outer(a: Operand, b: Operand) -> Expression:
    """The matrix of products of the flattened operands."""
    a, b = tensors(a, b)
    return tensordot(ravel(a), ravel(b), 0)


@operator
def vecdot(x1: Operand, x2: Operand, *, axis: int = -1) -> Expression:
    """The dot products of the vectors along `axis`. The other axes broadcast."""
    a, b = [moveaxis(x, axis, -1) for x in tensors(x1, x2)]
    return matmul(a[..., None, :], b[..., None])[..., 0, 0]


@operator
def trace(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Expression:
    """The sum of `diagonal`."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1)
