"""Rules of the views, and of the primitives that move elements."""

from __future__ import annotations

import itertools
import math

import numpy as np

from .. import _ops as ops
from .._graph import Expression
from .._graph.sizes import larger, same, same_shape, smaller
from .._ops.building import Shape, apply, permuted, replaced, reshaped, sliced, tensor, widened
from .reverse import zeros
from .rules import Gradients, Step, rule


def summed_to(g: Expression, shape: Shape) -> Expression:
    """The reverse of broadcasting from `shape`."""
    aligned = (1,) * (g.ndim - len(shape)) + tuple(shape)
    ones = [a for a, size in enumerate(aligned) if same(size, 1) and not same(g.shape[a], 1)]
    g = ops.sum(g, ones, keepdims=True)
    for axis, size in enumerate(aligned):
        if not same(size, g.shape[axis]):
            # Only the call tells whether this axis was repeated once, or has size 1.
            outer, inner = math.prod(g.shape[:axis]), math.prod(g.shape[axis + 1 :])
            copies = reshaped(g, (outer, g.shape[axis] // larger(size, 1), size * inner))
            g = reshaped(ops.sum(copies, 1), replaced(g.shape, axis, size))
    return reshaped(g, shape)


def padded(x: Expression, before: Shape, after: Shape, value: float = 0) -> Expression:
    """For amounts that cannot be negative, whether or not their formulas show it."""
    if same_shape(before + after, (0,) * 2 * x.ndim):
        return x
    return apply("pad", x, tensor(value, x._graph, x.dtype), pad_before=before, pad_after=after)


def spaced(x: Expression, axis: int, step: int) -> Expression:
    """`x` with `step - 1` zeros between neighbours along `axis`."""
    count = x.shape[axis]
    if step == 1 or same(count, 1):
        return x
    rows = reshaped(x, (math.prod(x.shape[: axis + 1]), 1, math.prod(x.shape[axis + 1 :])))
    rows = padded(rows, (0, 0, 0), (0, step - 1, 0))
    x = reshaped(rows, replaced(x.shape, axis, count * step))
    return sliced(x, axis, 0, larger((count - 1) * step + 1, 0))


@rule("transpose")
def _transpose(step: Step, g: Expression) -> Gradients:
    return [permuted(g, np.argsort(step.attributes.get("axes", ())).tolist())]


@rule("broadcast")
def _broadcast(step: Step, g: Expression) -> Gradients:
    return [summed_to(g, step.operands[0].shape)]


@rule("slice")
def _slice(step: Step, g: Expression) -> Gradients:
    before, after = [], []
    for axis, size in enumerate(step.operands[0].shape):
        start, stride = step.attributes["starts"][axis], step.attributes["steps"][axis]
        if stride < 0:
            g, start = ops.flip(g, axis), start + (g.shape[axis] - 1) * stride
        g = spaced(g, axis, abs(stride))
        rest = size - g.shape[axis]
        # An empty slice may start anywhere.
        before.append(0 if same(start, 0) else smaller(larger(start, 0), rest))
        after.append(rest - before[-1])
    return [padded(g, tuple(before), tuple(after))]


@rule("concat")
def _concat(step: Step, g: Expression) -> Gradients:
    [axis] = step.attributes["axes"]
    counts = [x.shape[axis] for x in step.operands]
    starts = itertools.accumulate(counts, initial=0)
    return [sliced(g, axis, start, count) for start, count in zip(starts, counts, strict=False)]


@rule("pad")
def _pad(step: Step, g: Expression) -> Gradients:
    for axis, size in enumerate(step.operands[0].shape):
        g = sliced(g, axis, step.attributes["pad_before"][axis], size)
    return g, None


@rule("gather")
def _gather(step: Step, g: Expression) -> Gradients:
    x, indices = step.operands
    blank, axes = zeros(widened(x)), step.attributes["axes"]
    return apply("scatter", blank, indices, widened(g), axes=axes, combine="add"), None


@rule("scatter")
def _scatter(step: Step, g: Expression) -> Gradients:
    x, indices, updates = step.operands
    axes, combine = step.attributes["axes"], step.attributes.get("combine")

    def picked(values: Expression) -> Expression:
        return apply("gather", values, indices, axes=axes)

    def merged(values: Expression, others: Expression, how: str | None) -> Expression:
        return apply("scatter", values, indices, others, axes=axes, combine=how)

    if combine is None:
        return merged(g, zeros(updates), None), None, picked(g)
    if combine == "add":
        return g, None, picked(g)
    if combine == "multiply":
        is_zero, ones = updates == 0, ops.ones_like(x)
        factors = ops.where(is_zero, 1, updates)
        counted = is_zero.astype(np.int32)
        other_zeros = picked(merged(ops.zeros_like(x, np.int32), counted, "add")) - counted
        others = picked(g * merged(x, factors, combine)) / factors
        return g * merged(ones, updates, combine), None, ops.where(other_zeros > 0, 0, others)
    # Those that tie for an extreme share its gradient.
    stays, wins = [v.astype(x.dtype) for v in (x == step.result, updates == picked(step.result))]
    share = g / merged(stays, wins, "add")
    return share * stays, None, picked(share) * wins
