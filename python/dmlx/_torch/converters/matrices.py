"""Determinants, inverses and linear systems."""

from __future__ import annotations

from typing import Any

from ... import _ops as ops
from ..._errors import UnsupportedError
from ..._ops.building import broadcasted, common_shape, or_filled
from ..._ops.linear_algebra import back_substituted, identity_like, pivots_of, slogdet
from ..registry import table


def _factors() -> Any:
    raise UnsupportedError("the LU factors, which this operator's gradient needs, are not kept")


def _info(has_failed: Any) -> Any:
    """LAPACK's: the place on the diagonal, from 1, where it first failed, or 0."""
    has_failed = or_filled(has_failed, -1, False)
    return ops.where(ops.any(has_failed, -1), ops.argmax(has_failed, -1) + 1, 0)


def _singularity(a: Any) -> Any:
    return lambda: _info(pivots_of(a)[0] == 0)


def _solve(a: Any, b: Any, *, left: bool, check_errors: bool) -> Any:
    if b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1]):
        x = ops.solve(a, b[..., None])[..., 0]
    else:
        x = ops.solve(a, b) if left else ops.solve(a.mT, b.mT).mT
    return x, _factors, _factors, _singularity(a)


def _solve_triangular(a: Any, b: Any, *, upper: bool, left: bool, unitriangular: bool) -> Any:
    if not left:
        return _solve_triangular(
            a.mT, b.mT, upper=not upper, left=True, unitriangular=unitriangular
        ).mT
    if unitriangular:
        a = ops.where(identity_like(a) == 1, 1, a)
    b = broadcasted(b, common_shape(a.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    if upper:
        return back_substituted(a, b)
    return ops.flip(back_substituted(ops.flip(a, (-2, -1)), ops.flip(b, -2)), -2)


def _cholesky(a: Any, *, upper: bool, check_errors: bool) -> Any:
    factor = ops.cholesky(a, upper=upper)
    return factor, lambda: _info(~(ops.diagonal(factor, 0, -2, -1) > 0))


def _cholesky_solve(b: Any, factor: Any, upper: bool) -> Any:
    lower = factor.mT if upper else factor
    b = _solve_triangular(lower, b, upper=False, left=True, unitriangular=False)
    return _solve_triangular(lower.mT, b, upper=True, left=True, unitriangular=False)


table(
    {
        "_linalg_det": lambda a: (ops.det(a), _factors, _factors),
        "_linalg_slogdet": lambda a: (*slogdet(a), _factors, _factors),
        "linalg_inv_ex": lambda a, check_errors: (ops.inv(a), _singularity(a)),
        "_linalg_solve_ex": _solve,
        "linalg_solve_triangular": _solve_triangular,
        "linalg_cholesky_ex": _cholesky,
        "cholesky": lambda a, upper: ops.cholesky(a, upper=upper),
        "cholesky_solve": _cholesky_solve,
        "cholesky_inverse": lambda a, upper: _cholesky_solve(identity_like(a), a, upper),
        # Only around the check of an `info`, which like any assertion is not made.
        "higher_order::with_effects": lambda token, *check, **options: (token, None),
    }
)
