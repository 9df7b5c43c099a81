"""Weighted means, covariance, and the reductions that leave NaN out."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numpy.typing import DTypeLike

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import UndecidedError
from .._runtime.arrays import as_dtype
from . import reductions
from .arithmetic import clip, maximum
from .building import (
    Ints,
    Operand,
    axis_indices,
    broadcasted,
    cast,
    common_type,
    filled,
    graph_of,
    operator,
    permuted,
    promote,
    require_shape,
    reshaped,
    tensor,
    widened,
)
from .dtypes import FLOAT64, is_float, promote_types
from .logic import isnan, where
from .movement import concatenate
from .transcendental import sqrt
from .views import diagonal


@operator
def average(
    x: Operand,
    axis: Ints | None = None,
    weights: Operand | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The mean, weighted by `weights` of the shape of `x` or of its `axis`.

    With `returned`, also the sum of the weights.

    >>> run(dmlx.average(constant([1.0, 5.0]), weights=[3, 1]))
    2.0
    """
    x = tensor(x, graph_of(x, weights))
    axes = axis_indices(axis, x.ndim)
    if weights is None:
        mean = reductions.mean(x, axis, keepdims=keepdims)
        count = math.prod([x.shape[a] for a in axes])
        return (mean, filled(x._graph, mean.shape, count, mean.dtype)) if returned else mean
    dtype = common_type(x if is_float(x.dtype) else cast(x, FLOAT64), weights)
    x, w = [widened(part) for part in promote(x, weights, dtype=dtype)]
    if w.ndim != x.ndim or (len(axes) == x.ndim > 1 and axis is not None and w.shape != x.shape):
        require_shape(w, tuple([x.shape[a] for a in axes]), "weights")
        w = permuted(w, [axes.index(a) for a in sorted(axes)])
        w = reshaped(w, [n if a in axes else 1 for a, n in enumerate(x.shape)])
    else:
        require_shape(w, x.shape, "weights")
    total = reductions.sum(w, axis, keepdims=keepdims)
    mean = cast(reductions.sum(x * w, axis, keepdims=keepdims) / total, dtype)
    return (mean, broadcasted(cast(total, dtype), mean.shape)) if returned else mean


def _variables(x: Expression, rowvar: bool) -> Expression:
    if x.ndim > 2:
        raise ShapeError(f"takes vectors or matrices, not the shape {x.shape}")
    return reshaped(x, (1, x.size)) if x.ndim < 2 else x if rowvar else x.T


@operator
def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand | None = None,
    aweights: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Expression:
    """The covariances of the rows of `m` and `y`, or of their columns. float64 unless `dtype`.

    >>> run(dmlx.cov(constant([[0, 1, 2], [4, 2, 0]])))
    [[1.0, -2.0], [-2.0, 4.0]]
    """
    graph = graph_of(m, y, fweights, aweights)
    wanted = FLOAT64 if dtype is None else as_dtype(dtype)
    parts = [widened(tensor(part, graph, wanted)) for part in (m, y) if part is not None]
    x = concatenate([_variables(part, rowvar) for part in parts])
    f, a = [
        require_shape(tensor(given, graph, x.dtype), x.shape[1:], "the weights")
        if given is not None
        else filled(graph, x.shape[1:], 1, x.dtype)
        for given in (fweights, aweights)
    ]
    w, lost = f * a, int(not bias) if ddof is None else ddof
    total = reductions.sum(w)
    freedom = total - lost * reductions.sum(w * a) / total
    centred = x - reductions.sum(x * w, 1, keepdims=True) / total
    result = cast(centred @ (centred * w).T / maximum(freedom, 0), wanted)
    with suppress(UndecidedError):  # a Graph built by hand has one rank for all its sizes
        if x.shape[0] == 1:
            return reshaped(result, ())
    return result


@operator
def corrcoef(
    x: Operand, y: Operand | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Expression:
    """Pearson's correlation coefficients, of the variables that `cov` takes."""
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviations = sqrt(diagonal(c))
    return clip(c / deviations[:, None] / deviations, -1, 1)


def _nan_as(value: float, x: Operand) -> Expression:
    x = tensor(x)
    return where(isnan(x), value, x) if is_float(x.dtype) else x


def _skipping_nan(reduce: Callable[..., Expression], neutral: float) -> Callable[..., Expression]:
    def skipping(x: Operand, *args: Any, **kwargs: Any) -> Expression:
        return reduce(_nan_as(neutral, x), *args, **kwargs)

    skipping.__name__ = f"nan{reduce.__name__}"
    return operator(skipping)


nansum = _skipping_nan(reductions.sum, 0)
nanprod = _skipping_nan(reductions.prod, 1)
nancumsum = _skipping_nan(reductions.cumsum, 0)
nancumprod = _skipping_nan(reductions.cumprod, 1)
nanargmin = _skipping_nan(reductions.argmin, math.inf)
nanargmax = _skipping_nan(reductions.argmax, -math.inf)


def _nan_if_all(x: Operand, result: Expression, axis: Ints | None, keepdims: bool) -> Expression:
    if not is_float(result.dtype):
        return result
    return where(reductions.all(isnan(x), axis, keepdims=keepdims), math.nan, result)


@operator
def nanmin(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Expression:
    least = reductions.min(_nan_as(math.inf, x), axis, keepdims=keepdims)
    return _nan_if_all(x, least, axis, keepdims)


@operator
def nanmax(x: Operand, axis: Ints | None = None, *, keepdims: bool = False) -> Expression:
    most = reductions.max(_nan_as(-math.inf, x), axis, keepdims=keepdims)
    return _nan_if_all(x, most, axis, keepdims)


def mean_where(
    x: Expression, chosen: Expression, axis: Ints | None, keepdims: bool, ddof: float = 0
) -> Expression:
    """The sum of the `chosen` elements of the float `x` over their number less `ddof`."""
    wide = widened(x)
    count = reductions.sum(broadcasted(chosen, x.shape), axis, wide.dtype, keepdims=keepdims)
    total = reductions.sum(where(chosen, wide, 0), axis, keepdims=keepdims)
    return cast(where(count > ddof, total / (count - ddof), math.nan), x.dtype)


def variance_where(
    x: Expression, chosen: Expression, axis: Ints | None, keepdims: bool, ddof: float
) -> Expression:
    """In the working type of the float `x`."""
    deviation = widened(x) - mean_where(widened(x), chosen, axis, keepdims=True)
    return mean_where(deviation * deviation, chosen, axis, keepdims, ddof)


def as_float(x: Operand, dtype: DTypeLike | None = None) -> Expression:
    """`x` in the type of its mean."""
    x = tensor(x, dtype=None if dtype is None else as_dtype(dtype))
    return x if is_float(x.dtype) else cast(x, promote_types(x.dtype, FLOAT64))


@operator
def nanmean(
    x: Operand, axis: Ints | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Expression:
    return mean_where(as_float(x, dtype), ~isnan(x), axis, keepdims)


@operator
def nanvar(
    x: Operand,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Expression:
    x = as_float(x, dtype)
    return cast(variance_where(x, ~isnan(x), axis, keepdims, ddof), x.dtype)


@operator
def nanstd(
    x: Operand,
    axis: Ints | None = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Expression:
    x = as_float(x, dtype)
    return cast(sqrt(variance_where(x, ~isnan(x), axis, keepdims, ddof)), x.dtype)
