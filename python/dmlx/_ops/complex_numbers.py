"""Complex values, as pairs of real expressions. No backend sees a complex type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .._errors import DTypeError
from .._graph import Expression
from .building import (
    COMPLEX_ADVICE,
    Operand,
    broadcasted,
    common_shape,
    operator,
    tensor,
)
from .movement import stack, zeros_like
from .transcendental import arctan2, rad2deg

# The imaginary part of a real number is None, which saves its products and keeps 0 * inf out.
Parts: TypeAlias = tuple[Expression, Expression | None]
_Rule: TypeAlias = Callable[..., Any]


class Complex(Expression):
    """A complex64 or complex128 tensor."""

    __slots__ = ("_parts",)

    def __init__(self, real: Expression, imag: Expression) -> None:
        self._graph = real._graph
        self.shape = common_shape(real.shape, imag.shape)
        self.dtype = np.result_type(real.dtype, np.complex64)
        self._parts = broadcasted(real, self.shape), broadcasted(imag, self.shape)

    @property
    def _node(self) -> NoReturn:  # type: ignore[override]
        raise DTypeError(f"a Graph holds no complex numbers; {COMPLEX_ADVICE}")


def multiplied(x: Any, y: Any, times: _Rule = lambda a, b: a * b) -> tuple[Expression, Expression]:
    """The parts of a product, from those of its factors, of which one may be real."""
    (a, b), (c, d) = x, y
    if b is None:
        return times(a, c), times(a, d)
    if d is None:
        return times(a, c), times(b, c)
    return times(a, c) - times(b, d), times(a, d) + times(b, c)


@operator
def real(x: Operand) -> Expression:
    return x._parts[0] if isinstance(x, Complex) else tensor(x)


@operator
def imag(x: Operand) -> Expression:
    return x._parts[1] if isinstance(x, Complex) else zeros_like(x)


@operator
def conjugate(x: Operand) -> Expression:
    return Complex(x._parts[0], -x._parts[1]) if isinstance(x, Complex) else tensor(x)


@operator
def angle(z: Operand, deg: bool = False) -> Expression:
    radians = arctan2(imag(z), real(z))
    return rad2deg(radians) if deg else radians


def as_pairs(z: Expression) -> Expression:
    """The real and imaginary parts along a new last axis, as they lie in an array's memory."""
    return stack([real(z), imag(z)], -1)


def from_pairs(pairs: Expression) -> Complex:
    return Complex(pairs[..., 0], pairs[..., 1])
