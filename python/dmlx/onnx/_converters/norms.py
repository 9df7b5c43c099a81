"""Normalisation layers."""

import numpy as np

from ... import _ops as ops
from ..._errors import UnsupportedError
from ..._ops.building import axis_index, or_filled, widened
from ..._ops.normalization import inverse_deviation, response_norm
from .._registry import Operand, converts
from .._translate import Call
from .._types import dtype_of
from .common import one_of


@converts("BatchNormalization")
def _batch_normalization(
    call: Call,
    x: Operand,
    *parameters: Operand,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Operand, ...]:
    scale, bias, mean, variance = (parameter.reshape(-1) for parameter in parameters)
    # Without `spatial`, each position has statistics of its own.
    channels = x if spatial and x.ndim > 1 else x.reshape((x.shape[0], scale.size))
    if not training_mode:
        if any(call.node.outputs[1:]):
            raise UnsupportedError("the training outputs need opset 14's training_mode")
        y = ops.batch_norm(channels, mean, variance, scale, bias, eps=epsilon)
        return (y.reshape(x.shape),)
    others = (0, *range(2, channels.ndim))
    seen = ops.mean(widened(channels), others), ops.var(widened(channels), others)
    running = (
        (old * momentum + new * (1 - momentum)).astype(old.dtype)
        for old, new in zip((mean, variance), seen, strict=True)
    )
    return ops.batch_norm(channels, *seen, scale, bias, eps=epsilon).reshape(x.shape), *running


@converts("InstanceNormalization")
def _instance_normalization(
    call: Call, x: Operand, scale: Operand, bias: Operand, *, epsilon: float
) -> Operand:
    return ops.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


@converts("GroupNormalization")
def _group_normalization(
    call: Call,
    x: Operand,
    *parameters: Operand,
    epsilon: float,
    num_groups: int,
    stash_type: int = 1,
) -> Operand:
    # Opset 18 has a scale and a bias for each group, and later ones for each channel.
    scale, bias = (ops.repeat(p, x.shape[1] // p.size) for p in parameters)
    return ops.group_norm(x, num_groups, scale, bias, epsilon)


@converts("LayerNormalization")
def _layer_normalization(
    call: Call,
    x: Operand,
    scale: Operand,
    bias: Operand = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> tuple[Operand, ...]:
    axis = axis_index(axis, x.ndim)
    y = ops.layer_norm(widened(x), x.shape[axis:], eps=epsilon) * scale
    y = (y if bias is None else y + bias).astype(x.dtype)
    if not any(call.node.outputs[1:]):
        return (y,)
    stashed, axes = x.astype(dtype_of(stash_type)), range(axis, x.ndim)
    return (
        y,
        ops.mean(stashed, axes, keepdims=True),
        inverse_deviation(stashed, axes, epsilon, True),
    )


@converts("RMSNormalization")
def _rms_normalization(
    call: Call, x: Operand, scale: Operand, *, axis: int, epsilon: float, stash_type: int
) -> Operand:
    normalized = ops.rms_norm(x, x.shape[axis_index(axis, x.ndim) :], eps=epsilon)
    return normalized.astype(scale.dtype) * scale


@converts("LpNormalization")
def _lp_normalization(call: Call, x: Operand, *, axis: int, p: int) -> Operand:
    one_of("p", p, (1, 2))
    # Scaling by the largest magnitude keeps the squares from overflowing or vanishing.
    wide = widened(x)
    largest = ops.max(or_filled(abs(wide), axis, 0), axis, keepdims=True)
    scaled = wide / ops.where((largest > 0) & (largest < np.inf), largest, 1)
    norm = ops.vector_norm(scaled, axis=axis, keepdims=True, ord=p)
    return (scaled / ops.where(norm == 0, 1, norm)).astype(x.dtype)


@converts("LRN")
def _lrn(call: Call, x: Operand, *, size: int, alpha: float, beta: float, bias: float) -> Operand:
    return response_norm(x, (size - 1) // 2, size // 2, alpha, beta, bias)
