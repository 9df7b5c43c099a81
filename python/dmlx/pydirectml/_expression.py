"""Expressions, and how operators are recorded.

PyDirectML hands over the weights only when a model runs, and dmlx wants them as constants when it
compiles. So each operator is kept as a function: it is called once here, to check its operands and
find its shape, and again on a new graph when the weights are known.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .. import _ops as ops
from .._errors import ArgumentError, DTypeError, ShapeError
from .._graph import Expression as Value
from ._enums import TensorDataType
from ._tensors import TensorDesc, packed_strides

Buffers: TypeAlias = tuple[Value, ...]


class Recorder:
    """The part of a GraphBuilder that operators write to."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []  # the operators, each after its operands


@dataclass(eq=False)
class Node:
    """An operator or an input. The row-major elements of each of its `results` fill a buffer."""

    builder: Recorder
    results: Buffers
    function: Callable[..., Buffers] | None = None
    operands: tuple[Expression | None, ...] = ()


def _retyped(flat: Value, dtype: np.dtype[Any]) -> Value:
    """The little-endian bytes of `flat` as elements of any other size."""
    old, new = flat.dtype.itemsize, dtype.itemsize
    if old == new:
        return ops.bitcast(flat, dtype)
    bits = ops.bitcast(flat, f"u{old}")
    shifts = np.arange(0, 8 * max(old, new), 8 * min(old, new), dtype=f"u{max(old, new)}")
    if old > new:
        return ops.bitcast((bits[:, None] >> shifts).astype(f"u{new}").ravel(), dtype)
    parts = ops.pad(bits, (0, -bits.size % len(shifts))).reshape(-1, len(shifts))
    joined = ops.sum(parts.astype(shifts.dtype) << shifts, 1, dtype=shifts.dtype)
    return ops.bitcast(joined, dtype)


def _viewed(buffer: Value, desc: TensorDesc) -> Value:
    flat = _retyped(buffer.ravel(), desc._dtype) if buffer.dtype != desc._dtype else buffer
    if flat.size == math.prod(desc._shape) and desc._steps == packed_strides(desc._shape):
        return flat.reshape(desc._shape)
    # A buffer is rounded up to 4 bytes, and a view may reach into that.
    flat = ops.pad(flat.ravel(), (0, max(desc._span - flat.size, 0)))
    return ops.as_strided(flat, desc._shape, desc._steps)


def call(
    function: Callable[..., Buffers],
    operands: Sequence[Expression | None],
    traced: Mapping[Node, Buffers] | None = None,
) -> Buffers:
    """`function` of the operands' values: in `traced`, or else in the builder's own graph."""

    def value(operand: Expression) -> Value:
        node = operand._source()
        buffers = node.results if traced is None else traced[node]
        return _viewed(buffers[operand._index], operand._desc)

    return function(*[None if operand is None else value(operand) for operand in operands])


def node_of(expression: object) -> Node:
    if not isinstance(expression, Expression):
        raise DTypeError(f"expected an Expression, not {type(expression).__name__}")
    return expression._source()


def record_all(function: Callable[..., Buffers], *operands: Expression | None) -> list[Expression]:
    """Adds an operator with several results. Operands after the first may be None."""
    builder = node_of(operands[0]).builder
    if any(node_of(each).builder is not builder for each in operands if each is not None):
        raise ArgumentError("the operands come from different GraphBuilders")
    node = Node(builder, call(function, operands), function, operands)
    builder._nodes.append(node)
    return [
        Expression._of(node, index, TensorDesc(TensorDataType[y.dtype.name.upper()], y.shape))
        for index, y in enumerate(node.results)
    ]


def record(function: Callable[..., Value], *operands: Expression | None) -> Expression:
    return record_all(lambda *values: (function(*values),), *operands)[0]


def require_one_type(*operands: Expression | None) -> None:
    given = [operand for operand in operands if operand is not None]
    for operand in given:
        node_of(operand)
    types = [operand._desc.data_type.name for operand in given]
    if len(set(types)) > 1:
        raise DTypeError(f"the operands must have one type, not {', '.join(types)}")


def pairwise(function: Callable[[Value, Value], Value], a: Expression, b: Expression) -> Expression:
    node_of(a), node_of(b)
    require_one_type(a, b)
    if a._desc.sizes != b._desc.sizes:
        raise ShapeError(
            f"the sizes {a._desc.sizes} and {b._desc.sizes} differ; broadcast with a stride of 0"
        )
    return record(function, a, b)


def quotient(a: Value, b: Value) -> Value:
    """Integers are divided toward zero."""
    return a / b if a.dtype.kind == "f" else (a - ops.fmod(a, b)) // b


class Expression:
    """A tensor in a GraphBuilder's graph. Expression() is an absent one.

    `+ - * / %` take another of the same type and sizes, and all but `%` also take a number.
    """

    __array_ufunc__ = None  # so that NumPy's scalars defer to the reflected operators

    _desc: TensorDesc
    _index: int

    def __init__(self) -> None:
        self._node: Node | None = None

    @classmethod
    def _of(cls, node: Node, index: int, desc: TensorDesc) -> Expression:
        expression = cls()
        expression._node, expression._index, expression._desc = node, index, desc
        return expression

    def _source(self) -> Node:
        if self._node is None:
            raise ArgumentError("the Expression is empty, like an output that was not asked for")
        return self._node

    def get_output_desc(self) -> TensorDesc:
        """The tensor's type, sizes and layout."""
        self._source()
        return self._desc

    def _combine(self, other: object, function: Callable[[Any, Any], Value]) -> Expression:
        if isinstance(other, Expression):
            return pairwise(function, self, other)
        if not isinstance(other, int | float | np.integer | np.floating):
            return NotImplemented  # type: ignore[no-any-return]
        number = float(other)

        def with_number(x: Value) -> Value:
            real = x if x.dtype.kind == "f" else x.astype(np.float32)
            return function(real, ops.full_like(real, number)).astype(x.dtype)

        return record(with_number, self)

    def __add__(self, other: Expression | float) -> Expression:
        return self._combine(other, ops.add)

    def __sub__(self, other: Expression | float) -> Expression:
        return self._combine(other, ops.subtract)

    def __mul__(self, other: Expression | float) -> Expression:
        return self._combine(other, ops.multiply)

    def __truediv__(self, other: Expression | float) -> Expression:
        return self._combine(other, quotient)

    def __mod__(self, other: Expression) -> Expression:
        return pairwise(ops.fmod, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Expression:
        return self._combine(other, lambda x, number: number - x)

    def __rtruediv__(self, other: float) -> Expression:
        return self._combine(other, lambda x, number: number / x)

    def __neg__(self) -> Expression:
        return record(ops.negative, self)
