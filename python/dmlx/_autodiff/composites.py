"""Rules of the compositions whose primitives would give NaN, a wrong value at a kink, or waste."""

from __future__ import annotations

import math

from .. import _ops as ops
from .._graph import Expression
from .._ops.building import Shape, cast, reshaped, tensor, widened
from .elementwise import formulas
from .movement import summed_to
from .rules import Gradients, Step, rule


def _between(g: Expression, x: Expression, low: float, high: float) -> Expression:
    return ops.where((x <= low) | (x >= high), 0, g)


def _over(g: Expression, divisor: Expression) -> Expression:
    """`g / divisor`, and 0 where that is 0: a norm is least there."""
    return g / ops.where(divisor == 0, math.inf, divisor)


def _kept(reduced: Expression, x: Expression, axes: Shape) -> Expression:
    return reshaped(reduced, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _elu(g: Expression, y: Expression, x: Expression, alpha: float, width: float) -> Expression:
    return ops.where(x > 0, g, g * ops.exp(ops.where(x > 0, 0, x) / width) * (alpha / width))


def _softplus(
    g: Expression, y: Expression, x: Expression, beta: float, threshold: float
) -> Expression:
    return ops.where(x * beta > threshold, g, g * ops.sigmoid(x * beta))


def _log_softmax(g: Expression, y: Expression, x: Expression, axes: Shape) -> Expression:
    return g - ops.exp(y) * ops.sum(g, axes, keepdims=True)


def _logsumexp(g: Expression, y: Expression, x: Expression, axes: Shape) -> Expression:
    return _kept(g, x, axes) * ops.exp(x - _kept(y, x, axes))


def _norm(g: Expression, y: Expression, x: Expression, axes: Shape, order: float) -> Expression:
    g, ratio = _kept(g, x, axes), _over(x, _kept(y, x, axes))
    if order == 2:
        return g * ratio
    return g * ops.sign(ratio) * abs(ops.where(ratio == 0, 1, ratio)) ** (order - 1)


formulas("relu", lambda g, y, x: ops.where(y <= 0, 0, g))
formulas("hardtanh", lambda g, y, x, low, high: _between(g, x, low, high))
formulas("leaky_relu", lambda g, y, x, slope: ops.where(x > 0, g, g * slope))
formulas(
    "prelu",
    lambda g, y, x, slope: ops.where(x > 0, g, g * slope),
    lambda g, y, x, slope: summed_to(ops.where(x > 0, 0, g * x), slope.shape),
)
formulas("elu", _elu)
formulas("softplus", _softplus)
formulas("log_softmax", _log_softmax)
formulas("logsumexp", _logsumexp)
formulas("vector_norm", _norm)
formulas("deviation", lambda g, y, variance: _over(g, y + y))
formulas("cbrt", lambda g, y, x: g / (y * y * 3))
formulas(
    "hypot",
    lambda g, y, a, b: summed_to(g * _over(a, y), a.shape),
    lambda g, y, a, b: summed_to(g * _over(b, y), b.shape),
)
formulas(
    "logaddexp",
    lambda g, y, a, b: summed_to(g * ops.sigmoid(a - b), a.shape),
    lambda g, y, a, b: summed_to(g * ops.sigmoid(b - a), b.shape),
)


@rule("batch_norm")
def _batch_norm(step: Step, g: Expression) -> Gradients:
    """The last two operands are functions of the first, which the formula takes into account."""
    x, weight, centred, scale = step.operands
    axes = (0, *range(2, x.ndim))
    share = 1 / cast(tensor(math.prod(x.shape[axis] for axis in axes), x._graph), x.dtype)
    total, by_weight = ops.sum(g, axes, keepdims=True), ops.sum(g * centred, axes, keepdims=True)
    by_weight = by_weight * scale
    by_x = (g - total * share - centred * (by_weight * scale * share)) * (scale * weight)
    return by_x, summed_to(by_weight, weight.shape), None, None


@rule("first_of_equals")
def _first_of_equals(step: Step, g: Expression) -> Gradients:
    """For a result that is one of two operands. It counts as the first if they tie."""
    a, b = step.operands
    is_first, g = (step.result == a) | (ops.isnan(step.result) & ops.isnan(a)), widened(g)
    return summed_to(ops.where(is_first, g, 0), a.shape), summed_to(
        ops.where(is_first, 0, g), b.shape
    )
