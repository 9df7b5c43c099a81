"""Rules of reductions, running sums and products, and sorting."""

from __future__ import annotations

import math

import numpy as np

from .. import _ops as ops
from .._graph import Expression
from .._ops.building import broadcasted, cast, replaced, reshaped, sliced, widened
from .movement import padded
from .reverse import zeros
from .rules import Gradients, Step, rule


def _sums_from_the_end(x: Expression, axis: int) -> Expression:
    return ops.flip(ops.cumsum(ops.flip(x, axis), axis), axis)


def _products_before(x: Expression) -> Expression:
    """Along the last axis, the product of the elements before each."""
    none = (0,) * x.ndim
    shifted = padded(x, replaced(none, x.ndim - 1, 1), none, 1)
    return ops.cumprod(sliced(shifted, x.ndim - 1, 0, x.shape[-1]), -1)


@rule("reduce_sum")
def _sum(step: Step, g: Expression) -> Gradients:
    return [broadcasted(g, step.operands[0].shape)]


@rule("reduce_mean")
def _mean(step: Step, g: Expression) -> Gradients:
    [x] = step.operands
    count = math.prod([x.shape[axis] for axis in step.attributes["axes"]])
    return [broadcasted(cast(widened(g) / count, x.dtype), x.shape)]


@rule("reduce_min", "reduce_max")
def _extreme(step: Step, g: Expression) -> Gradients:
    """Those that tie share the gradient."""
    [x], g = step.operands, widened(g)
    wins = (x == step.result) | ops.isnan(x)
    return [ops.where(wins, g / ops.sum(wins, step.attributes["axes"], g.dtype, keepdims=True), 0)]


@rule("reduce_prod")
def _prod(step: Step, g: Expression) -> Gradients:
    """The product of the others, without dividing by what may be 0."""
    axes = step.attributes["axes"]
    last = range(-len(axes), 0)
    moved = ops.moveaxis(widened(step.operands[0]), axes, last)
    rows = ops.flatten(moved, -len(axes))
    others = _products_before(rows) * ops.flip(_products_before(ops.flip(rows, -1)), -1)
    return [g * ops.moveaxis(reshaped(others, moved.shape), last, axes)]


@rule("cum_sum")
def _cumsum(step: Step, g: Expression) -> Gradients:
    return [_sums_from_the_end(g, *step.attributes["axes"])]


@rule("cum_prod")
def _cumprod(step: Step, g: Expression) -> Gradients:
    """Dividing by an element leaves it out of the products, except for the first 0."""
    x, y, g = widened(step.operands[0]), widened(step.result), widened(g)
    [axis] = step.attributes["axes"]
    is_zero = x == 0
    is_first_zero = is_zero & (ops.cumsum(is_zero, axis, np.int32) == 1)
    without = ops.cumprod(ops.where(is_first_zero, 1, x), axis)
    divided = _sums_from_the_end(g * y, axis) / ops.where(is_zero, 1, x)
    return [ops.where(is_first_zero, _sums_from_the_end(g * without, axis), divided)]


@rule("sort")
def _sort(step: Step, g: Expression) -> Gradients:
    [x], [axis] = step.operands, step.attributes["axes"]
    order = ops.argsort(x, axis, descending=step.attributes.get("descending", False))
    return [ops.scatter(zeros(x), axis, order, g)]
