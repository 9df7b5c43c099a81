"""Rules of matrix products, softmax, norms and attention."""

from __future__ import annotations

import math

from .. import _ops as ops
from .._graph import Expression
from .._graph.sizes import larger, same
from .._ops.attention import scores_of, softmax_or_zeros
from .._ops.building import cast, reshaped, widened
from .elementwise import formulas
from .movement import summed_to
from .rules import Gradients, Step, rule


def _by_right_factor(a: Expression, b: Expression, g: Expression) -> Expression:
    if not all(same(size, 1) for size in b.shape[:-2]):
        return summed_to(a.mT @ g, b.shape)
    # One matrix serves the whole batch, so the sum over the batch joins the product's.
    a, g = [reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1])) for x in (a, g)]
    return a.T @ g


@rule("mat_mul")
def _matmul(step: Step, g: Expression) -> Gradients:
    """The operands' batch axes may broadcast."""
    a, b = step.operands
    by_a = None
    if step.wanted[0]:
        is_shared = a.ndim < g.ndim and a.ndim == 2
        by_a = _by_right_factor(b.mT, a.T, g.mT).T if is_shared else summed_to(g @ b.mT, a.shape)
    return by_a, _by_right_factor(a, b, g) if step.wanted[1] else None


def _row_means(x: Expression) -> Expression:
    return ops.mean(x, -1, keepdims=True)


def _layer_norm(g: Expression, y: Expression, x: Expression, epsilon: float = 0) -> Expression:
    scale = ops.rsqrt(ops.var(x, -1, keepdims=True) + epsilon)
    return (g - _row_means(g) - y * _row_means(g * y)) * scale


def _rms_norm(g: Expression, y: Expression, x: Expression, epsilon: float = 0) -> Expression:
    return (g - y * _row_means(g * y)) * ops.rsqrt(_row_means(x * x) + epsilon)


formulas("softmax", lambda g, y, x, axes: y * (g - ops.sum(g * y, axes, keepdims=True)))
formulas("layer_norm", _layer_norm)
formulas("rms_norm", _rms_norm)


@rule("attention")
def _attention(step: Step, g: Expression) -> Gradients:
    """Works the probabilities out again, as the forward kernel does not keep them."""
    q, k, v, *masks = step.operands
    scale = step.attributes.get("scale", 1.0)
    (batch, heads, length, _), groups, keys = q.shape, k.shape[1], k.shape[2]
    rows = length if same(heads, groups) else heads // larger(groups, 1) * length

    def by_group(x: Expression) -> Expression:
        return reshaped(x, (batch, groups, rows, x.shape[-1]))

    def pairs(of_queries: Expression, of_keys: Expression) -> Expression:
        products = by_group(widened(of_queries)) @ widened(of_keys).mT
        return reshaped(products, (batch, heads, length, keys))

    mask, causal = masks[0] if masks else None, step.attributes.get("causal", False)
    scores = scores_of(pairs(q, k) * scale, mask, causal)
    p = softmax_or_zeros(scores) if masks else ops.softmax(scores)
    expected = ops.sum(widened(g) * widened(step.result), -1, keepdims=True)
    by_scores = p * (pairs(g, v) - expected)
    by_products = by_group(cast(by_scores * scale, q.dtype))
    by_v = by_group(cast(p, q.dtype)).mT @ by_group(g)
    return [by_products @ k, by_products.mT @ by_group(q), by_v, *[by_scores] * len(masks)]
