"""What every operator does first: turn operands into expressions, promote and broadcast them."""

from __future__ import annotations

import functools
import operator as python_operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core import MAX_TENSOR_BYTES
from .._errors import ArgumentError, DTypeError, Error, ShapeError, UnsupportedError
from .._graph import Expression, Graph
from .._graph.sizes import (
    Size,
    at_most,
    from_core,
    is_fixed,
    larger,
    same,
    same_shape,
    shapes_agree,
    stretched,
)
from .._runtime.arrays import as_dtype, read_array, require_plain_operators
from .dtypes import (
    BOOL,
    INT64,
    DType,
    Weak,
    float_type,
    is_float,
    is_integer,
    promote_types,
    working_type,
)
from .tracers import Tracer, scope

Operand: TypeAlias = Expression | ArrayLike
Shape: TypeAlias = tuple[int, ...]
Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

# Bounds the host memory of the index tables that some operators work out while building.
MAX_TABLE_ENTRIES = 2**26

# The graph that a model is being translated into, for an operator that meets no Expression.
translating: ContextVar[Graph | None] = ContextVar("translating", default=None)

# By an operator's name; `_numpy` fills it in. An operator without a rule refuses complex operands,
# since a formula written for real numbers could give a wrong answer without failing.
COMPLEX_RULES: dict[str, Callable[..., Any]] = {}
COMPLEX_ADVICE = "take .real, .imag or abs() first"

_ORDINARY_TYPES = frozenset({Expression, Size, int, float, bool, str, slice, type(None)})

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class AxisError(ShapeError, IndexError):
    """An axis or a constant index that is out of range."""


class NumberOverflowError(ArgumentError, OverflowError):
    """A Python integer that the other operand's type cannot hold."""


def operator(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Makes errors from inside `function` start with its name and end with its operands.

    `function` sees only plain expressions. A traced function's variables are read before it, and
    complex values follow rules of their own.
    """

    @functools.wraps(function)
    def named(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        try:
            if (current := scope.get()) is not None:
                return current.call(named, args, kwargs)  # type: ignore[no-any-return]
            if special := _special_operands((*args, *kwargs.values()) if kwargs else args):
                return _call_special(special, named, function, args, kwargs)  # type: ignore[no-any-return]
            return function(*args, **kwargs)
        except Error as error:
            _attribute(error, function.__name__, [*args, *kwargs.values()])
            raise

    return named


def is_complex(value: object) -> bool:
    """Whether it is a complex number, a tensor of them, or such a type."""
    if isinstance(value, Expression | np.ndarray | np.generic | np.dtype):
        return (value if isinstance(value, np.dtype) else value.dtype).kind == "c"
    if isinstance(value, type):
        return issubclass(value, complex | np.complexfloating)
    return isinstance(value, complex)


def _special_operands(values: Iterable[object]) -> list[object]:
    found = []
    for value in values:
        if type(value) in _ORDINARY_TYPES:
            continue
        if isinstance(value, list | tuple):
            found += _special_operands(value)
        elif isinstance(value, Tracer) or is_complex(value):
            found.append(value)
    return found


def _call_special(
    special: list[object],
    named: Callable[..., Any],
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    for value in special:
        if isinstance(value, Tracer):
            return value._call(named, args, kwargs)
    if function.__name__ not in COMPLEX_RULES:
        raise DTypeError(f"does not take complex numbers; {COMPLEX_ADVICE}")
    return COMPLEX_RULES[function.__name__](function, *args, **kwargs)


def _attribute(error: Error, name: str, arguments: Iterable[object]) -> None:
    # Operators nest, and each replaces the name before it: the outermost is the one the user wrote.
    reason = vars(error).setdefault("_reason", re.sub(r"^\w+: ", "", str(error)))
    operands = ", ".join(f"{x.dtype}{x.shape}" for x in _tensors_in(arguments))
    error.args = (f"{name}: {reason}" + (f" [operands: {operands}]" if operands else ""),)


def _tensors_in(arguments: Iterable[object]) -> Iterator[Expression | NDArray[Any]]:
    for argument in arguments:
        if isinstance(argument, Expression | np.ndarray):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from _tensors_in(argument)


def apply(op: str, *operands: Expression, **attributes: Any) -> Expression:
    """Adds one primitive of src/graph/ops.h."""
    return operands[0]._graph._apply(op, operands, **attributes)


def graph_of(*values: object) -> Graph:
    graph = None
    for value in values:
        if isinstance(value, Expression | Size):
            if graph is not None and value._graph is not graph:
                raise ArgumentError("the operands belong to different graphs")
            graph = value._graph
    if graph is None:
        raise DTypeError("no operand is an Expression; make one with Graph.input or Graph.constant")
    return graph


def operand_array(value: Operand) -> NDArray[Any]:
    require_plain_operators(value)
    try:
        array = read_array(value)
    except ValueError as error:
        raise ShapeError(f"an operand is not a rectangular array ({error})") from None
    except (TypeError, RuntimeError, BufferError) as error:
        raise DTypeError(f"an operand cannot be read as an array: {error}") from error
    if array.dtype == object:
        raise DTypeError(f"a {type(value).__name__} is not an Expression or an array of numbers")
    return array.astype(as_dtype(array.dtype), copy=False)


def tensor(value: Operand, graph: Graph | None = None, dtype: DType | None = None) -> Expression:
    """`value` as an expression of `graph`, cast to `dtype` if one is given."""
    if isinstance(value, Size):
        if dtype is not None and is_integer(dtype) and dtype != INT64:
            limits = np.iinfo(dtype)
            if not (at_most(limits.min, value) and at_most(value, min(limits.max, 2**62))):
                raise NumberOverflowError(f"the size {value} does not fit in {dtype}")
        value = value._graph._apply("size_value", [], sizes=[value])
    if isinstance(value, Expression):
        if graph is not None and value._graph is not graph:
            raise ArgumentError("the operands belong to different graphs")
        return value if dtype is None else cast(value, dtype)
    if graph is None:
        graph = graph_of(value)
    if dtype is None:
        return graph.constant(operand_array(value))
    with np.errstate(all="ignore"):
        if type(value) not in (int, float):
            return graph.constant(operand_array(value).astype(dtype, copy=False))
        try:
            return graph.constant(np.array(value, dtype))
        except (OverflowError, ValueError):
            raise NumberOverflowError(f"the number {value!r} does not fit in {dtype}") from None


def tensors(*values: Operand) -> list[Expression]:
    """Expressions of one graph, each with its own type."""
    graph = graph_of(*values)
    return [tensor(value, graph) for value in values]


def type_of(value: Operand) -> DType | Weak:
    if isinstance(value, Expression):
        return value.dtype
    if type(value) is int or isinstance(value, Size):
        return int
    if type(value) is float:
        return float
    return BOOL if type(value) is bool else operand_array(value).dtype


def common_type(*values: Operand) -> DType:
    return promote_types(*[type_of(value) for value in values])


def common_float_type(*values: Operand) -> DType:
    dtype = common_type(*values)
    types = [type_of(value) for value in values]
    if is_float(dtype) or any(isinstance(t, type) for t in types):
        return float_type(dtype)
    return promote_types(*[float_type(np.dtype(t)) for t in types])


def promote(*values: Operand, dtype: DType | None = None) -> list[Expression]:
    """Expressions of one graph and one type: `dtype`, or else the one that NumPy would choose."""
    graph = graph_of(*values)
    if dtype is None:
        dtype = common_type(*values)
    return [tensor(value, graph, dtype) for value in values]


def cast(x: Expression, dtype: DType) -> Expression:
    return x if x.dtype == dtype else apply("cast", x, dtype=dtype)


def floating(x: Operand) -> Expression:
    """`x`, with booleans and integers converted as `numpy.sin` converts them."""
    x = tensor(x)
    return cast(x, float_type(x.dtype))


def widened(x: Expression) -> Expression:
    """The float `x` in at least 32 bits, for a formula of several steps."""
    return cast(x, working_type(x.dtype))


def in_working_type(formula: Callable[..., Expression], *values: Operand) -> Expression:
    """`formula` of float operands, rounded to a 16-bit type only at the end."""
    dtype = common_float_type(*values)
    return cast(formula(*[widened(x) for x in promote(*values, dtype=dtype)]), dtype)


def reshaped(x: Expression, shape: Sequence[int]) -> Expression:
    shape = tuple(shape)
    return x if same_shape(x.shape, shape) else apply("reshape", x, shape=shape)


def permuted(x: Expression, axes: Sequence[int]) -> Expression:
    axes = tuple(axes)
    return x if axes == tuple(range(x.ndim)) else apply("transpose", x, axes=axes)


def broadcasted(x: Expression, shape: Sequence[int]) -> Expression:
    shape = tuple(shape)
    if same_shape(x.shape, shape):
        return x
    aligned = (1,) * (len(shape) - x.ndim) + x.shape
    if len(aligned) != len(shape) or any(
        is_fixed(a, b) and a not in (1, b) for a, b in zip(aligned, shape, strict=True)
    ):
        raise ShapeError(f"cannot broadcast {x.shape} to {shape}")
    x = reshaped(x, aligned)
    return x if same_shape(aligned, shape) else apply("broadcast", x, shape=shape)


def sliced(x: Expression, axis: int, start: int, count: int, step: int = 1) -> Expression:
    """`count` elements along `axis`, from `start`, `step` apart."""
    if same_shape((start, count, step), (0, x.shape[axis], 1)):
        return x
    starts = replaced((0,) * x.ndim, axis, 0 if same(count, 0) else start)
    steps = replaced((1,) * x.ndim, axis, 1 if is_fixed(count) and count <= 1 else step)
    return apply("slice", x, starts=starts, steps=steps, shape=replaced(x.shape, axis, count))


def filled(graph: Graph, shape: Sequence[int], value: Operand, dtype: DType) -> Expression:
    return broadcasted(tensor(value, graph, dtype), shape)


def or_filled(x: Expression, axes: Ints | None, value: Operand) -> Expression:
    """`x`, with one `value` along each of the axes that is empty, so that it has an extreme."""
    chosen, none = axis_indices(axes, x.ndim), (0,) * x.ndim
    after = [larger(1 - size, 0) if axis in chosen else 0 for axis, size in enumerate(x.shape)]
    if same_shape(after, none):
        return x
    return apply("pad", x, tensor(value, x._graph, x.dtype), pad_before=none, pad_after=after)


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def along(vector: Expression, axis: int, rank: int) -> Expression:
    """`vector`, shaped to broadcast along `axis` of a tensor of `rank` axes."""
    return reshaped(vector, replaced((1,) * rank, axis, vector.size))


def common_shape(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if not shape or same_shape(shape, result):
            continue
        extra = len(shape) - len(result)
        pairs = list(zip((1,) * extra + result, (1,) * -extra + shape, strict=True))
        if any(is_fixed(a, b) and a != b and a != 1 and b != 1 for a, b in pairs):
            raise ShapeError(f"cannot broadcast {result} with {shape}")
        result = tuple([stretched(a, b) for a, b in pairs])
    return result


def elementwise(op: str, *operands: Expression) -> Expression:
    """An element-wise primitive over operands that are broadcast first."""
    shape = common_shape(*[x.shape for x in operands])
    return apply(op, *[broadcasted(x, shape) for x in operands])


def integer(value: Any, name: str) -> int:
    try:
        result = python_operator.index(value)
    except TypeError:
        raise DTypeError(f"{name} must be an integer, not {value!r}") from None
    if abs(result) >= 2**63:
        raise NumberOverflowError(f"{name} must fit in 64 bits, but is {result}")
    return result


def real(value: Any, name: str) -> float:
    value = int(value) if isinstance(value, Size) else value
    if not isinstance(value, int | float | np.number | np.ndarray) or np.size(value) != 1:
        raise DTypeError(f"{name} must be a number, not {value!r}")
    return float(np.asarray(value).item())


def at_least(minimum: int, value: Any, name: str) -> int:
    result = integer(value, name)
    if result < minimum:
        raise ArgumentError(f"{name} must be at least {minimum}, not {result}")
    return result


def is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def integers(values: Any, name: str) -> Shape:
    """One integer or a sequence of them, as a tuple."""
    return tuple([integer(v, name) for v in (values if is_sequence(values) else [values])])


def read_sizes(x: Expression, name: str, low: float = -(2.0**63)) -> list[int]:
    """The elements of an integer tensor, as sizes. The host reads them in the middle of a run."""
    if not is_integer(x.dtype):
        raise DTypeError(f"{name} must be an integer, not {x!r}")
    graph, count = x._graph, integer(x.size, "the number of sizes")
    if (known := graph._evaluate(x)) is not None:
        return [int(value) for value in known.ravel().tolist()]
    high = 2.0**63 if low < 0 else MAX_TENSOR_BYTES
    names = [graph._names.add(f"{name}#{len(graph._names.all)}", low, high) for _ in range(count)]
    if names:
        apply("read_sizes", reshaped(cast(x, INT64), (count,)), defines=names)
    return [from_core(graph, size) for size in names]


def extent(value: Any, name: str) -> int:
    """As `integer`, for an argument that may vary: a Size stays one, and a tensor becomes one."""
    if isinstance(value, Expression) and not value.ndim:
        return read_sizes(value, name.removeprefix("a "))[0]
    return value if isinstance(value, Size) else integer(value, name)


def extents(values: Any, name: str) -> Shape:
    """One `extent` or a sequence of them, as a tuple."""
    if isinstance(values, Expression):
        return tuple(read_sizes(values, name.removeprefix("a ")))
    return tuple([extent(v, name) for v in (values if is_sequence(values) else [values])])


def extent_from(minimum: int, value: Any, name: str) -> int:
    """As `at_least`, for an `extent`."""
    result = extent(value, name)
    if not at_most(minimum, result):
        raise ArgumentError(f"{name} must be at least {minimum}, not {result}")
    return result


def axis_index(axis: SupportsIndex, rank: int) -> int:
    index = integer(axis, "an axis")
    if not -rank <= index < rank:
        raise AxisError(f"axis {index} is out of range for {rank} axes")
    return index % rank


def axis_indices(axes: Ints | None, rank: int) -> Shape:
    """Distinct non-negative axes in the order given; None stands for all."""
    if axes is None:
        return tuple(range(rank))
    indices = tuple([axis_index(axis, rank) for axis in integers(axes, "an axis")])
    if len(set(indices)) != len(indices):
        raise ShapeError(f"the axes {axes} name one axis twice")
    return indices


def either_axis(axis: int | None, dim: int | None, default: int) -> int:
    """The axis of an operator that both NumPy's `axis` and PyTorch's `dim` can name."""
    if axis is not None and dim is not None:
        raise ArgumentError("give either axis or dim, not both")
    return next(given for given in (axis, dim, default) if given is not None)


def flat_or_along(x: Operand, axis: SupportsIndex | None) -> tuple[Expression, int]:
    """NumPy's convention that no axis means the only axis of the flattened tensor."""
    x = tensor(x)
    if axis is None or x.ndim == 0:
        return reshaped(x, (x.size,)), axis_index(axis or 0, 1)
    return x, axis_index(axis, x.ndim)


def require_rank(x: Expression, minimum: int, name: str = "the operand") -> None:
    if x.ndim < minimum:
        raise ShapeError(f"{name} needs at least {minimum} axes, but has shape {x.shape}")


def require_shape(x: Expression, shape: Shape, name: str) -> Expression:
    if not shapes_agree(x.shape, shape):
        raise ShapeError(f"{name} must have shape {shape}, not {x.shape}")
    return x


def require_table(entries: int) -> None:
    if not at_most(entries, MAX_TABLE_ENTRIES):
        raise UnsupportedError(
            f"needs a table of {entries} indices; the limit is {MAX_TABLE_ENTRIES}"
        )


def require_float(x: Expression) -> Expression:
    if not is_float(x.dtype):
        raise DTypeError(f"needs a float type, not {x.dtype}; convert with astype")
    return x


def require_choice(value: object, choices: Iterable[object], name: str) -> None:
    choices = list(choices)
    if value not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
