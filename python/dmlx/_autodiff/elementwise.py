"""Rules of the element-wise primitives. Where there is no derivative, the choice is PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import _ops as ops
from .._graph import Expression
from .._ops.building import widened
from .._ops.dtypes import is_float
from .rules import RULES, Gradients, Step, rule

# Takes the result's gradient g, the result y, the operands, and the attributes by name.
Formula = Callable[..., Expression]


def formulas(op: str, *for_operands: Formula | None) -> None:
    """Adds a rule with a formula for each operand. They work in at least 32 bits."""

    def reverse(step: Step, g: Expression) -> Gradients:
        values = [widened(x) if is_float(x.dtype) else x for x in (g, step.result, *step.operands)]
        return [
            formula(*values, **step.attributes) if formula and wanted else None
            for formula, wanted in zip(for_operands, step.wanted, strict=True)
        ]

    RULES[op] = reverse


def _gelu(g: Expression, y: Expression, x: Expression) -> Expression:
    density = ops.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return g * (ops.erf(x * math.sqrt(0.5)) * 0.5 + 0.5 + x * density)


def _power_by_base(g: Expression, y: Expression, a: Expression, b: Expression) -> Expression:
    # The guard is on the operand, so that no higher derivative meets 0 ** -1 either.
    return g * (b * ops.where((a == 0) & (b == 0), 1, a) ** (b - 1))


def _power_by_exponent(g: Expression, y: Expression, a: Expression, b: Expression) -> Expression:
    return g * (y * ops.log(ops.where((a == 0) & (b >= 0), 1, a)))


def _unless(loses: Expression, ties: Expression, g: Expression) -> Expression:
    return ops.where(loses, 0, ops.where(ties, g * 0.5, g))


def _over_squares(g: Expression, a: Expression, b: Expression) -> Expression:
    squares = a * a + b * b
    return g / ops.where(squares == 0, math.inf, squares)


formulas("negative", lambda g, y, x: -g)
formulas("abs", lambda g, y, x: g * ops.sign(x))
formulas("sqrt", lambda g, y, x: g / (y + y))
formulas("exp", lambda g, y, x: g * y)
formulas("expm1", lambda g, y, x: g * ops.exp(x))
formulas("log", lambda g, y, x: g / x)
formulas("log1p", lambda g, y, x: g / (x + 1))
formulas("sin", lambda g, y, x: g * ops.cos(x))
formulas("cos", lambda g, y, x: g * -ops.sin(x))
formulas("tan", lambda g, y, x: g * (1 + y * y))
formulas("asin", lambda g, y, x: g / ops.sqrt((1 - x) * (1 + x)))
formulas("acos", lambda g, y, x: -g / ops.sqrt((1 - x) * (1 + x)))
formulas("atan", lambda g, y, x: g / (1 + x * x))
formulas("sinh", lambda g, y, x: g * ops.cosh(x))
formulas("cosh", lambda g, y, x: g * ops.sinh(x))
formulas("tanh", lambda g, y, x: g * (1 - y * y))
formulas("asinh", lambda g, y, x: g / ops.sqrt(x * x + 1))
formulas("acosh", lambda g, y, x: g / ops.sqrt((x - 1) * (x + 1)))
formulas("atanh", lambda g, y, x: g / ((1 - x) * (1 + x)))
formulas("erf", lambda g, y, x: g * (ops.exp(-(x * x)) * (2 / math.sqrt(math.pi))))
formulas("sigmoid", lambda g, y, x: g * (y * (1 - y)))
formulas("gelu", _gelu)
formulas("divide", lambda g, y, a, b: g / b, lambda g, y, a, b: -g * (y / b))
formulas("remainder", lambda g, y, a, b: g, lambda g, y, a, b: -g * (a // b))
formulas("fmod", lambda g, y, a, b: g, lambda g, y, a, b: -g * ops.rint((a - y) / b))
formulas("power", _power_by_base, _power_by_exponent)
formulas(
    "maximum",
    lambda g, y, a, b: _unless(a < b, a == b, g),
    lambda g, y, a, b: _unless(b < a, a == b, g),
)
formulas(
    "minimum",
    lambda g, y, a, b: _unless(b < a, a == b, g),
    lambda g, y, a, b: _unless(a < b, a == b, g),
)
formulas(
    "atan2",
    lambda g, y, a, b: _over_squares(g, a, b) * b,
    lambda g, y, a, b: _over_squares(g, a, b) * -a,
)


@rule("cast", "reshape", "add")
def _passed_on(step: Step, g: Expression) -> Gradients:
    """The reverse pass gives each gradient its operand's type and shape."""
    return [g] * len(step.operands)


@rule("subtract")
def _subtract(step: Step, g: Expression) -> Gradients:
    return g, -g


@rule("multiply")
def _multiply(step: Step, g: Expression) -> Gradients:
    a, b = step.operands
    return (g * b * 2, None) if a._node == b._node else (g * b, g * a)


@rule("where")
def _where(step: Step, g: Expression) -> Gradients:
    return None, ops.where(step.operands[0], g, 0), ops.where(step.operands[0], 0, g)
