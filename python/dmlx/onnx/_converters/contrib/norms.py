"""Normalisation layers, fused with the sums that feed them."""

from typing import Literal

import numpy as np

from .... import _ops as ops
from ...._ops.building import axis_index, widened
from ...._ops.indexing import positions
from ..._registry import Operand
from ..._translate import Call
from .common import biased, channels_first, defines, refuse_outputs


@defines("EmbedLayerNormalization")
def _embed_layer_normalization(
    call: Call,
    ids: Operand,
    segment_ids: Operand,
    words: Operand,
    places: Operand,
    segments: Operand,
    gamma: Operand,
    beta: Operand,
    mask: Operand = None,
    position_ids: Operand = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> tuple[Operand, ...]:
    if position_ids is None:
        position_ids = positions(ids, ids.shape[1])
    total = ops.take(words, ids, 0) + ops.take(places, position_ids, 0)
    if segment_ids is not None:
        total = total + ops.take(segments, segment_ids, 0)
    kept = ops.zeros_like(ids) if mask is None else (mask == 1).astype(np.int32)
    return ops.layer_norm(total, None, gamma, beta, epsilon), kept.sum(1, dtype=np.int32), total


@defines("QEmbedLayerNormalization")
def _q_embed_layer_normalization(
    call: Call, ids: Operand, segment_ids: Operand, *others: Operand, epsilon: float = 1e-12
) -> tuple[Operand, ...]:
    tables, mask, scales, zeros = others[:5], others[5], others[6:11], others[11:]
    words, places, segments, gamma, beta = (
        None if table is None else ops.dequantize(table, scale, zero)
        for table, scale, zero in zip(tables, scales, zeros, strict=True)
    )
    return _embed_layer_normalization(
        call, ids, segment_ids, words, places, segments, gamma, beta, mask, epsilon=epsilon
    )[:2]


@defines("SkipLayerNormalization")
def _skip_layer_normalization(
    call: Call,
    x: Operand,
    skip: Operand,
    gamma: Operand,
    beta: Operand = None,
    bias: Operand = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Operand, ...]:
    refuse_outputs(call, mean=1, inv_std_var=2)
    total = biased(x, bias) + skip
    return ops.layer_norm(total, None, gamma, beta, epsilon), None, None, total


@defines("SkipSimplifiedLayerNormalization")
def _skip_simplified_layer_normalization(
    call: Call,
    x: Operand,
    skip: Operand,
    gamma: Operand,
    bias: Operand = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Operand, ...]:
    refuse_outputs(call, mean=1, inv_std_var=2)
    total = biased(x, bias) + skip
    return ops.rms_norm(total, None, gamma, epsilon), None, None, total


@defines("SimplifiedLayerNormalization", domain="")
def _simplified_layer_normalization(
    call: Call,
    x: Operand,
    scale: Operand,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Operand, ...]:
    axis = axis_index(axis, x.ndim)
    y = ops.rms_norm(x, x.shape[axis:], eps=epsilon).astype(scale.dtype) * scale
    if not call.wants(1):
        return (y,)
    mean_square = ops.mean(ops.square(widened(x)), range(axis, x.ndim), keepdims=True)
    return y, ops.rsqrt(mean_square + epsilon).astype(np.float32)


@defines("GroupNorm")
def _group_norm(
    call: Call,
    x: Operand,
    gamma: Operand,
    beta: Operand,
    *,
    groups: int,
    activation: Literal[0, 1],
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Operand:
    y = channels_first(
        lambda x: ops.group_norm(x, groups, gamma, beta, epsilon), widened(x), channels_last
    )
    return (ops.silu(y) if activation else y).astype(x.dtype)


@defines("SkipGroupNorm")
def _skip_group_norm(
    call: Call,
    x: Operand,
    gamma: Operand,
    beta: Operand,
    skip: Operand,
    bias: Operand = None,
    *,
    groups: int,
    activation: Literal[0, 1],
    channels_last: Literal[1] = 1,
    epsilon: float = 1e-5,
) -> tuple[Operand, ...]:
    total = biased(x, bias) + (skip[:, None, None] if skip.ndim == 2 else skip)
    y = _group_norm(call, total, gamma, beta, groups=groups, activation=activation, epsilon=epsilon)
    return y, total
