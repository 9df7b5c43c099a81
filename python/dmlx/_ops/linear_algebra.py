"""Linear systems, determinants and the rest of `numpy.linalg` that needs no iteration.

Matrices lie in the last two axes. A device cannot raise in the middle of a run, so where NumPy
raises LinAlgError, the result holds infinities or NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import agree, hint, is_fixed
from . import reductions
from .arithmetic import sign
from .building import (
    Operand,
    broadcasted,
    cast,
    common_shape,
    filled,
    integer,
    operator,
    promote,
    require_rank,
    reshaped,
    tensor,
    tensors,
    widened,
)
from .control import scan
from .dtypes import INT32
from .indexing import positions, take, take_along_axis
from .logic import where
from .movement import concatenate, roll, tril
from .products import dot, matmul
from .statistics import as_float
from .transcendental import log, sqrt
from .views import diagonal, moveaxis

_MOST_UNROLLED = 4  # steps; a device then runs small matrices without the host

State: TypeAlias = tuple[Expression, ...]


class SlogdetResult(NamedTuple):
    sign: Expression
    logabsdet: Expression


def repeated(count: int, step: Callable[..., State], *state: Expression) -> State:
    """The state after `step(k, *state)` for each k below `count`."""
    if not is_fixed(count) or count > _MOST_UNROLLED:
        steps = cast(positions(state[0], count), INT32)
        return tuple(scan(lambda state, k: (step(k, *state), None), state, steps)[0])
    for k in range(count):
        state = step(tensor(k, state[0]._graph, INT32), *state)
    return state


def square_matrices(a: Operand) -> Expression:
    a = as_float(a)
    if a.ndim < 2 or not agree(*a.shape[-2:]):
        raise ShapeError(f"needs square matrices in the last two axes, not the shape {a.shape}")
    return a


def identity_like(a: Expression) -> Expression:
    places = positions(a, a.shape[-1])
    return broadcasted(cast(places[:, None] == places, a.dtype), a.shape)


def row_of(a: Expression, k: Expression) -> Expression:
    return take(a, k[None], -2)


def column_of(a: Expression, k: Expression) -> Expression:
    return take(a, k[None], -1)


def _eliminated(a: Expression) -> State:
    """Gaussian elimination with partial pivoting, of a matrix that may have more columns than rows.

    Gives the upper triangle, with leftovers beneath it, and the sign of the rows' permutation.
    """
    rows = positions(a, a.shape[-2])[:, None]

    def step(k: Expression, a: Expression, parity: Expression) -> State:
        best = reductions.argmax(where(rows >= k, abs(column_of(a, k)), -1), -2, keepdims=True)
        best = cast(best, INT32)
        pivot_row = take_along_axis(a, best, -2)
        a = where(rows == k, pivot_row, where(rows == best, row_of(a, k), a))
        pivot = column_of(pivot_row, k)
        cleared = a - column_of(a, k) / pivot * pivot_row
        return where((rows > k) & (pivot != 0), cleared, a), where(best == k, parity, -parity)

    return repeated(a.shape[-2], step, a, filled(a._graph, (*a.shape[:-2], 1, 1), 1, a.dtype))


def back_substituted(upper: Expression, b: Expression) -> Expression:
    size = upper.shape[-1]
    rows = positions(b, size)[:, None]

    def step(done: Expression, b: Expression) -> State:
        k = size - 1 - done
        column = column_of(upper, k)
        solved = row_of(b, k) / row_of(column, k)
        return (where(rows == k, solved, where(rows < k, b - column * solved, b)),)

    return repeated(size, step, b)[0]


@operator
def solve(a: Operand, b: Operand) -> Expression:
    """The x of `a @ x = b`. `b` is a vector if it has one axis, and else a stack of matrices.

    >>> run(dmlx.solve(constant([[0.0, 2.0], [4.0, 0.0]]), [6.0, 8.0]))
    [2.0, 3.0]
    """
    a, b = promote(*map(as_float, tensors(a, b)))
    size = square_matrices(a).shape[-1]
    require_rank(b, 1, "b")
    right = b[:, None] if b.ndim == 1 else b
    if not agree(right.shape[-2], size):
        raise ShapeError(f"b of shape {b.shape} does not fit matrices of size {size}")
    right = reshaped(right, (*right.shape[:-2], size, right.shape[-1]))
    batch = common_shape(a.shape[:-2], right.shape[:-2])
    both = concatenate([broadcasted(x, batch + x.shape[-2:]) for x in (a, right)], -1)
    both, _ = _eliminated(widened(both))
    x = cast(back_substituted(both[..., :size], both[..., size:]), a.dtype)
    return x[..., 0] if b.ndim == 1 else x


@operator
def inv(a: Operand) -> Expression:
    """The inverse of each matrix."""
    a = square_matrices(a)
    return solve(a, identity_like(a))


def pivots_of(a: Expression) -> tuple[Expression, Expression]:
    upper, parity = _eliminated(widened(a))
    return diagonal(upper, 0, -2, -1), parity[..., 0, 0]


@operator
def det(a: Operand) -> Expression:
    """The determinant of each matrix."""
    a = square_matrices(a)
    pivots, parity = pivots_of(a)
    return cast(reductions.prod(pivots, -1) * parity, a.dtype)


@operator
def slogdet(a: Operand) -> SlogdetResult:
    a = square_matrices(a)
    pivots, parity = pivots_of(a)
    signs, size = reductions.prod(sign(pivots), -1) * parity, reductions.sum(log(abs(pivots)), -1)
    return SlogdetResult(cast(signs, a.dtype), cast(size, a.dtype))


@operator
def cholesky(a: Operand, *, upper: bool = False) -> Expression:
    """The lower triangular L of `a = L @ L.T`, or with `upper` its transpose.

    It reads that triangle of `a` alone, and holds NaN unless `a` is positive definite.

    >>> run(dmlx.cholesky(constant([[4.0, 2.0], [2.0, 10.0]])))
    [[2.0, 0.0], [1.0, 3.0]]
    """
    a = square_matrices(a)
    columns = positions(a, a.shape[-1])

    def step(k: Expression, a: Expression) -> State:
        column = column_of(a, k)
        column = column / sqrt(row_of(column, k))
        return (where(columns == k, column, where(columns > k, a - column * column.mT, a)),)

    lower = tril(repeated(a.shape[-1], step, widened(a.mT if upper else a))[0])
    return cast(lower.mT if upper else lower, a.dtype)


@operator
def matrix_power(a: Operand, n: int) -> Expression:
    a, n = tensor(a), integer(n, "n")
    square_matrices(a)
    if n <= 0:
        return matrix_power(inv(a), -n) if n else identity_like(a)
    if n == 1:
        return a
    root = matrix_power(a, n // 2)
    return root @ root @ a if n % 2 else root @ root


@operator
def multi_dot(arrays: Sequence[Operand]) -> Expression:
    """Multiplies next the neighbours whose shared size is largest."""
    factors = tensors(*arrays)
    while len(factors) > 1:
        i = max(range(len(factors) - 1), key=lambda i: hint(factors[i].shape[-1]) or 0)
        factors[i : i + 2] = [matmul(factors[i], factors[i + 1])]
    return factors[0]


@operator
def cross(
    a: Operand, b: Operand, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Expression:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = [moveaxis(x, place, -1) for x, place in zip(promote(a, b), (axisa, axisb), strict=True)]
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ShapeError("needs two vectors of 3 elements, or two of 2")
    return moveaxis(roll(a * roll(b, -1, -1) - roll(a, -1, -1) * b, -1, -1), -1, axisc)


@operator
def kron(a: Operand, b: Operand) -> Expression:
    a, b = tensors(a, b)
    rank = max(a.ndim, b.ndim)
    outer, inner = [(1,) * (rank - x.ndim) + x.shape for x in (a, b)]
    product = reshaped(a, [k for n in outer for k in (n, 1)]) * reshaped(
        b, [k for n in inner for k in (1, n)]
    )
    return reshaped(product, [m * n for m, n in zip(outer, inner, strict=True)])


@operator
def vdot(a: Any, b: Any) -> Expression:
    return dot(np.conjugate(np.ravel(a)), np.ravel(b))
