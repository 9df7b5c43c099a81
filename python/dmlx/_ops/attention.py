"""Attention and rotary position embedding."""

from __future__ import annotations

import math

from .._errors import ArgumentError, DTypeError, ShapeError
from .._graph import Expression
from .._graph.sizes import agree, at_most, is_fixed, same, shapes_agree
from .activations import softmax
from .building import (
    Operand,
    Shape,
    apply,
    broadcasted,
    cast,
    common_shape,
    operator,
    or_filled,
    promote,
    real,
    require_float,
    require_rank,
    reshaped,
    sliced,
    tensor,
    widened,
)
from .dtypes import BOOL, is_float, working_type
from .indexing import positions
from .logic import where
from .movement import concatenate, repeat, stack
from .transcendental import sqrt
from .views import flatten


def _heads(x: Expression) -> int:
    return x.shape[-3] if x.ndim > 2 else 1


def _in_four_axes(x: Expression, batch: Shape, *rest: int) -> Expression:
    return reshaped(broadcasted(x, (*batch, *rest)), (math.prod(batch), *rest))


def _additive(mask: Expression, query: Expression) -> Expression:
    if mask.dtype == BOOL:
        return where(mask, query.dtype.type(0), -math.inf)
    if not is_float(mask.dtype):
        raise DTypeError(f"attn_mask must be bool or a float, not {mask.dtype}")
    # Float16 would turn a row of -1e9, which weighs its keys alike, into one that sees none.
    return mask if mask.dtype == query.dtype else cast(mask, working_type(query.dtype))


def _head_counts(q: Expression, k: Expression, v: Expression, grouped: bool) -> tuple[int, int]:
    """The number of query heads, and of the groups that share a key and a value."""
    counts = _heads(q), _heads(k), _heads(v)
    if not (grouped or is_fixed(*counts)):  # in three axes, it is the batch
        [heads] = common_shape(*[(count,) for count in counts])
        return heads, heads
    heads, groups = max(counts) if counts[0] == 1 else counts[0], math.lcm(*counts[1:])
    if grouped and heads % max(groups, 1):
        raise ShapeError(f"{heads} query heads do not divide into {groups} groups")
    if not grouped and any(count not in (1, heads) for count in counts):
        raise ShapeError(f"the head counts {counts} differ; grouped heads need enable_gqa=True")
    return heads, groups


@operator
def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Expression:
    """`softmax(scale * query @ key.mT + mask) @ value`.

    It takes query [..., H, L, E], key [..., G, S, E] and value [..., G, S, V], where G divides
    H if `enable_gqa` is set. `attn_mask` broadcasts to [..., H, L, S], and is either added or, if
    boolean, true for the keys to attend to. With `is_causal`, query i also sees only keys 0 to i.
    A query that sees no key gives zeros. `scale` defaults to `1 / sqrt(E)`.

    >>> q, v = constant([[0.0], [0.0]]), [[2.0], [4.0]]
    >>> run(dmlx.scaled_dot_product_attention(q, q, v, is_causal=True))
    [[2.0], [3.0]]
    """
    if dropout_p != 0:
        raise ArgumentError(
            f"dropout_p must be 0, as attention draws no random numbers, not {dropout_p}"
        )
    return attend(query, key, value, attn_mask, is_causal, scale, enable_gqa)


def attend(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    selects: bool = False,
) -> Expression:
    """With `selects`, -infinity in a float mask hides even a NaN score, as false does."""
    q, k, v = promote(query, key, value)
    for x, name in ((q, "query"), (k, "key"), (v, "value")):
        require_rank(require_float(x), 2, name)
    if not agree(q.shape[-1], k.shape[-1]):
        raise ShapeError(f"queries have {q.shape[-1]} features, but keys have {k.shape[-1]}")
    if not agree(k.shape[-2], v.shape[-2]):
        raise ShapeError(f"there are {k.shape[-2]} keys, but {v.shape[-2]} values")
    heads, groups = _head_counts(q, k, v, enable_gqa)
    batch, rank = common_shape(*[x.shape[:-3] for x in (q, k, v)]), max(q.ndim, k.ndim, v.ndim)
    operands = [_in_four_axes(q, batch, heads, *q.shape[-2:])]
    for x in (k, v):
        shared = (
            repeat(x, groups // _heads(x), -3) if enable_gqa and _heads(x) not in (1, groups) else x
        )
        operands.append(_in_four_axes(shared, batch, groups, *x.shape[-2:]))
    if attn_mask is not None:
        mask = tensor(attn_mask, q._graph)
        mask, selects = _additive(mask, q), selects or mask.dtype == BOOL
        operands.append(_in_four_axes(mask, batch, heads, q.shape[-2], k.shape[-2]))
    depth, factor = q.shape[-1], 1.0
    if scale is not None:
        factor = real(scale, "scale")
    elif is_fixed(depth):
        factor = 1 / math.sqrt(max(depth, 1))
    else:
        operands[0] = cast(
            widened(operands[0]) / sqrt(tensor(depth, dtype=working_type(q.dtype))), q.dtype
        )
    result = apply(
        "attention", *operands, scale=factor, causal=bool(is_causal), mask_selects=selects
    )
    return reshaped(result, (*batch, *result.shape[1:])[-rank:])


@operator
def rotary_embedding(
    x: Operand, cos: Operand, sin: Operand, *, interleaved: bool = False
) -> Expression:
    """Rotates pairs of features of x [..., E] by the angles whose `cos` and `sin` are [..., R].

    The first 2 R features are rotated. Feature i pairs with feature R + i, or with its neighbour if
    `interleaved`. The other axes of `cos` and `sin` broadcast to those of `x`.

    >>> run(dmlx.rotary_embedding(constant([1.0, 2.0, 7.0]), [0.0], [1.0]))
    [-2.0, 1.0, 7.0]
    """
    x = require_float(tensor(x))
    cos, sin = [tensor(table, x._graph, working_type(x.dtype)) for table in (cos, sin)]
    require_rank(x, 1)
    require_rank(cos, 1, "cos")
    pairs = cos.shape[-1]
    if not (shapes_agree(cos.shape, sin.shape) and at_most(2 * pairs, x.shape[-1])):
        raise ShapeError("cos and sin need one shape, with an angle for at most each two features")
    cos, sin = [broadcasted(table, (*x.shape[:-1], pairs)) for table in (cos, sin)]
    step, gap = (2, 1) if interleaved else (1, pairs)
    a, b = (sliced(x, x.ndim - 1, start, pairs, step) for start in (0, gap))
    parts = [cast(part, x.dtype) for part in (a * cos - b * sin, b * cos + a * sin)]
    if interleaved:
        parts = [flatten(stack(parts, -1), -2)]
    return concatenate(parts if same(2 * pairs, x.shape[-1]) else [*parts, x[..., 2 * pairs :]], -1)


def scores_of(products: Expression, mask: Expression | None, causal: bool) -> Expression:
    """Attention's scaled products [..., queries, keys], with an additive or a causal mask."""
    scores = products if mask is None else products + mask
    if not causal:
        return scores
    queries, keys = [positions(scores, count) for count in scores.shape[-2:]]
    return where(keys <= queries[:, None], scores, -math.inf)


def softmax_or_zeros(scores: Expression, axis: int = -1) -> Expression:
    """Zeros where every score is -infinity."""
    sees_nothing = or_filled(scores, axis, 0).max(axis, keepdims=True) == -math.inf
    return where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores), axis))
