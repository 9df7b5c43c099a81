"""Roots, exponentials, logarithms and trigonometry. Integers become floats as in NumPy."""

from __future__ import annotations

import math

from .._graph import Expression
from .arithmetic import maximum, minimum
from .building import (
    Operand,
    apply,
    common_float_type,
    elementwise,
    floating,
    in_working_type,
    operator,
    promote,
)
from .logic import copysign, isinf, where
from .meanings import means


@operator
def sqrt(x: Operand) -> Expression:
    """The square root."""
    return apply("sqrt", floating(x))


@operator
def exp(x: Operand) -> Expression:
    """e to the power `x`."""
    return apply("exp", floating(x))


@operator
def expm1(x: Operand) -> Expression:
    """`exp(x) - 1`, accurate near 0."""
    return apply("expm1", floating(x))


@operator
def log(x: Operand) -> Expression:
    """The natural logarithm."""
    return apply("log", floating(x))


@operator
def log1p(x: Operand) -> Expression:
    """`log(1 + x)`, accurate near 0."""
    return apply("log1p", floating(x))


@operator
def sin(x: Operand) -> Expression:
    """The sine of an angle in radians."""
    return apply("sin", floating(x))


@operator
def cos(x: Operand) -> Expression:
    """The cosine of an angle in radians."""
    return apply("cos", floating(x))


@operator
def tan(x: Operand) -> Expression:
    """The tangent of an angle in radians."""
    return apply("tan", floating(x))


@operator
def arcsin(x: Operand) -> Expression:
    """The inverse sine."""
    return apply("asin", floating(x))


@operator
def arccos(x: Operand) -> Expression:
    """The inverse cosine."""
    return apply("acos", floating(x))


@operator
def arctan(x: Operand) -> Expression:
    """The inverse tangent."""
    return apply("atan", floating(x))


@operator
def sinh(x: Operand) -> Expression:
    """The hyperbolic sine."""
    return apply("sinh", floating(x))


@operator
def cosh(x: Operand) -> Expression:
    """The hyperbolic cosine."""
    return apply("cosh", floating(x))


@operator
def tanh(x: Operand) -> Expression:
    """The hyperbolic tangent."""
    return apply("tanh", floating(x))


@operator
def arcsinh(x: Operand) -> Expression:
    """The inverse hyperbolic sine."""
    return apply("asinh", floating(x))


@operator
def arccosh(x: Operand) -> Expression:
    """The inverse hyperbolic cosine."""
    return apply("acosh", floating(x))


@operator
def arctanh(x: Operand) -> Expression:
    """The inverse hyperbolic tangent."""
    return apply("atanh", floating(x))


@operator
def erf(x: Operand) -> Expression:
    """The error function."""
    return apply("erf", floating(x))


@operator
def rsqrt(x: Operand) -> Expression:
    """`1 / sqrt(x)`."""
    return in_working_type(lambda v: 1 / sqrt(v), x)


@operator
def cbrt(x: Operand) -> Expression:
    """The real cube root."""

    def formula(v: Expression) -> Expression:
        # 1 / 3 is rounded, which costs digits far from 1; a step of Newton's method restores them.
        root = abs(v) ** (1 / 3)
        refined = root + (abs(v) / (root * root) - root) / 3
        return means(copysign(where((root > 0) & (root < math.inf), refined, root), v), "cbrt", v)

    return in_working_type(formula, x)


@operator
def exp2(x: Operand) -> Expression:
    """2 to the power `x`."""
    return 2 ** floating(x)


@operator
def log2(x: Operand) -> Expression:
    """The logarithm to base 2."""
    return in_working_type(lambda v: log(v) / math.log(2), x)


@operator
def log10(x: Operand) -> Expression:
    """The logarithm to base 10."""
    return in_working_type(lambda v: log(v) / math.log(10), x)


@operator
def logaddexp(x1: Operand, x2: Operand) -> Expression:
    """`log(exp(x1) + exp(x2))`, without overflow."""

    def formula(a: Expression, b: Expression) -> Expression:
        gap = where(a == b, 0, abs(a - b))  # equal infinities have no difference
        return means(maximum(a, b) + log1p(exp(-gap)), "logaddexp", a, b)

    return in_working_type(formula, x1, x2)


@operator
def arctan2(x1: Operand, x2: Operand) -> Expression:
    """The angle of the point (`x2`, `x1`), between -pi and pi."""
    return elementwise("atan2", *promote(x1, x2, dtype=common_float_type(x1, x2)))


@operator
def hypot(x1: Operand, x2: Operand) -> Expression:
    """`sqrt(x1**2 + x2**2)`, without overflow.

    >>> run(dmlx.hypot(constant([3.0, 0.0]), 4))
    [5.0, 4.0]
    """

    def formula(a: Expression, b: Expression) -> Expression:
        large, small = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
        ratio = where(small == 0, 0, small / large)
        length = where(isinf(a) | isinf(b), math.inf, large * sqrt(1 + ratio * ratio))
        return means(length, "hypot", a, b)

    return in_working_type(formula, x1, x2)


@operator
def deg2rad(x: Operand) -> Expression:
    """Degrees to radians."""
    return in_working_type(lambda v: v * (math.pi / 180), x)


@operator
def rad2deg(x: Operand) -> Expression:
    """Radians to degrees."""
    return in_working_type(lambda v: v * (180 / math.pi), x)
