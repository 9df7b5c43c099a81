"""Attention and rotary embedding. Attention's rarer options use ONNX's own body for it."""

import math
from typing import Any

from ... import _ops as ops
from ..._errors import ShapeError
from ..._graph.sizes import larger
from ..._ops.attention import attend
from ..._ops.indexing import positions
from ..._ops.movement import pad_or_crop
from .._registry import Operand, converts
from .._translate import Call


def _split_heads(x: Operand, heads: int) -> Operand:
    batch, length, width = x.shape
    return x.reshape((batch, length, heads, width // heads)).transpose((0, 2, 1, 3))


def _visible_keys(
    q: Operand, keys: int, offset: Operand, before: int, after: int, counts: Operand
) -> Operand:
    """Which keys each query sees, or None for all. Query i is at position `offset + i`."""
    places = positions(q, keys)
    distance = places - (positions(q, q.shape[2])[:, None] + offset)
    visible = None if counts is None else places < counts
    for reach, away in ((before, -distance), (after, distance)):
        if 0 <= reach < 2**31:
            visible = away <= reach if visible is None else visible & (away <= reach)
    return visible


def _combined_mask(mask: Operand, visible: Operand, keys: int) -> Operand:
    if mask is None:
        return visible
    hidden = False if mask.dtype == bool else -math.inf
    mask = pad_or_crop(mask, [(0, larger(keys - mask.shape[-1], 0))], value=hidden)
    return mask if visible is None else ops.where(visible, mask, hidden)


@converts("Attention")
def _attention(
    call: Call,
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand = None,
    past_key: Operand = None,
    past_value: Operand = None,
    key_counts: Operand = None,
    *,
    is_causal: int,
    softcap: float,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    **_precision_and_output_mode: Any,
) -> tuple[Operand, ...]:
    if softcap or call.wants(3) or v.dtype != q.dtype:
        return call.standard_body()
    is_flat = q.ndim == 3
    if is_flat:
        if min(q_num_heads, kv_num_heads) < 1:
            raise ShapeError("inputs of three axes need q_num_heads and kv_num_heads")
        q = _split_heads(q, q_num_heads)
        k, v = _split_heads(k, kv_num_heads), _split_heads(v, kv_num_heads)
    offset: Operand = 0
    if past_key is not None:
        k, v = ops.concatenate([past_key, k], 2), ops.concatenate([past_value, v], 2)
        offset = past_key.shape[2]
    elif key_counts is not None:
        key_counts = key_counts.reshape((key_counts.size, 1, 1, 1))
        offset = key_counts - q.shape[2]

    # The primitive's own causal mask is free, but knows no offset.
    causal = bool(is_causal) and mask is None and past_key is None and key_counts is None
    causal = causal and left_window_size < 0
    after = -1 if causal else 0 if is_causal else right_window_size
    visible = _visible_keys(q, k.shape[2], offset, left_window_size, after, key_counts)
    mask = _combined_mask(mask, visible, k.shape[2])
    y = attend(q, k, v, mask, causal, scale, enable_gqa=True, selects=visible is not None)
    if is_flat:
        batch, heads, length, width = y.shape
        y = y.transpose((0, 2, 1, 3)).reshape((batch, length, heads * width))
    return y, k, v


@converts("RotaryEmbedding")
def _rotary_embedding(
    call: Call,
    x: Operand,
    cos: Operand,
    sin: Operand,
    position_ids: Operand = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Operand:
    if position_ids is not None:
        cos, sin = ops.take(cos, position_ids, 0), ops.take(sin, position_ids, 0)
    if x.ndim == 4:
        heads, cos, sin = x, cos[:, None], sin[:, None]
    else:
        heads = x.reshape((*x.shape[:2], num_heads, x.shape[2] // num_heads))
        cos, sin = cos[:, :, None], sin[:, :, None]
    if 2 * cos.shape[-1] != (rotated := rotary_embedding_dim or heads.shape[-1]):
        raise ShapeError(f"{cos.shape[-1]} angles cannot rotate {rotated} features")
    return ops.rotary_embedding(heads, cos, sin, interleaved=bool(interleaved)).reshape(x.shape)
