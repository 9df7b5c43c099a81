"""Operators on sampled functions: filters, derivatives, integrals and polynomials."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._errors import ArgumentError, ShapeError
from .._graph import Expression
from .._graph.sizes import at_most, is_fixed, larger, smaller
from . import reductions
from .building import (
    Ints,
    Operand,
    along,
    apply,
    axis_index,
    axis_indices,
    broadcasted,
    cast,
    common_type,
    graph_of,
    in_working_type,
    operator,
    promote,
    require_choice,
    require_shape,
    reshaped,
    sliced,
    tensor,
    tensors,
    widened,
)
from .control import while_loop
from .dtypes import BOOL, FLOAT32, INT32, is_float
from .indexing import positions, take
from .logic import isfinite, where
from .movement import concatenate, ones_like, pad_or_crop, zeros_like
from .statistics import as_float
from .transcendental import sin
from .views import flip


def _signals(a: Operand, v: Operand, mode: str) -> list[Expression]:
    require_choice(mode, ("full", "same", "valid"), "mode")
    signals = promote(*tensors(a, v))
    if any(x.ndim > 1 or not at_most(1, x.size) for x in signals):
        raise ShapeError("takes two vectors, neither of them empty")
    return [reshaped(x, (x.size,)) for x in signals]


def _signs(x: Expression) -> Expression:
    """0 for NaN. They are float32, in which their sums are exact."""
    return cast(x > 0, FLOAT32) - cast(x < 0, FLOAT32)


def _convolved(x: Expression, y: Expression, mode: str, leans_right: int = 0) -> Expression:
    """Where "same" cannot be centred on the full result, it starts earlier unless `leans_right`."""
    if x.dtype == BOOL:
        return _convolved(cast(x, INT32), cast(y, INT32), mode, leans_right) != 0
    if is_fixed(x.size) and (not is_fixed(y.size) or x.size < y.size):
        x, y = y, x
    short, long = smaller(x.size, y.size), larger(x.size, y.size)
    start, length = {
        "full": (0, x.size + y.size - 1),
        "same": ((short - 1 + leans_right) // 2, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    taps, count = flip(y), y.size
    margins = (count - 1 - start, start + length - x.size)
    if not is_float(x.dtype):
        places = positions(x, length)[:, None] + positions(x, count)
        return take(pad_or_crop(x, [margins]), places) @ taps

    def slid(signal: Expression, weights: Expression) -> Expression:
        padded = pad_or_crop(signal, [margins])
        image, kernel = [reshaped(v, (1, 1, 1, v.size)) for v in (padded, weights)]
        window = {"steps": (1, 1), "dilations": (1, 1), "pad_before": (0, 0), "pad_after": (0, 0)}
        return reshaped(apply("conv2d", image, kernel, **window), (length,))

    if all(is_fixed(margin) and margin == 0 for margin in margins):
        return slid(x, taps)
    # A tap that is not finite would make NaN of the padding, so its sign stands in for it. Where
    # such taps meet samples, the sum is infinite if all their products share a sign, or else NaN.
    wild = ~isfinite(taps)
    sums = slid(x, where(wild, cast(_signs(taps), x.dtype), taps))
    met = slid(ones_like(_signs(x)), cast(wild, FLOAT32))
    balance = slid(_signs(x), where(wild, _signs(taps), 0))
    unbounded = where(abs(balance) == met, balance * math.inf, math.nan)
    return where(met > 0, sums + cast(unbounded, x.dtype), sums)


@operator
def convolve(a: Operand, v: Operand, mode: str = "full") -> Expression:
    """The convolution of two vectors. `mode` is "full", "same" or "valid".

    >>> run(dmlx.convolve(constant([1, 2, 3]), [1, -1]))
    [1, 1, 1, -3]
    """
    x, y = _signals(a, v, mode)
    return _convolved(x, y, mode)


@operator
def correlate(a: Operand, v: Operand, mode: str = "valid") -> Expression:
    """The cross-correlation of two vectors, with the modes of `convolve`."""
    x, y = _signals(a, v, mode)
    return _convolved(x, flip(y), mode, smaller(larger(y.size - x.size, 0), 1))


def _derivative(f: Expression, axis: int, spacing: Any, edge_order: int) -> Expression:
    size = f.shape[axis]
    if not at_most(edge_order + 1, size):
        raise ShapeError(f"axis {axis} needs at least {edge_order + 1} elements")
    steps = tensor(spacing, f._graph)
    if steps.ndim:
        places = as_float(require_shape(steps, (size,), "the coordinates"))
        steps = along(cast(reductions.diff(places), f.dtype), axis, f.ndim)
    else:
        steps = along(broadcasted(cast(steps, f.dtype), (size - 1,)), axis, f.ndim)
    slopes = reductions.diff(f, axis=axis) / steps
    first, last = sliced(slopes, axis, 0, 1), sliced(slopes, axis, size - 2, 1)
    (s0, s1), (h0, h1) = [[sliced(v, axis, i, size - 2) for i in (0, 1)] for v in (slopes, steps)]
    if tensor(spacing, f._graph).ndim:
        middle = (s0 * h1 + s1 * h0) / (h0 + h1)
    else:
        middle = (sliced(f, axis, 2, size - 2) - sliced(f, axis, 0, size - 2)) / (2 * h0)
    if edge_order == 2:
        # A parabola's slope is linear, and equals a chord's at the middle of that chord.
        first = 2 * first - sliced(middle, axis, 0, 1)
        last = 2 * last - sliced(middle, axis, size - 3, 1)
    return concatenate([first, middle, last], axis)


@operator
def gradient(f: Operand, *spacings: Operand, axis: Ints | None = None, edge_order: int = 1) -> Any:
    require_choice(edge_order, (1, 2), "edge_order")
    f = as_float(tensor(f, graph_of(f, *spacings)))
    axes = axis_indices(axis, f.ndim)
    if len(spacings) not in (0, 1, len(axes)):
        raise ArgumentError(f"got {len(spacings)} spacings for {len(axes)} axes")
    each = spacings if len(spacings) == len(axes) else (spacings or (1.0,)) * len(axes)
    results = [
        cast(_derivative(widened(f), a, spacing, edge_order), f.dtype)
        for a, spacing in zip(axes, each, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


@operator
def trapezoid(
    y: Operand, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1
) -> Expression:
    y = tensor(y, graph_of(y, x, dx))
    axis = axis_index(axis, y.ndim)
    if x is not None:
        x = tensor(x, y._graph)
        dx = reductions.diff(along(x, axis, y.ndim) if x.ndim == 1 else x, axis=axis - y.ndim)
    whole = (slice(None),) * axis
    return reductions.sum((y[*whole, 1:] + y[*whole, :-1]) * dx / 2.0, axis)


@operator
def polyval(p: Operand, x: Operand) -> Expression:
    coefficients, x = promote(*tensors(p, x))
    y = zeros_like(x)
    for coefficient in coefficients:
        y = y * x + coefficient
    return y


@operator
def unwrap(
    p: Operand, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi
) -> Expression:
    p = tensor(p, dtype=common_type(p, period))
    axis = axis_index(axis, p.ndim)
    half = period / 2 if is_float(p.dtype) else period // 2
    jumps = reductions.diff(p, axis=axis)
    wrapped = (jumps + half) % period - half
    if 2 * half == period:
        wrapped = where((wrapped == -half) & (jumps > 0), half, wrapped)
    corrections = where(
        abs(jumps) < (period / 2 if discont is None else discont), 0, wrapped - jumps
    )
    totals = reductions.cumsum(corrections, axis, p.dtype)
    return p + pad_or_crop(
        totals, [(p.shape[axis] - totals.shape[axis], 0)] + [(0, 0)] * (p.ndim - axis - 1)
    )


@operator
def sinc(x: Operand) -> Expression:
    return in_working_type(
        lambda v: where(v == 0, 1, sin(math.pi * v) / (math.pi * v)), as_float(x)
    )


@operator
def accumulate(x: Operand, combine: Callable[..., Expression], axis: int = 0) -> Expression:
    """The scan of an associative `combine`, in a logarithmic number of steps."""
    x = tensor(x, dtype=combine(x, x).dtype)
    axis, reach = axis_index(axis, x.ndim), 1
    if not is_fixed(size := x.shape[axis]):
        places = along(positions(x, size), axis, x.ndim)

        def widen(state: tuple[Expression, Expression]) -> tuple[Expression, Expression]:
            x, reach = state
            earlier = take(x, places.ravel() - reach, axis)
            return where(places >= reach, combine(earlier, x), x), 2 * reach

        start = (x, tensor(1, x._graph, places.dtype))
        return tensor(while_loop(lambda state: state[1] < size, widen, start)[0])
    while reach < size:
        merged = combine(sliced(x, axis, 0, size - reach), sliced(x, axis, reach, size - reach))
        x, reach = concatenate([sliced(x, axis, 0, reach), merged], axis), 2 * reach
    return x
