"""Comparisons, selection, tests of floats, and operations on truth values and bits."""

from __future__ import annotations

import math

import numpy as np

from .._errors import DTypeError
from .._graph import Expression
from .arithmetic import bitcast, maximum, minimum, numbers
from .building import (
    Operand,
    apply,
    cast,
    common_float_type,
    common_type,
    elementwise,
    filled,
    floating,
    graph_of,
    operator,
    promote,
    tensor,
    tensors,
    type_of,
)
from .dtypes import BOOL, FLOAT64, UINT8, UINT64, is_float, is_integer
from .meanings import means

_BFLOAT16_MAX = float.fromhex("0x1.FEp127")


def truth(x: Expression) -> Expression:
    return cast(x, BOOL)


def _compare(op: str, x1: Operand, x2: Operand) -> Expression:
    dtype = common_type(x1, x2)
    if is_integer(dtype):
        limits = np.iinfo(dtype)
        if any(type(x) is int and not limits.min <= x <= limits.max for x in (x1, x2)):
            return _compare_out_of_range(op, x1, x2)
    elif dtype == FLOAT64 and {np.dtype(type_of(x)).kind for x in (x1, x2)} == {"i", "u"}:
        return _compare_mixed_signs(op, *tensors(x1, x2))
    ordered_booleans = dtype == BOOL and op.startswith("less")
    return elementwise(op, *promote(x1, x2, dtype=UINT8 if ordered_booleans else dtype))


def _compare_out_of_range(op: str, x1: Operand, x2: Operand) -> Expression:
    """A number outside an integer type compares with every element as it does with 0."""
    x, a, b = (tensor(x2), x1, 0) if type(x1) is int else (tensor(x1), 0, x2)
    return filled(x._graph, x.shape, bool(getattr(np, op)(a, b)), BOOL)


def _compare_mixed_signs(op: str, a: Expression, b: Expression) -> Expression:
    """Compares uint64 with a signed type exactly, which their common type, float64, cannot."""
    signed, stand_ins = (a, (-1, 0)) if a.dtype.kind == "i" else (b, (0, -1))
    unsigned_result = elementwise(op, cast(a, UINT64), cast(b, UINT64))
    return where(signed < 0, bool(getattr(np, op)(*stand_ins)), unsigned_result)


def _logical(op: str, *values: Operand) -> Expression:
    return elementwise(op, *promote(*values, dtype=BOOL))


def _bitwise(op: str, operands: list[Expression]) -> Expression:
    if is_float(operands[0].dtype):
        raise DTypeError(f"needs booleans or integers, but the common type is {operands[0].dtype}")
    return elementwise(op, *operands)


@operator
def equal(x1: Operand, x2: Operand) -> Expression:
    """`x1 == x2`."""
    return _compare("equal", x1, x2)


@operator
def not_equal(x1: Operand, x2: Operand) -> Expression:
    """`x1 != x2`."""
    return _compare("not_equal", x1, x2)


@operator
def less(x1: Operand, x2: Operand) -> Expression:
    """`x1 < x2`."""
    return _compare("less", x1, x2)


@operator
def less_equal(x1: Operand, x2: Operand) -> Expression:
    """`x1 <= x2`."""
    return _compare("less_equal", x1, x2)


@operator
def greater(x1: Operand, x2: Operand) -> Expression:
    """`x1 > x2`."""
    return _compare("less", x2, x1)


@operator
def greater_equal(x1: Operand, x2: Operand) -> Expression:
    """`x1 >= x2`."""
    return _compare("less_equal", x2, x1)


@operator
def where(condition: Operand, x: Operand, y: Operand) -> Expression:
    """`x` where `condition` holds, and `y` elsewhere.

    >>> x = constant([-1, 2])
    >>> run(dmlx.where(x > 0, x, 0))
    [0, 2]
    """
    graph, dtype = graph_of(condition, x, y), common_type(x, y)
    choices = tensor(x, graph, dtype), tensor(y, graph, dtype)
    return elementwise("where", tensor(condition, graph, BOOL), *choices)


@operator
def logical_not(x: Operand) -> Expression:
    """True where `x` is zero."""
    return _logical("not", x)


@operator
def logical_and(x1: Operand, x2: Operand) -> Expression:
    """True where both are non-zero."""
    return _logical("and", x1, x2)


@operator
def logical_or(x1: Operand, x2: Operand) -> Expression:
    """True where either is non-zero."""
    return _logical("or", x1, x2)


@operator
def logical_xor(x1: Operand, x2: Operand) -> Expression:
    """True where exactly one is non-zero."""
    return _logical("xor", x1, x2)


@operator
def invert(x: Operand) -> Expression:
    """`~x`."""
    return _bitwise("not", promote(x))


@operator
def bitwise_and(x1: Operand, x2: Operand) -> Expression:
    """`x1 & x2`."""
    return _bitwise("and", promote(x1, x2))


@operator
def bitwise_or(x1: Operand, x2: Operand) -> Expression:
    """`x1 | x2`."""
    return _bitwise("or", promote(x1, x2))


@operator
def bitwise_xor(x1: Operand, x2: Operand) -> Expression:
    """`x1 ^ x2`."""
    return _bitwise("xor", promote(x1, x2))


@operator
def left_shift(x1: Operand, x2: Operand) -> Expression:
    """`x1 << x2`. A negative count, or one past the width, shifts every bit out."""
    return _bitwise("shift_left", numbers(x1, x2))


@operator
def right_shift(x1: Operand, x2: Operand) -> Expression:
    """`x1 >> x2`, which keeps the sign."""
    return _bitwise("shift_right", numbers(x1, x2))


@operator
def bitwise_count(x: Operand) -> Expression:
    """The number of 1 bits in the absolute value, as uint8.

    >>> run(dmlx.bitwise_count(constant([0, 7, -255])))
    [0, 3, 8]
    """
    [x] = numbers(x)
    if is_float(x.dtype):
        raise DTypeError(f"needs booleans or integers, not {x.dtype}")
    width = 8 * x.dtype.itemsize
    ones = 2**width - 1
    bits = cast(abs(x), np.dtype(f"uint{width}"))
    # Sums neighbouring fields of 1, 2 and 4 bits; the product then adds all bytes into the top one.
    bits = bits - ((bits >> 1) & ones // 3)
    bits = (bits & ones // 5) + ((bits >> 2) & ones // 5)
    bits = (bits + (bits >> 4)) & ones // 17
    return cast((bits * (ones // 255)) >> (width - 8), UINT8)


@operator
def isnan(x: Operand) -> Expression:
    """True for NaN."""
    x = tensor(x)
    return apply("is_nan", x) if is_float(x.dtype) else filled(x._graph, x.shape, False, BOOL)


@operator
def isinf(x: Operand) -> Expression:
    """True for either infinity."""
    x = tensor(x)
    return abs(x) == math.inf if is_float(x.dtype) else filled(x._graph, x.shape, False, BOOL)


@operator
def isfinite(x: Operand) -> Expression:
    """False for NaN and the infinities."""
    x = tensor(x)
    return abs(x) < math.inf if is_float(x.dtype) else filled(x._graph, x.shape, True, BOOL)


@operator
def isclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Expression:
    """True where `abs(a - b) <= atol + rtol * abs(b)`, or the two are the same infinity."""
    a, b = promote(a, b, dtype=common_type(a, b, 1.0))
    close = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@operator
def signbit(x: Operand) -> Expression:
    """True for negative numbers and -0.0."""
    x = floating(x)
    return bitcast(x, f"int{8 * x.dtype.itemsize}") < 0


@operator
def copysign(x1: Operand, x2: Operand) -> Expression:
    """The magnitude of `x1` with the sign of `x2`."""
    a, b = promote(x1, x2, dtype=common_float_type(x1, x2))
    return where(signbit(b), -abs(a), abs(a))


@operator
def heaviside(x1: Operand, x2: Operand) -> Expression:
    """0 where `x1` is negative, `x2` where it is zero and 1 where it is positive."""
    a, b = promote(x1, x2, dtype=common_float_type(x1, x2))
    return where(a == 0, b, maximum(apply("sign", a), 0))


@operator
def fmax(x1: Operand, x2: Operand) -> Expression:
    """The larger of each pair; NaN only if both are NaN."""
    a, b = promote(x1, x2)
    return means(where(isnan(a), b, where(isnan(b), a, maximum(a, b))), "first_of_equals", a, b)


@operator
def fmin(x1: Operand, x2: Operand) -> Expression:
    """The smaller of each pair; NaN only if both are NaN."""
    a, b = promote(x1, x2)
    return means(where(isnan(a), b, where(isnan(b), a, minimum(a, b))), "first_of_equals", a, b)


@operator
def nan_to_num(
    x: Operand, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Expression:
    """Replaces NaN and the infinities, by default with 0 and the extreme finite values."""
    x = tensor(x)
    if not is_float(x.dtype):
        return x
    largest = float(np.finfo(x.dtype).max) if x.dtype.kind == "f" else _BFLOAT16_MAX
    result = where(x == math.inf, largest if posinf is None else float(posinf), x)
    result = where(x == -math.inf, -largest if neginf is None else float(neginf), result)
    return where(isnan(x), float(nan), result)
