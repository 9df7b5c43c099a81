"""Attention in its fused forms, and rotary embedding."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from .... import _ops as ops
from ...._errors import ArgumentError, ShapeError, UnsupportedError
from ...._graph.sizes import at_most
from ...._ops.building import sliced, widened
from ...._ops.indexing import positions
from ...._ops.movement import pad_or_crop
from ..._registry import Operand
from ..._translate import Call
from ..common import ints
from .common import biased, defines, refuse_outputs
from .quantized import scaled_product


def _split_heads(x: Operand, heads: int) -> Operand:
    batch, length, width = x.shape
    if heads < 1 or width % heads:
        raise ShapeError(f"{width} features do not divide into {heads} heads")
    return x.reshape((batch, length, heads, width // heads)).transpose((0, 2, 1, 3))


def _merge_heads(x: Operand) -> Operand:
    batch, heads, length, width = x.shape
    return x.transpose((0, 2, 1, 3)).reshape((batch, length, heads * width))


def _attend(
    q: Operand, k: Operand, v: Operand, mask: Operand, scale: float, softcap: float = 0
) -> Operand:
    """`mask` is added to the scores. A `scale` of 0 stands for the usual one."""
    scale = scale or 1 / math.sqrt(q.shape[-1])
    if softcap <= 0:
        y = ops.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
        return _merge_heads(y)
    k, v = (ops.repeat(widened(x), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = ops.tanh(widened(q) @ k.mT * (scale / softcap)) * softcap
    return _merge_heads(ops.softmax(biased(scores, mask), -1) @ v).astype(q.dtype)


def _hidden_unless(visible: Operand, mask: Operand, dtype: np.dtype[Any]) -> Operand:
    return ops.where(visible, dtype.type(0) if mask is None else mask, -math.inf)


def _unpadded(padding: Operand, batch: int, places: Operand) -> Operand:
    """Which keys are not padding, from any of the forms that the mask may have."""
    if padding.ndim == 2:
        return padding[:, None, None] > 0
    if padding.ndim == 3:
        return padding[:, None] > 0
    if padding.shape == (batch,):
        return places < padding[:, None, None, None]
    if padding.shape == (2 * batch,):
        ends, starts = padding.reshape((2, batch, 1, 1, 1))
        return (starts <= places) & (places < ends)
    raise UnsupportedError(f"a mask of the shape {padding.shape} is not implemented")


def _multi_head(
    qkv: Sequence[Operand],
    past: Sequence[Operand] | None,
    padding: Operand,
    mask: Operand,
    *,
    scale: float,
    mask_filter_value: float,
    unidirectional: int,
) -> tuple[Operand, ...]:
    """The output, and all the keys and values."""
    q, k, v = qkv
    offset, is_causal = 0, unidirectional and q.shape[2] == k.shape[2]
    if past is not None:
        offset = past[0].shape[2]
        k, v = ops.concatenate([past[0], k], 2), ops.concatenate([past[1], v], 2)
    if padding is not None:
        unpadded = _unpadded(padding, q.shape[0], positions(q, k.shape[2]))
        filler = max(mask_filter_value, -65504.0) if q.dtype == np.float16 else mask_filter_value
        mask = biased(ops.where(unpadded, q.dtype.type(0), filler), mask)
    if unidirectional and not is_causal and q.shape[2] != 1:  # a lone query sees every key
        raise UnsupportedError("unidirectional attention needs as many new keys as queries")
    if is_causal:
        visible = positions(q, k.shape[2]) <= positions(q, q.shape[2])[:, None] + offset
        mask = _hidden_unless(visible, mask, q.dtype)
    return _attend(q, k, v, mask, scale), k, v


def _self_attention(
    call: Call,
    projected: Operand,
    sizes: Sequence[int],
    heads: int,
    past: Operand,
    *masks: Operand,
    **options: Any,
) -> tuple[Operand, ...]:
    sizes = sizes or [projected.shape[-1] // 3] * 3
    if len(sizes) != 3 or sum(sizes) != projected.shape[-1]:
        raise ShapeError(f"the weights' {projected.shape[-1]} columns do not split into {sizes}")
    parts = ops.split(projected, [sizes[0], sizes[0] + sizes[1]], -1)
    y, k, v = _multi_head([_split_heads(part, heads) for part in parts], past, *masks, **options)
    return y, ops.stack([k, v]) if call.wants(1) else None


@defines("Attention")
def _attention(
    call: Call,
    x: Operand,
    weights: Operand,
    bias: Operand = None,
    padding: Operand = None,
    past: Operand = None,
    attention_bias: Operand = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: int = 0,
    do_rotary: Literal[0] = 0,
    rotary_embedding_dim: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> tuple[Operand, ...]:
    return _self_attention(
        call,
        biased(x @ weights, bias),
        qkv_hidden_sizes,
        num_heads,
        past,
        padding,
        attention_bias,
        scale=scale,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
    )


@defines("QAttention")
def _q_attention(
    call: Call,
    x: Operand,
    weights: Operand,
    bias: Operand,
    x_scale: Operand,
    weight_scale: Operand,
    padding: Operand = None,
    x_zero: Operand = None,
    weight_zero: Operand = None,
    past: Operand = None,
    *,
    num_heads: int,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: int = 0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> tuple[Operand, ...]:
    return _self_attention(
        call,
        scaled_product(call, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias),
        (),
        num_heads,
        past,
        padding,
        None,
        scale=scale,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
    )


def _unpacked(x: Operand) -> list[Operand]:
    """The parts of x [batch, length, heads, parts, size], each with its heads merged."""
    batch, length, heads, _, size = x.shape
    return [part.reshape((batch, length, heads * size)) for part in ops.unstack(x, axis=3)]


@defines("MultiHeadAttention")
def _multi_head_attention(
    call: Call,
    q: Operand,
    k: Operand = None,
    v: Operand = None,
    bias: Operand = None,
    padding: Operand = None,
    attention_bias: Operand = None,
    past_key: Operand = None,
    past_value: Operand = None,
    *,
    num_heads: int,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: int = 0,
) -> tuple[Operand, ...]:
    refuse_outputs(call, qk=3)
    if k is None:
        q, k, v = _unpacked(q)
    elif v is None:
        k, v = _unpacked(k)
    width = q.shape[-1]
    biases = [None] * 3 if bias is None else ops.split(bias, [width, 2 * width])
    # Keys and values that come with their heads split are a cache, and have had their bias.
    qkv = [
        x if x.ndim == 4 else _split_heads(biased(x, own), num_heads)
        for x, own in zip((q, k, v), biases, strict=True)
    ]
    return _multi_head(
        qkv,
        None if past_key is None else (past_key, past_value),
        padding,
        attention_bias,
        scale=scale,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
    )


def _appended(cache: Operand, new: Operand, places: Operand, total: int) -> Operand:
    """`cache`, grown to `total` rows if it has fewer, with `new` at `places` [batch, length]."""
    batch, groups, length, size = new.shape
    if cache is None:
        cache = ops.zeros_like(new, shape=(batch, groups, total, size))
    elif cache.shape[2] < total:  # a guard, so that a cache which does not grow is not copied
        cache = pad_or_crop(cache, [(0, total - cache.shape[2]), (0, 0)])
    if batch == 1:  # in this form, a cache that is bound as past and present is updated in place
        return ops.index_copy(cache, 2, places[0], new)
    capacity, count = cache.shape[2], batch * groups * length
    firsts = positions(new, batch * groups).reshape((batch, groups, 1)) * capacity
    rows = (firsts + places[:, None]).reshape((count,))
    flat = cache.reshape((batch * groups * capacity, size))
    return ops.index_copy(flat, 0, rows, new.reshape((count, size))).reshape(cache.shape)


def _with_sink(
    k: Operand, v: Operand, mask: Operand, sink: Operand, heads: int
) -> tuple[Operand, ...]:
    """A sink is one more key, whose score is `sink` and whose value is 0."""
    rows = (k.shape[0], heads, mask.shape[2])
    column = ops.zeros_like(mask, shape=(*rows, 1))
    if sink is not None:
        column = column + sink[:, None, None]
    mask = ops.concatenate([ops.broadcast_to(mask, (*rows, k.shape[2])), column], -1)
    return *(pad_or_crop(x, [(0, 1), (0, 0)]) for x in (k, v)), mask


@defines("GroupQueryAttention", known=(6,))
def _group_query_attention(
    call: Call,
    q: Operand,
    k: Operand,
    v: Operand,
    past_key: Operand,
    past_value: Operand,
    last_places: Operand,
    total_length: Any,
    cos: Operand = None,
    sin: Operand = None,
    position_ids: Operand = None,
    attention_bias: Operand = None,
    sink: Operand = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: Literal[0, 1] = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: Literal[0] = 0,
    sliding_window_cache: Literal[0] = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Operand, ...]:
    """Each sequence of the batch fills its cache from the start, to its own last place."""
    if k is None:
        heads = _split_heads(q, num_heads + 2 * kv_num_heads)
        q, k, v = ops.split(heads, [num_heads, num_heads + kv_num_heads], 1)
    else:
        q = _split_heads(q, num_heads)
        k, v = _split_heads(k, kv_num_heads), _split_heads(v, kv_num_heads)
    batch, _, length, _ = q.shape
    [total] = ints(total_length)
    if not at_most(length, total):
        raise ShapeError(f"total_sequence_length is {total}, less than the {length} new tokens")
    if local_window_size > 0 and not causal:
        raise ArgumentError("a local window needs causal attention")
    last_places = last_places.reshape((batch, 1))
    # A first prompt may be padded on the right, and so end before `length`.
    places = ops.maximum(last_places + 1 - length, 0) + positions(q, length)
    if do_rotary:
        angles = places if position_ids is None else position_ids
        if position_ids is not None and total == length:  # a first prompt reads only the first
            angles = position_ids[:1, :1] + positions(q, length)
        cos, sin = (ops.take(table, angles, 0)[:, None] for table in (cos, sin))
        interleaved = bool(rotary_interleaved)
        q, k = (ops.rotary_embedding(x, cos, sin, interleaved=interleaved) for x in (q, k))
    present = _appended(past_key, k, places, total), _appended(past_value, v, places, total)

    k, v = (sliced(x, 2, 0, total) for x in present)
    distance = (places if causal else last_places)[:, None, :, None] - positions(q, total)
    visible = distance >= 0
    if local_window_size > 0:
        visible = visible & (distance < local_window_size)
    bias = None if attention_bias is None else sliced(attention_bias, 3, 0, total)
    mask = _hidden_unless(visible, bias, q.dtype)
    if sink is not None or smooth_softmax == 1:
        k, v, mask = _with_sink(k, v, mask, sink, num_heads)
    return _attend(q, k, v, mask, scale, softcap), *present


@defines("RotaryEmbedding")
def _rotary_embedding(
    call: Call,
    x: Operand,
    position_ids: Operand,
    cos: Operand,
    sin: Operand,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
    is_packed_batching: Literal[0] = 0,
) -> Operand:
    heads = x
    if x.ndim == 3:
        count = num_heads if rotary_embedding_dim else x.shape[2] // (2 * cos.shape[1])
        heads = _split_heads(x, count)
    if position_ids.ndim < 2:  # the place of the first token
        position_ids = position_ids.reshape((1, 1)) + positions(x, heads.shape[2])
    pairs = rotary_embedding_dim // 2 or cos.shape[1]
    cos, sin = (ops.take(table, position_ids, 0)[:, None, :, :pairs] for table in (cos, sin))
    y = ops.rotary_embedding(heads, cos, sin, interleaved=bool(interleaved))
    return _merge_heads(y) if x.ndim == 3 else y
