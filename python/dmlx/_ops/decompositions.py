"""QR, singular values and symmetric eigenvalues, and least squares by way of them.

QR is Householder's. The other two rotate pairs of vectors until all are orthogonal, by Jacobi's
method, which turns half of the vectors at once. A singular vector or an eigenvector may have the
opposite sign to NumPy's.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import agree, larger, smaller
from . import reductions
from .building import (
    Operand,
    at_least,
    broadcasted,
    cast,
    filled,
    operator,
    promote,
    read_sizes,
    require_choice,
    require_rank,
    require_shape,
    sliced,
    tensor,
    tensors,
    widened,
)
from .control import while_loop
from .dtypes import BOOL, FLOAT64, INT32
from .indexing import positions, take, take_along_axis
from .linear_algebra import State, column_of, repeated, row_of, square_matrices
from .logic import copysign, where
from .movement import concatenate, pad_or_crop, stack, tril, triu
from .sorting import argsort
from .statistics import as_float
from .transcendental import hypot, rsqrt, sqrt
from .views import diagonal

_MOST_SWEEPS = 40  # convergence is quadratic, and takes about 10


class QRResult(NamedTuple):
    Q: Expression
    R: Expression


class SVDResult(NamedTuple):
    U: Expression
    S: Expression
    Vh: Expression


class EighResult(NamedTuple):
    eigenvalues: Expression
    eigenvectors: Expression


def _matrices(a: Operand) -> Expression:
    a = as_float(a)
    require_rank(a, 2)
    return a


def _eye(like: Expression, rows: int, columns: int) -> Expression:
    ones = cast(positions(like, rows)[:, None] == positions(like, columns), like.dtype)
    return broadcasted(ones, (*like.shape[:-2], rows, columns))


def _scale(a: Expression) -> Expression:
    """What brings each matrix into a range in which squares neither overflow nor vanish."""
    largest = reductions.vector_norm(a, axis=(-2, -1), keepdims=True, ord=np.inf)
    return where(largest == 0, 1, largest)


def _householder(a: Expression, width: int) -> tuple[Expression, Expression]:
    """The first `width` columns of Q, and as many rows of R, with LAPACK's signs."""
    height, steps = a.shape[-2], smaller(*a.shape[-2:])
    rows, columns, scale = positions(a, height)[:, None], positions(a, a.shape[-1]), _scale(a)

    def reflected(x: Expression, normal: Expression) -> Expression:
        return x - 2 * normal * (normal.mT @ x)

    def clear(k: Expression, r: Expression, normals: Expression) -> State:
        column = column_of(r, k)
        head, tail = row_of(column, k), where(rows > k, column, 0)
        rest = reductions.vector_norm(tail, axis=-2, keepdims=True)
        head = head + copysign(hypot(head, rest), head)
        normal = where(rest == 0, 0, where(rows == k, head, tail) / hypot(head, rest))
        return reflected(r, normal), where(columns == k, normal, normals)

    r, normals = repeated(steps, clear, a / scale, filled(a._graph, a.shape, 0, a.dtype))
    [q] = repeated(
        steps,
        lambda done, q: (reflected(q, column_of(normals, steps - 1 - done)),),
        _eye(a, height, width),
    )
    return q, triu(sliced(r, a.ndim - 2, 0, width)) * scale


@operator
def qr(a: Operand, mode: str = "reduced") -> Any:
    require_choice(mode, ("reduced", "complete", "r"), "mode")
    a = _matrices(a)
    width = a.shape[-2] if mode == "complete" else smaller(*a.shape[-2:])
    q, r = [cast(part, a.dtype) for part in _householder(widened(a), width)]
    return r if mode == "r" else QRResult(q, r)


def _orthogonalized(vectors: Expression) -> tuple[Expression, Expression]:
    """The rows of `vectors` turned until they are orthogonal, and the rotation that does that."""
    count, length, scale = int(vectors.shape[-2]), vectors.shape[-1], _scale(vectors)
    half, eps = (count + 1) // 2, float(np.finfo(vectors.dtype).eps)
    if count < 2:
        return vectors, _eye(vectors, count, count)
    # As in a round-robin tournament, the first row stays and the others move round it.
    ring = [*range(1, half), *range(2 * half - 1, half - 1, -1)]
    moves = np.arange(2 * half)
    moves[ring] = np.roll(ring, 1)

    def rotate(_: Expression, rows: Expression, turned: Expression) -> State:
        top, bottom = rows[..., :half, :], rows[..., half:, :]
        x, y = top[..., :length], bottom[..., :length]
        xx, yy, xy = [reductions.sum(p, -1, keepdims=True) for p in (x * x, y * y, x * y)]
        is_oblique = (abs(xy) > 4 * eps * sqrt(xx) * sqrt(yy)) & (xx > eps**4) & (yy > eps**4)
        cotangent = (yy - xx) / (2 * xy)  # of twice the angle
        tangent = 1 / (cotangent + copysign(hypot(cotangent, 1), cotangent))
        tangent = where(is_oblique, tangent, 0)
        # Adding only the change keeps a small turn from stretching the rows by its rounding.
        cosine = rsqrt(1 + tangent * tangent)
        sine = tangent * cosine
        lean = sine / (1 + cosine)
        parts = [top - sine * (bottom + lean * top), bottom + sine * (top - lean * bottom)]
        return take(concatenate(parts, -2), moves, -2), turned | reductions.any(is_oblique)

    def sweep(state: State) -> State:
        still = filled(vectors._graph, (), False, BOOL)
        return *repeated(2 * half - 1, rotate, state[0], still), state[2] + 1

    rows = concatenate([vectors / scale, _eye(vectors, count, count)], -1)
    start = (pad_or_crop(rows, [(0, count % 2), (0, 0)]), np.True_, np.int32(0))
    rows = while_loop(lambda state: state[1] & (state[2] < _MOST_SWEEPS), sweep, start)[0]
    return rows[..., :count, :length] * scale, rows[..., :count, length:]


def _singular(a: Expression, full_matrices: bool) -> State:
    if a.shape[-2] < a.shape[-1]:
        u, s, vh = _singular(a.mT, full_matrices)
        return vh.mT, s, u.mT
    rows, vh = _orthogonalized(a.mT)
    scale = _scale(rows)
    lengths = reductions.vector_norm(rows / scale, axis=-1, keepdims=True) * scale
    order = argsort(lengths, -2, descending=True)
    rows, lengths, vh = [take_along_axis(x, order, -2) for x in (rows, lengths, vh)]
    # Unlike dividing by the lengths, this finds directions for those that are 0.
    u, r = _householder(rows.mT, a.shape[-2] if full_matrices else a.shape[-1])
    return u, lengths[..., 0], where(diagonal(r, 0, -2, -1)[..., None] < 0, -vh, vh)


@operator
def svd(
    a: Operand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = _matrices(a)
    parts = SVDResult(*[cast(part, a.dtype) for part in _singular(widened(a), full_matrices)])
    return parts if compute_uv else parts.S


@operator
def svdvals(x: Operand) -> Expression:
    return tensor(svd(x, False, False))


@operator
def eigh(a: Operand, UPLO: str = "L") -> EighResult:
    require_choice(UPLO, ("L", "U"), "UPLO")
    given = square_matrices(a)
    a = widened(given if UPLO == "L" else given.mT)
    scale = _scale(tril(a))
    a = (tril(a) + tril(a, -1).mT) / scale
    # Once no eigenvalue is negative, the singular vectors are the eigenvectors.
    shift = reductions.vector_norm(a, axis=(-2, -1), keepdims=True)
    _, rows = _orthogonalized(a + shift * _eye(a, *a.shape[-2:]))
    values = reductions.sum(rows @ a * rows, -1, keepdims=True) * scale
    order = argsort(values, -2)
    values, rows = [cast(take_along_axis(x, order, -2), given.dtype) for x in (values, rows)]
    return EighResult(values[..., 0], rows.mT)


@operator
def eigvalsh(a: Operand, UPLO: str = "L") -> Expression:
    return eigh(a, UPLO).eigenvalues


def _significant(a: Expression, s: Expression, rtol: Any) -> Expression:
    """Which singular values stand out from rounding error, or exceed `rtol` times the largest."""
    if rtol is None:
        rtol = tensor(larger(*a.shape[-2:]), s._graph, s.dtype) * float(np.finfo(s.dtype).eps)
    return s > s[..., :1] * tensor(rtol, s._graph, s.dtype)[..., None]


@operator
def pinv(a: Operand, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Expression:
    """Without a tolerance, it drops what `matrix_rank` does: NumPy's 1e-15 would keep noise."""
    a = _matrices(a)
    u, s, vh = _singular(widened(a), False)
    inverses = where(_significant(a, s, rtol if rcond is None else rcond), 1 / s, 0)
    return cast(vh.mT * inverses[..., None, :] @ u.mT, a.dtype)


@operator
def matrix_rank(
    A: Operand, tol: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> Expression:
    a = _matrices(A)
    s = _singular(widened(a), False)[1]
    counts = _significant(a, s, rtol) if tol is None else s > tensor(tol, s._graph)[..., None]
    return reductions.count_nonzero(counts, -1)


@operator
def lstsq(a: Operand, b: Operand, rcond: float | None = None) -> State:
    given, b = promote(*map(as_float, tensors(a, b)))
    if given.ndim != 2 or b.ndim not in (1, 2) or not agree(given.shape[0], b.shape[0]):
        raise ShapeError("needs a matrix, and a vector or a matrix with as many rows")
    a, right = widened(given), widened(b if b.ndim == 2 else b[:, None])
    u, s, vh = _singular(a, False)
    counts = _significant(a, s, rcond if rcond is None or rcond >= 0 else np.finfo(s.dtype).eps)
    x = vh.T @ where(counts[:, None], u.T @ right / s[:, None], 0)
    rank = reductions.sum(counts, dtype=INT32)
    # NumPy gives residuals only for a system that has full rank and more equations than unknowns.
    has_residuals = (rank == a.shape[1]) & (rank < a.shape[0])
    [count] = read_sizes(cast(has_residuals, INT32) * right.shape[1], "residuals", low=0)
    residuals = sliced(reductions.sum((a @ x - right) ** 2, 0), 0, 0, count)
    x = x if b.ndim == 2 else x[:, 0]
    return cast(x, b.dtype), cast(residuals, b.dtype), rank, cast(s, b.dtype)


@operator
def vander(x: Operand, N: int | None = None, increasing: bool = False) -> Expression:
    x = tensor(x)
    x = cast(require_shape(x, (x.size,), "x"), np.promote_types(x.dtype, int))
    powers = [filled(x._graph, x.shape, 1, x.dtype)]
    for _ in range(1, at_least(1, x.size if N is None else N, "N")):
        powers.append(powers[-1] * x)
    return stack(powers if increasing else powers[::-1], 1)


@operator
def polyfit(
    x: Operand, y: Operand, deg: int, rcond: float | None = None, *, w: Operand | None = None
) -> Expression:
    x, y = promote(x, y, dtype=FLOAT64)
    terms = vander(x, at_least(0, deg, "deg") + 1)
    if w is not None:
        w = require_shape(tensor(w, x._graph, FLOAT64), x.shape, "w")
        terms, y = terms * w[:, None], (y.T * w).T
    lengths = reductions.vector_norm(terms, axis=0)
    return (lstsq(terms / lengths, y, rcond)[0].T / lengths).T
