"""Activation functions, with the names and arguments of `torch.nn.functional`."""

from __future__ import annotations

import math

from .._errors import ArgumentError, ShapeError
from .._graph import Expression
from .._graph.sizes import same, shapes_agree
from . import reductions
from .arithmetic import clip, maximum
from .building import (
    Operand,
    along,
    apply,
    axis_index,
    either_axis,
    floating,
    in_working_type,
    operator,
    or_filled,
    promote,
    real,
    require_choice,
    reshaped,
    tensor,
)
from .logic import where
from .meanings import means
from .movement import split
from .transcendental import exp, expm1, log, log1p, tanh

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _limited(x: Expression, low: float, high: float) -> Expression:
    """`clip`, except that no gradient passes at the bounds themselves."""
    return means(clip(x, low, high), "hardtanh", x, low=low, high=high)


@operator
def relu(x: Operand) -> Expression:
    """`maximum(x, 0)`.

    >>> run(dmlx.relu(constant([-1.0, 2.0])))
    [0.0, 2.0]
    """
    return means(maximum(x, 0), "relu", tensor(x))


@operator
def relu6(x: Operand) -> Expression:
    """`clip(x, 0, 6)`."""
    return _limited(tensor(x), 0, 6)


@operator
def hardtanh(x: Operand, min_val: float = -1.0, max_val: float = 1.0) -> Expression:
    """`clip(x, min_val, max_val)`."""
    return _limited(floating(x), real(min_val, "min_val"), real(max_val, "max_val"))


@operator
def leaky_relu(x: Operand, negative_slope: float = 0.01) -> Expression:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    slope = real(negative_slope, "negative_slope")
    return in_working_type(
        lambda v: means(where(v < 0, v * slope, v), "leaky_relu", v, slope=slope), x
    )


@operator
def prelu(x: Operand, weight: Operand) -> Expression:
    """`leaky_relu` with one slope, or a slope for each channel on axis 1."""
    x, weight = promote(x, weight)
    if not same(weight.size, 1) and not shapes_agree(weight.shape, x.shape[1:2]):
        raise ShapeError(f"weight must hold one slope, or one for each channel of {x.shape}")
    slope = reshaped(weight, ()) if same(weight.size, 1) else along(weight, 1, x.ndim)
    return means(where(x < 0, x * slope, x), "prelu", x, slope)


@operator
def threshold(x: Operand, threshold: float, value: float) -> Expression:
    """`value` where `x` is at most `threshold`, and `x` elsewhere."""
    x = floating(x)
    return where(x <= real(threshold, "threshold"), real(value, "value"), x)


def _elu(x: Expression, alpha: float, width: float) -> Expression:
    curve = expm1(x if width == 1 else x / width) * alpha
    return means(where(x > 0, x, curve), "elu", x, alpha=alpha, width=width)


@operator
def elu(x: Operand, alpha: float = 1.0) -> Expression:
    """`x` where it is positive, and `alpha * expm1(x)` elsewhere."""
    return in_working_type(lambda v: _elu(v, real(alpha, "alpha"), 1), x)


@operator
def celu(x: Operand, alpha: float = 1.0) -> Expression:
    """`x` where it is positive, and `alpha * expm1(x / alpha)` elsewhere."""
    if alpha == 0:
        raise ArgumentError("alpha cannot be 0")
    return in_working_type(lambda v: _elu(v, real(alpha, "alpha"), real(alpha, "alpha")), x)


@operator
def selu(x: Operand) -> Expression:
    """`1.0507 * elu(x, 1.6733)`, which keeps the mean at 0 and the variance at 1."""
    return in_working_type(lambda v: elu(v, _SELU_ALPHA) * _SELU_SCALE, x)


@operator
def sigmoid(x: Operand) -> Expression:
    """`1 / (1 + exp(-x))`."""
    return apply("sigmoid", floating(x))


@operator
def logsigmoid(x: Operand) -> Expression:
    """`log(sigmoid(x))`, accurate in both tails."""
    return -softplus(-floating(x), threshold=math.inf)


@operator
def hardsigmoid(x: Operand) -> Expression:
    """`clip(x / 6 + 0.5, 0, 1)`."""
    return in_working_type(lambda v: _limited(v + 3, 0, 6) * (1 / 6), x)


@operator
def silu(x: Operand) -> Expression:
    """`x * sigmoid(x)`, also known as swish."""
    return in_working_type(lambda v: v * sigmoid(v), x)


@operator
def hardswish(x: Operand) -> Expression:
    """`x * hardsigmoid(x)`."""
    return in_working_type(lambda v: v * hardsigmoid(v), x)


@operator
def gelu(x: Operand, approximate: str = "none") -> Expression:
    """`x` times the normal distribution function of `x`, or that formula's "tanh" approximation.

    >>> run(dmlx.gelu(constant([0.0, 20.625])))
    [0.0, 20.625]
    """
    require_choice(approximate, ("none", "tanh"), "approximate")
    if approximate == "none":
        return apply("gelu", floating(x))
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel in the negative tail.
    slope = 2 * math.sqrt(2 / math.pi)
    return in_working_type(lambda v: v * sigmoid(v * (v * v * (0.044715 * slope) + slope)), x)


@operator
def softplus(x: Operand, beta: float = 1.0, threshold: float = 20.0) -> Expression:
    """`log(1 + exp(beta * x)) / beta`, and `x` itself where `beta * x` exceeds `threshold`."""

    def formula(v: Expression) -> Expression:
        scaled = v * real(beta, "beta")
        smooth = (maximum(scaled, 0) + log1p(exp(-abs(scaled)))) / real(beta, "beta")
        result = where(scaled > real(threshold, "threshold"), v, smooth)
        return means(result, "softplus", v, beta=float(beta), threshold=float(threshold))

    return in_working_type(formula, x)


@operator
def mish(x: Operand) -> Expression:
    """`x * tanh(softplus(x))`."""
    return in_working_type(lambda v: v * tanh(softplus(v)), x)


@operator
def softsign(x: Operand) -> Expression:
    """`x / (1 + abs(x))`."""
    return in_working_type(lambda v: v / (1 + abs(v)), x)


@operator
def hardshrink(x: Operand, lambd: float = 0.5) -> Expression:
    """0 where `abs(x)` is at most `lambd`, and `x` elsewhere."""
    x = floating(x)
    return where(abs(x) <= real(lambd, "lambd"), 0, x)


@operator
def softshrink(x: Operand, lambd: float = 0.5) -> Expression:
    """`x` moved towards 0 by `lambd`, stopping there."""
    return in_working_type(lambda v: v - clip(v, -real(lambd, "lambd"), real(lambd, "lambd")), x)


@operator
def tanhshrink(x: Operand) -> Expression:
    """`x - tanh(x)`."""
    return in_working_type(lambda v: v - tanh(v), x)


@operator
def glu(x: Operand, dim: int = -1) -> Expression:
    """The first half of `x` along `dim`, times the sigmoid of the second."""
    return in_working_type(lambda values, gates: values * sigmoid(gates), *split(x, 2, dim))


@operator
def softmax(x: Operand, axis: int | None = None, *, dim: int | None = None) -> Expression:
    """`exp(x) / sum(exp(x))` along `axis` (or `dim`), by default the last.

    >>> run(dmlx.softmax(constant([[0.0, 0.0], [1000.0, 0.0]])))
    [[0.5, 0.5], [1.0, 0.0]]
    """
    x = floating(x)
    vectors = reshaped(x, x.shape or (1,))
    index = axis_index(either_axis(axis, dim, -1), vectors.ndim)
    return reshaped(apply("softmax", vectors, axes=(index,)), x.shape)


@operator
def softmin(x: Operand, axis: int | None = None, *, dim: int | None = None) -> Expression:
    """`softmax(-x)`."""
    return softmax(-floating(x), axis, dim=dim)


@operator
def log_softmax(x: Operand, axis: int | None = None, *, dim: int | None = None) -> Expression:
    """`log(softmax(x))`, which stays finite where `softmax` rounds to 0."""
    index = axis_index(either_axis(axis, dim, -1), max(tensor(x).ndim, 1))

    def formula(v: Expression) -> Expression:
        axes = index if v.ndim else ()
        shifted = v - reductions.max(or_filled(v, axes, 0), axes, keepdims=True)
        result = shifted - log(reductions.sum(exp(shifted), axes, keepdims=True))
        return means(result, "log_softmax", v, axes=axes)

    return in_working_type(formula, x)
