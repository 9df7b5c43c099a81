"""Element-wise arithmetic, the matrix product and normalizations."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .. import _ops as ops
from .._errors import ArgumentError, ShapeError
from .._graph import Expression as Value
from .._ops.building import at_least, operator, require_float, require_rank, tensor, widened
from .._ops.normalization import response_norm
from ._activations import NO_ACTIVATION, FusedActivation
from ._enums import MatrixTransform, member
from ._expression import Expression, pairwise, quotient, record, require_one_type
from ._tensors import counts


@operator
def add(
    a: Expression, b: Expression, fused_activation: FusedActivation = NO_ACTIVATION
) -> Expression:
    """`a + b`. Like all element-wise operators, it needs equal types and sizes."""
    return pairwise(lambda x, y: fused_activation._apply(x + y), a, b)


@operator
def subtract(a: Expression, b: Expression) -> Expression:
    """`a - b`."""
    return pairwise(ops.subtract, a, b)


@operator
def multiply(a: Expression, b: Expression) -> Expression:
    """`a * b`."""
    return pairwise(ops.multiply, a, b)


@operator
def divide(a: Expression, b: Expression) -> Expression:
    """`a / b`. Integers are divided toward zero."""
    return pairwise(quotient, a, b)


@operator
def value_scale_2d(input: Expression, scale: float, bias: Sequence[float]) -> Expression:
    """`input * scale + bias[c]` for each channel c of [N, C, H, W]."""
    factor, offsets = float(scale), np.array(bias, np.float32).reshape(1, -1, 1, 1)

    def scaled(x: Value) -> Value:
        return require_float(x) * factor + _fitted(tensor(offsets, x._graph, x.dtype), x, "bias")

    return record(scaled, input)


def _fitted(parameter: Value, x: Value, name: str) -> Value:
    """`parameter`, once it is known to broadcast to the shape of `x`."""
    sizes = zip(parameter.shape, x.shape, strict=False)
    if parameter.ndim != x.ndim or any(size not in (1, full) for size, full in sizes):
        raise ShapeError(f"{name} has the sizes {parameter.shape}, which do not fit {x.shape}")
    return parameter


@operator
def gemm(
    a: Expression,
    b: Expression,
    c: Expression | None = None,
    trans_a: MatrixTransform = MatrixTransform.NONE,
    trans_b: MatrixTransform = MatrixTransform.NONE,
    alpha: float = 1.0,
    beta: float = 1.0,
    fused_activation: FusedActivation = NO_ACTIVATION,
) -> Expression:
    """`alpha * a @ b + beta * c` over the last two axes."""
    require_one_type(a, b, c)
    transforms = [member(MatrixTransform, trans_a), member(MatrixTransform, trans_b)]

    def weighted(x: Value, factor: float) -> Value:
        return x if factor == 1 else x * float(factor)

    def product(x: Value, y: Value, addend: Value | None) -> Value:
        require_rank(x, 2)
        require_rank(y, 2)
        x, y = [
            ops.matrix_transpose(m) if t else m for m, t in zip((x, y), transforms, strict=True)
        ]
        result = weighted(require_float(x) @ y, alpha)
        if addend is not None:
            result = result + weighted(_fitted(addend, result, "c"), beta)
        return fused_activation._apply(result)

    return record(product, a, b, c)


@operator
def batch_normalization(
    input: Expression,
    mean: Expression,
    variance: Expression,
    scale: Expression,
    bias: Expression,
    spatial: bool,
    epsilon: float,
    fused_activation: FusedActivation = NO_ACTIVATION,
) -> Expression:
    """`scale * (input - mean) / sqrt(variance + epsilon) + bias`.

    The parameters' axes of size 1 repeat, so `spatial` changes nothing.
    """
    require_one_type(input, mean, variance, scale, bias)

    def normalized(x: Value, *parameters: Value) -> Value:
        named = zip(parameters, ("mean", "variance", "scale", "bias"), strict=True)
        centre, spread, gain, offset = [_fitted(each, x, name) for each, name in named]
        factor = widened(gain) * ops.rsqrt(widened(require_float(spread)) + float(epsilon))
        return fused_activation._apply(((x - centre) * factor + offset).astype(x.dtype))

    return record(normalized, input, mean, variance, scale, bias)


def _standardized(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    last = range(x.ndim - len(axes), x.ndim)
    moved = ops.moveaxis(x, axes, last)
    length = math.prod(moved.shape[last.start :])
    rows = ops.layer_norm(moved.reshape(-1, length), (length,), eps=epsilon)
    return ops.moveaxis(rows.reshape(moved.shape), last, axes)


@operator
def mean_variance_normalization(
    input: Expression,
    scale: Expression | None = None,
    bias: Expression | None = None,
    axes: Sequence[int] = (),
    normalize_variance: bool = True,
    epsilon: float = 1e-5,
    fused_activation: FusedActivation = NO_ACTIVATION,
) -> Expression:
    """`scale * (input - mean) / sqrt(variance + epsilon) + bias`, with statistics over `axes`."""
    require_one_type(input, scale, bias)
    over = tuple(sorted(counts(axes, "an axis")))
    if not over:
        raise ArgumentError("axes is empty")

    def normalized(x: Value, gain: Value | None, offset: Value | None) -> Value:
        if normalize_variance:
            y = _standardized(require_float(x), over, float(epsilon))
        else:
            y = x - ops.mean(require_float(x), over, keepdims=True)
        y = y if gain is None else y * _fitted(gain, x, "scale")
        return fused_activation._apply(y if offset is None else y + _fitted(offset, x, "bias"))

    return record(normalized, input, scale, bias)


@operator
def local_response_normalization(
    input: Expression, cross_channel: bool, local_size: int, alpha: float, beta: float, bias: float
) -> Expression:
    """`input / (bias + alpha * mean(input ** 2)) ** beta`.

    The mean is over `local_size` channels, or without `cross_channel` over a square of that side.
    """
    size = at_least(1, local_size, "local_size")
    reach = ((size - 1) // 2, size // 2)

    def normalized(x: Value) -> Value:
        if cross_channel:
            return response_norm(require_float(x), *reach, alpha, beta, bias)
        wide = widened(require_float(x))
        means = ops.avg_pool2d(wide * wide, size, 1, (reach, reach))
        return (wide / (float(bias) + float(alpha) * means) ** float(beta)).astype(x.dtype)

    return record(normalized, input)
