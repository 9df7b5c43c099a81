"""Element-wise arithmetic, rounding and conversion."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._errors import ArgumentError, DTypeError
from .._graph import Expression
from .._runtime.arrays import as_dtype
from .building import (
    Operand,
    apply,
    cast,
    common_type,
    elementwise,
    floating,
    in_working_type,
    integer,
    operator,
    promote,
    tensor,
)
from .dtypes import BOOL, FLOAT64, INT8, is_float, is_integer
from .meanings import means


def numbers(*values: Operand) -> list[Expression]:
    """Promoted operands, with booleans as int8, as NumPy has them where it lacks a boolean loop."""
    dtype = common_type(*values)
    return promote(*values, dtype=INT8 if dtype == BOOL else dtype)


def _binary(op: str, on_booleans: str, x1: Operand, x2: Operand) -> Expression:
    a, b = promote(x1, x2)
    return elementwise(on_booleans if a.dtype == BOOL else op, a, b)


def _not_boolean(x: Expression, alternative: str) -> Expression:
    if x.dtype == BOOL:
        raise DTypeError(f"is not defined for bool; use {alternative}")
    return x


def _rounded(op: str, x: Operand) -> Expression:
    x = tensor(x)
    return apply(op, x) if is_float(x.dtype) else x


@operator
def astype(x: Operand, dtype: DTypeLike, *, copy: bool = True) -> Expression:
    """Converts to `dtype`. A float is truncated; one outside an integer type gives any value.

    Expressions never change, so `copy` has no effect.

    >>> run(dmlx.astype(constant([1.75, -1.75]), np.int32))
    [1, -1]
    """
    return cast(tensor(x), as_dtype(dtype))


@operator
def bitcast(x: Operand, dtype: DTypeLike) -> Expression:
    """Reads the bits of each element as another type of the same size, as `ndarray.view` does.

    >>> run(dmlx.bitcast(constant([-1], np.int8), np.uint8))
    [255]
    """
    x, target = tensor(x), as_dtype(dtype)
    if x.dtype.itemsize != target.itemsize:
        raise DTypeError(f"{x.dtype} and {target} differ in size")
    return x if x.dtype == target else apply("bitcast", x, dtype=target)


@operator
def add(x1: Operand, x2: Operand) -> Expression:
    """`x1 + x2`. Operands broadcast and promote as in NumPy, and integers wrap around.

    >>> run(dmlx.add(constant([[1], [2]]), [10, 20]))
    [[11, 21], [12, 22]]
    """
    return _binary("add", "or", x1, x2)


@operator
def subtract(x1: Operand, x2: Operand) -> Expression:
    """`x1 - x2`."""
    a, b = promote(x1, x2)
    return elementwise("subtract", _not_boolean(a, "logical_xor"), b)


@operator
def multiply(x1: Operand, x2: Operand) -> Expression:
    """`x1 * x2`."""
    return _binary("multiply", "and", x1, x2)


@operator
def divide(x1: Operand, x2: Operand) -> Expression:
    """`x1 / x2`. Integers give float64."""
    dtype = common_type(x1, x2)
    return elementwise("divide", *promote(x1, x2, dtype=dtype if is_float(dtype) else FLOAT64))


@operator
def floor_divide(x1: Operand, x2: Operand) -> Expression:
    """`x1 // x2`. An integer divided by 0 is 0.

    >>> run(dmlx.floor_divide(constant([7, -7, 7]), [2, 2, 0]))
    [3, -4, 0]
    """
    return elementwise("floor_divide", *numbers(x1, x2))


@operator
def remainder(x1: Operand, x2: Operand) -> Expression:
    """`x1 % x2`, which has the sign of `x2`."""
    return elementwise("remainder", *numbers(x1, x2))


@operator
def fmod(x1: Operand, x2: Operand) -> Expression:
    """The remainder that has the sign of `x1`, as in C."""
    return elementwise("fmod", *numbers(x1, x2))


@operator
def divmod(x1: Operand, x2: Operand) -> tuple[Expression, Expression]:
    """`(x1 // x2, x1 % x2)`."""
    return floor_divide(x1, x2), remainder(x1, x2)


@operator
def power(x1: Operand, x2: Operand) -> Expression:
    """`x1 ** x2`. At run time, an integer other than 1 and -1 to a negative power is 0."""
    base, exponent = numbers(x1, x2)
    if isinstance(x2, int | float | np.number):
        if x2 < 0 and is_integer(base.dtype):
            raise ArgumentError("an integer cannot be raised to a negative power; use a float")
        if x2 == 2:
            return apply("multiply", base, base)
        if x2 == 0.5:
            return apply("sqrt", base)
    return elementwise("power", base, exponent)


@operator
def square(x: Operand) -> Expression:
    """`x * x`."""
    [x] = numbers(x)
    return apply("multiply", x, x)


@operator
def reciprocal(x: Operand) -> Expression:
    """`1 / x`, truncated for integers, where 1 / 0 is 0."""
    [x] = numbers(x)
    return divide(1, x) if is_float(x.dtype) else x * (absolute(x) == 1)


@operator
def negative(x: Operand) -> Expression:
    """`-x`."""
    return apply("negative", _not_boolean(tensor(x), "logical_not"))


@operator
def positive(x: Operand) -> Expression:
    """`+x`."""
    return _not_boolean(tensor(x), "astype")


@operator
def absolute(x: Operand) -> Expression:
    """`abs(x)`."""
    x = tensor(x)
    return x if x.dtype.kind in "bu" else apply("abs", x)


@operator
def fabs(x: Operand) -> Expression:
    """The absolute value, as a float."""
    return apply("abs", floating(x))


@operator
def sign(x: Operand) -> Expression:
    """-1, 0 or 1; NaN for NaN."""
    return apply("sign", _not_boolean(tensor(x), "astype"))


@operator
def maximum(x1: Operand, x2: Operand) -> Expression:
    """The larger of each pair; NaN if either is NaN."""
    return _binary("maximum", "or", x1, x2)


@operator
def minimum(x1: Operand, x2: Operand) -> Expression:
    """The smaller of each pair; NaN if either is NaN."""
    return _binary("minimum", "and", x1, x2)


@operator
def clip(
    x: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Expression:
    """Limits `x` to a range. Either bound may be None, and goes by either of NumPy's names.

    >>> run(dmlx.clip(constant([-2, 3, 9]), 0, 6))
    [0, 3, 6]
    """
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if isinstance(x, Expression) and is_integer(x.dtype):
        limits = np.iinfo(x.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    x = promote(x, *[bound for bound in (low, high) if isinstance(bound, Expression)])[0]
    for limited, bound in ((maximum, low), (minimum, high)):
        if bound is not None:
            x, limit = promote(x, bound)
            x = means(limited(x, limit), "first_of_equals", x, limit)
    return x


@operator
def floor(x: Operand) -> Expression:
    """Rounds down. Integers keep their type."""
    return _rounded("floor", x)


@operator
def ceil(x: Operand) -> Expression:
    """Rounds up. Integers keep their type."""
    return _rounded("ceil", x)


@operator
def trunc(x: Operand) -> Expression:
    """Rounds towards zero. Integers keep their type."""
    return _rounded("trunc", x)


@operator
def rint(x: Operand) -> Expression:
    """Rounds to the nearest whole float, and halves to the even one."""
    return apply("rint", floating(x))


@operator
def round(x: Operand, decimals: int = 0) -> Expression:
    """Rounds to `decimals` places, and halves to the even neighbour.

    >>> run(dmlx.round(constant([0.5, 1.5, 2.5])))
    [0.0, 2.0, 2.0]
    """
    x, decimals = tensor(x), integer(decimals, "decimals")
    if abs(decimals) > 308:
        raise ArgumentError(f"decimals must be between -308 and 308, not {decimals}")
    scale = 10.0 ** abs(decimals)
    if is_integer(x.dtype):
        return x if decimals >= 0 else cast(rint(x / scale) * scale, x.dtype)
    if decimals == 0:
        return rint(x)
    if decimals > 0:
        return in_working_type(lambda v: rint(v * scale) / scale, x)
    return in_working_type(lambda v: rint(v / scale) * scale, x)


def truncated_quotient(a: Any, b: Any) -> Any:
    """That of integers, rounded towards 0 as in C. Both may be NumPy's arrays."""
    return a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b
