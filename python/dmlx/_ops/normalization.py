"""Normalisation layers. Channels are on axis 1."""

from __future__ import annotations

import math
from typing import Any

from .._errors import ArgumentError, ShapeError
from .._graph import Expression
from .._graph.sizes import agree, is_fixed, shapes_agree
from .arithmetic import maximum
from .building import (
    Ints,
    Operand,
    Shape,
    along,
    apply,
    at_least,
    cast,
    either_axis,
    extents,
    in_working_type,
    operator,
    real,
    require_float,
    require_rank,
    require_shape,
    reshaped,
    sliced,
    tensor,
    widened,
)
from .meanings import means
from .movement import pad_or_crop
from .reductions import vector_norm
from .transcendental import sqrt


def _parameter(x: Expression, value: Operand, shape: Shape, name: str) -> Expression:
    return require_shape(tensor(value, x._graph, x.dtype), shape, name)


def _affine(
    x: Expression, weight: Operand | None, bias: Operand | None, shape: Shape, trailing: int = 0
) -> Expression:
    """`x * weight + bias`, for parameters of `shape` that lie before the last `trailing` axes."""
    aligned = shape + (1,) * trailing
    if weight is not None:
        x = x * reshaped(_parameter(x, weight, shape, "weight"), aligned)
    if bias is not None:
        x = x + reshaped(_parameter(x, bias, shape, "bias"), aligned)
    return x


def _over_last_axes(op: str, x: Expression, shape: Shape, eps: float) -> Expression:
    """In at least 32 bits, as a bias may cancel the leading digits."""
    leading = x.ndim - len(shape)
    if not shape or not shapes_agree(x.shape[max(leading, 0) :], shape):
        raise ShapeError(f"normalized_shape {shape} is not the end of {x.shape}")
    rows = reshaped(require_float(x), (*x.shape[:leading], math.prod(shape)))
    return reshaped(apply(op, widened(rows), epsilon=real(eps, "eps")), x.shape)


def _normalized_shape(x: Expression, normalized_shape: Ints | None) -> Shape:
    return x.shape[-1:] if normalized_shape is None else extents(normalized_shape, "a size")


def _with_channels(x: Operand) -> Expression:
    x = require_float(tensor(x))
    require_rank(x, 2)
    return x


@operator
def layer_norm(
    x: Operand,
    normalized_shape: Ints | None = None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Expression:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over the last axes, by default one.

    >>> run(dmlx.layer_norm(constant([[1.0, 5.0]]), (2,), eps=0))
    [[-1.0, 1.0]]
    """
    x = tensor(x)
    shape = _normalized_shape(x, normalized_shape)
    normalized = _over_last_axes("layer_norm", x, shape, eps)
    return cast(_affine(normalized, weight, bias, shape), x.dtype)


@operator
def rms_norm(
    x: Operand,
    normalized_shape: Ints | None = None,
    weight: Operand | None = None,
    eps: float | None = None,
) -> Expression:
    """`x / sqrt(mean(x * x) + eps) * weight` over the last axes, by default one.

    `eps` defaults to the machine epsilon of float32, or of float64 for that type.
    """
    x = tensor(x)
    shape = _normalized_shape(x, normalized_shape)
    if eps is None:
        eps = 2.0**-52 if x.dtype.itemsize == 8 else 2.0**-23
    normalized = _over_last_axes("rms_norm", x, shape, eps)
    return cast(_affine(normalized, weight, None, shape), x.dtype)


def inverse_deviation(x: Expression, axes: Any, eps: float, keepdims: bool) -> Expression:
    """What a norm multiplies by, which frameworks save for their backward passes."""
    return 1 / sqrt(x.var(axes, keepdims=keepdims) + eps)


def _by_batch(x: Expression, weight: Operand | None, eps: float) -> Expression:
    axes = (0, *range(2, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    scale = 1 / sqrt((centred * centred).mean(axes, keepdims=True) + eps)
    given = 1 if weight is None else along(_parameter(x, weight, x.shape[1:2], "weight"), 1, x.ndim)
    factor = tensor(given, x._graph, x.dtype)
    return means(centred * (scale * factor), "batch_norm", x, factor, centred, scale)


@operator
def batch_norm(
    x: Operand,
    running_mean: Operand | None,
    running_var: Operand | None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Expression:
    """`(x - running_mean) / sqrt(running_var + eps) * weight + bias`, for each channel.

    With `training` it uses the batch's own mean and variance. It updates no running statistics, so
    they must then be None, and `momentum` has no effect.
    """
    x = _with_channels(x)
    wide, channels = widened(x), x.shape[1:2]
    if training:
        if running_mean is not None or running_var is not None:
            raise ArgumentError("training updates no running statistics; give None for both")
        scaled = _by_batch(wide, weight, real(eps, "eps"))
        return cast(_affine(scaled, None, bias, channels, x.ndim - 2), x.dtype)
    if running_mean is None or running_var is None:
        raise ArgumentError("without training, it needs running_mean and running_var")
    deviation = sqrt(_parameter(wide, running_var, channels, "running_var") + real(eps, "eps"))
    scale = (1 if weight is None else _parameter(wide, weight, channels, "weight")) / deviation
    mean = _parameter(wide, running_mean, channels, "running_mean")
    centred = wide - along(mean, 1, x.ndim)
    return cast(_affine(centred, scale, bias, channels, x.ndim - 2), x.dtype)


@operator
def group_norm(
    x: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Expression:
    """Normalises each of `num_groups` groups of channels in each sample, then scales channels."""
    x, groups = _with_channels(x), at_least(1, num_groups, "num_groups")
    if not agree(x.shape[1] % groups, 0):
        raise ShapeError(f"{x.shape[1]} channels do not divide into {groups} groups")
    return _in_groups(x, groups, x.shape[1] // groups, weight, bias, eps)


def _in_groups(
    x: Expression,
    groups: int,
    members: int,
    weight: Operand | None,
    bias: Operand | None,
    eps: float,
) -> Expression:
    rows = widened(reshaped(x, (x.shape[0], groups, members * math.prod(x.shape[2:]))))
    normalized = reshaped(apply("layer_norm", rows, epsilon=real(eps, "eps")), x.shape)
    return cast(_affine(normalized, weight, bias, x.shape[1:2], x.ndim - 2), x.dtype)


@operator
def instance_norm(
    x: Operand,
    running_mean: Operand | None = None,
    running_var: Operand | None = None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Expression:
    """Normalises each channel of each sample by its own mean and variance.

    Without `use_input_stats`, it is `batch_norm` with the running statistics, which never change.
    """
    x = _with_channels(x)
    if not use_input_stats:
        if running_mean is None or running_var is None:
            raise ArgumentError("use_input_stats=False needs running_mean and running_var")
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    return _in_groups(x, x.shape[1], 1, weight, bias, eps)


@operator
def normalize(
    x: Operand,
    p: float = 2.0,
    dim: int | None = None,
    eps: float = 1e-12,
    *,
    axis: int | None = None,
) -> Expression:
    """`x` over its Lp norm along `dim` (or `axis`), by default 1. The norm is at least `eps`.

    >>> run(dmlx.normalize(constant([[1.0, 3.0]]), p=1))
    [[0.25, 0.75]]
    """
    index = either_axis(axis, dim, 1)
    return in_working_type(
        lambda v: v / maximum(vector_norm(v, axis=index, keepdims=True, ord=p), real(eps, "eps")), x
    )


def response_norm(
    x: Expression, before: int, after: int, alpha: float, beta: float, k: float
) -> Expression:
    """`local_response_norm` over the channels from `before` below each one to `after` above."""
    wide, channels = widened(_with_channels(x)), x.shape[1]
    reach = (min(before, channels), min(after, channels)) if is_fixed(channels) else (before, after)
    squares = pad_or_crop(wide * wide, [reach] + [(0, 0)] * (x.ndim - 2))
    total = sliced(squares, 1, 0, channels)
    for start in range(1, sum(reach) + 1):
        total = total + sliced(squares, 1, start, channels)
    scale = real(alpha, "alpha") / (before + 1 + after)
    return cast(wide / (total * scale + real(k, "k")) ** real(beta, "beta"), x.dtype)


@operator
def local_response_norm(
    x: Operand, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Expression:
    """`x / (k + alpha * mean(x * x)) ** beta`, with the mean over `size` neighbouring channels."""
    size = at_least(1, size, "size")
    return response_norm(tensor(x), size // 2, (size - 1) // 2, alpha, beta, k)
