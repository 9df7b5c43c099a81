"""Activations, alone and fused into another operator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .. import _ops as ops
from .._errors import ArgumentError
from .._graph import Expression as Value
from .._ops.building import operator, require_float
from ._enums import OperatorType, member
from ._expression import Expression, record

# The parameters are the fields of the operator's DirectML description, in order.
_FUNCTIONS: dict[OperatorType, Callable[[Value, float, float], Value]] = {
    OperatorType.INVALID: lambda x, _, __: x,
    OperatorType.ACTIVATION_ELU: lambda x, alpha, _: ops.elu(x, alpha),
    OperatorType.ACTIVATION_HARD_SIGMOID: lambda x, alpha, beta: ops.clip(alpha * x + beta, 0, 1),
    OperatorType.ACTIVATION_IDENTITY: lambda x, _, __: x,
    OperatorType.ACTIVATION_LEAKY_RELU: lambda x, alpha, _: ops.leaky_relu(x, alpha),
    OperatorType.ACTIVATION_LINEAR: lambda x, alpha, beta: alpha * x + beta,
    OperatorType.ACTIVATION_PARAMETRIC_SOFTPLUS: lambda x, a, b: a * ops.softplus(b * x),
    OperatorType.ACTIVATION_RELU: lambda x, _, __: ops.relu(x),
    OperatorType.ACTIVATION_SCALED_ELU: lambda x, alpha, gamma: gamma * ops.elu(x, alpha),
    OperatorType.ACTIVATION_SCALED_TANH: lambda x, alpha, beta: alpha * ops.tanh(beta * x),
    OperatorType.ACTIVATION_SHRINK: lambda x, bias, threshold: ops.where(
        abs(x) > threshold, x - bias * ops.sign(x), 0
    ),
    OperatorType.ACTIVATION_SIGMOID: lambda x, _, __: ops.sigmoid(x),
    OperatorType.ACTIVATION_SOFTMAX: lambda x, _, __: ops.softmax(x, -1),
    OperatorType.ACTIVATION_SOFTPLUS: lambda x, steepness, _: ops.softplus(x, steepness),
    OperatorType.ACTIVATION_SOFTSIGN: lambda x, _, __: ops.softsign(x),
    OperatorType.ACTIVATION_TANH: lambda x, _, __: ops.tanh(x),
    OperatorType.ACTIVATION_THRESHOLDED_RELU: lambda x, alpha, _: ops.threshold(x, alpha, 0),
}


@dataclass(frozen=True)
class FusedActivation:
    """An activation for an operator's result, with up to two parameters such as alpha and beta."""

    activation: OperatorType
    param_1: float = 0
    param_2: float = 0

    def __post_init__(self) -> None:
        kind = member(OperatorType, self.activation)
        if kind not in _FUNCTIONS:
            raise ArgumentError(f"{kind.name} cannot be a fused activation")
        if kind is OperatorType.ACTIVATION_SOFTPLUS and not self.param_1 > 0:
            raise ArgumentError("ACTIVATION_SOFTPLUS needs a positive steepness as param_1")

    def _apply(self, x: Value) -> Value:
        return _FUNCTIONS[self.activation](x, float(self.param_1), float(self.param_2))


NO_ACTIVATION = FusedActivation(OperatorType.INVALID)


@operator
def activation_identity(input: Expression) -> Expression:
    """A packed copy of `input`."""
    return record(lambda x: x, input)


@operator
def activation_linear(input: Expression, alpha: float, beta: float) -> Expression:
    """`alpha * input + beta`."""
    scale, offset = float(alpha), float(beta)
    return record(lambda x: scale * require_float(x) + offset, input)


@operator
def activation_relu(input: Expression) -> Expression:
    """`max(input, 0)`."""
    return record(ops.relu, input)


@operator
def activation_sigmoid(input: Expression) -> Expression:
    """`1 / (1 + exp(-input))`."""
    return record(lambda x: ops.sigmoid(require_float(x)), input)


@operator
def activation_soft_max(input: Expression) -> Expression:
    """The softmax over the last axis."""
    return record(lambda x: ops.softmax(require_float(x), -1), input)


@operator
def activation_tanh(input: Expression) -> Expression:
    """The hyperbolic tangent."""
    return record(lambda x: ops.tanh(require_float(x)), input)
