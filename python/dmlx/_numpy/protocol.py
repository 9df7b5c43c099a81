"""Sends NumPy's own functions, when they meet an Expression, to the operators of the same name."""

from __future__ import annotations

import inspect
import itertools
import math
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import ExtensionFileLoader
from typing import Any

import numpy as np

from .. import _ops
from .._errors import ArgumentError, UnsupportedError
from .._graph import Expression
from .._graph.sizes import smaller
from .._ops import (
    assembly,
    complex_numbers,
    decompositions,
    fourier,
    linear_algebra,
    order_statistics,
    searching,
    series,
    statistics,
)
from .._ops.building import (
    axis_indices,
    cast,
    common_type,
    is_complex,
    operator,
    promote,
    require_choice,
    tensors,
)
from .._ops.dtypes import BOOL, FLOAT64
from .._ops.movement import pad_or_crop
from . import in_place

# These have operators that are reached only through NumPy's names.
_MODULES = (
    assembly,
    complex_numbers,
    decompositions,
    fourier,
    linear_algebra,
    order_statistics,
    searching,
    series,
    statistics,
)

_REDUCTIONS = {
    "add.reduce": "sum",
    "multiply.reduce": "prod",
    "minimum.reduce": "min",
    "maximum.reduce": "max",
    "fmin.reduce": "nanmin",
    "fmax.reduce": "nanmax",
    "logical_and.reduce": "all",
    "logical_or.reduce": "any",
    "logaddexp.reduce": "logsumexp",
    "add.accumulate": "cumsum",
    "multiply.accumulate": "cumprod",
}
_ASSOCIATIVE = [
    "minimum",
    "maximum",
    "fmin",
    "fmax",
    "logaddexp",
    "logical_and",
    "logical_or",
    "logical_xor",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
]
# The operator that merges a reduction with its `initial`, and the value that changes nothing.
_MERGES = {
    "sum": ("add", 0),
    "prod": ("multiply", 1),
    "any": ("logical_or", False),
    "all": ("logical_and", True),
    "min": ("minimum", None),
    "max": ("maximum", None),
}
_CREATORS = (
    np.zeros,
    np.empty,
    np.ones,
    np.full,
    np.eye,
    np.identity,
    np.arange,
    np.array,
    np.asarray,
)
_UFUNC_ALIASES = {"expit": "sigmoid", "degrees": "rad2deg", "radians": "deg2rad"}


class NoOperatorError(UnsupportedError, TypeError):
    """A TypeError too, which is what NumPy raises for a function that a type does not take."""


@operator
def norm(x: Expression, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Expression:
    of_matrices = x.ndim > 1 if axis is None else np.size(axis) > 1
    if ord is None or ord == "fro" or not of_matrices:
        order = 2 if of_matrices or ord is None else ord
        return _ops.vector_norm(x, axis=axis, keepdims=keepdims, ord=order)
    require_choice(ord, (1, -1, 2, -2, math.inf, -math.inf, "nuc"), "the order of a matrix norm")
    axes = (0, 1) if axis is None else axis
    if ord in (2, -2, "nuc"):
        values = decompositions.svdvals(_ops.moveaxis(x, axes, (-2, -1)))
        result = values.sum(-1) if ord == "nuc" else values[..., 0 if ord > 0 else -1]
        return _ops.expand_dims(result, axes) if keepdims else result
    sums = _ops.vector_norm(x, axis=axes[math.isinf(ord)], keepdims=True, ord=1)
    return (_ops.max if ord > 0 else _ops.min)(sums, axes, keepdims=keepdims)


@operator
def float_power(x1: Any, x2: Any) -> Expression:
    return _ops.power(*promote(x1, x2, dtype=FLOAT64))


def _condition_number(x: Expression, p: Any = None) -> Expression:
    if p not in (None, 2, -2):
        return norm(x, p, (-2, -1)) * norm(linear_algebra.inv(x), p, (-2, -1))
    values = decompositions.svdvals(x)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


def _result_type(*values: Any) -> Any:
    if any(map(is_complex, values)):
        return np.result_type(*[v.dtype if isinstance(v, Expression) else v for v in values])
    types = np.dtype | type | str
    return common_type(*[np.empty(0, v) if isinstance(v, types) else v for v in values])


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if prepend is None and append is None:
        return _ops.diff(a, n, axis)
    parts = tensors(*[part for part in (prepend, a, append) if part is not None])
    edge = list(np.shape(a))
    edge[axis] = 1
    parts = [part if part.ndim else _ops.broadcast_to(part, edge) for part in parts]
    return _ops.diff(_ops.concatenate(parts, axis), n, axis)


def _apply_along_axis(func1d: Any, axis: int, arr: Expression, *args: Any, **kwargs: Any) -> Any:
    rows = _ops.moveaxis(arr, axis, -1)
    results = _ops.stack([func1d(row, *args, **kwargs) for row in rows.reshape(-1, rows.shape[-1])])
    first, added = axis % arr.ndim, results.ndim - 1
    results = results.reshape(rows.shape[:-1] + results.shape[1:])
    return _ops.moveaxis(results, range(-added, 0), range(first, first + added))


def _each(function: Callable[[Any], Any], numpy: Callable[[Any], Any]) -> Callable[..., Any]:
    def each(*arrays: Any) -> Any:
        results = tuple([(function if isinstance(x, Expression) else numpy)(x) for x in arrays])
        return results[0] if len(results) == 1 else results

    return each


@cache
def _operators() -> dict[str, Callable[..., Any]]:
    members = [member for module in _MODULES for member in vars(module).items()]
    more = {name: member for name, member in members if hasattr(member, "__wrapped__")}
    return (
        more
        | {name: getattr(_ops, name) for name in _ops.__all__}
        | {
            "float_power": float_power,
            "logit": lambda p: _ops.log(p / (1 - p)),
            "xlogy": lambda x, y: _ops.where((x == 0) & ~np.isnan(y), 0, x * np.log(y)),
        }
    )


@cache
def _functions() -> dict[object, Callable[..., Any]]:
    spaces = (np.lib.stride_tricks, np.fft, np.linalg, np)
    # numpy.linalg has functions with the names of numpy's own, but with other defaults.
    table = {
        getattr(space, name): function
        for name, function in _operators().items()
        for space in spaces
        if hasattr(space, name) and (space is np or not callable(getattr(np, name, None)))
    }
    return table | {
        np.linalg.cond: _condition_number,
        np.amin: _ops.min,
        np.amax: _ops.max,
        np.apply_along_axis: _apply_along_axis,
        np.around: _ops.round,
        np.atleast_1d: _each(assembly.atleast_1d, np.atleast_1d),
        np.atleast_2d: _each(assembly.atleast_2d, np.atleast_2d),
        np.atleast_3d: _each(assembly.atleast_3d, np.atleast_3d),
        np.copy: lambda x, order="K": x.copy(order),
        np.copyto: in_place.copyto,
        np.fill_diagonal: in_place.fill_diagonal,
        np.nan_to_num: in_place.nan_to_num_at,
        np.place: in_place.place,
        np.put: in_place.put,
        np.put_along_axis: in_place.put_along_axis,
        np.putmask: in_place.putmask,
        np.diff: _diff,
        np.empty_like: _ops.zeros_like,
        np.fix: _ops.trunc,
        np.iscomplexobj: is_complex,
        np.isneginf: lambda x: x == -math.inf,
        np.isposinf: lambda x: x == math.inf,
        np.isrealobj: lambda x: not is_complex(x),
        np.linalg.cross: linear_algebra.cross,
        np.linalg.diagonal: lambda x, *, offset=0: _ops.diagonal(x, offset, -2, -1),
        np.linalg.matmul: _ops.matmul,
        np.linalg.matrix_norm: lambda x, *, ord=None, keepdims=False: norm(
            x, ord, (-2, -1), keepdims
        ),
        np.linalg.matrix_transpose: _ops.matrix_transpose,
        np.linalg.norm: norm,
        np.linalg.outer: _ops.outer,
        np.linalg.tensordot: _ops.tensordot,
        np.linalg.trace: lambda x, *, offset=0: _ops.trace(x, offset, -2, -1),
        np.linalg.vecdot: _ops.vecdot,
        np.ndim: lambda x: x.ndim,
        np.result_type: _result_type,
        np.shape: lambda x: x.shape,
        np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
    }


@cache
def _module_of(ufunc: np.ufunc) -> str:
    """Most ufuncs do not say where they come from, so this finds the extension that holds one."""
    if getattr(np, ufunc.__name__, None) is ufunc:
        return "numpy"
    for name, module in sys.modules.copy().items():
        members = getattr(module, "__dict__", {})
        is_extension = isinstance(members.get("__loader__"), ExtensionFileLoader)
        if is_extension and members.get(ufunc.__name__) is ufunc:
            return _public(getattr(ufunc, "__module__", name))
    return ""


def _public(module: str) -> str:
    first, *others = module.split(".")
    return ".".join([first, *itertools.takewhile(lambda part: part[0] != "_", others)])


def _missing(name: str) -> NoOperatorError:
    return NoOperatorError(f"{name} does not take an Expression: dmlx has no such operator")


def _checked_call(name: str, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    try:
        return function(*arguments, **options)
    except TypeError:
        parameters = inspect.signature(function).parameters
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
        if not takes_any and (unknown := [key for key in options if key not in parameters]):
            raise NoOperatorError(
                f"{name}: dmlx does not take the argument {unknown[0]!r}"
            ) from None
        raise


@operator
def reduction(
    name: str, x: Any, *args: Any, where: Any = None, initial: Any = None, **options: Any
) -> Any:
    """A reduction, with the `where` and `initial` that NumPy's take."""
    function = getattr(_ops, name)
    if where is None and initial is None:
        return function(x, *args, **options)
    if name not in _MERGES:
        given = inspect.signature(function).bind(x, *args, **options).arguments
        x, chosen = tensors(x, where)
        x = statistics.as_float(x, given.get("dtype"))
        over = (x, cast(chosen, BOOL), given.get("axis"), given.get("keepdims", False))
        if name == "mean":
            return _ops.astype(statistics.mean_where(*over), x.dtype)
        variance = statistics.variance_where(*over, given.get("ddof", 0))
        return _ops.astype(variance if name == "var" else _ops.sqrt(variance), x.dtype)
    merge, neutral = _MERGES[name]
    if where is not None:
        if neutral is None and initial is None:
            raise ArgumentError(f"{name}: `where` needs `initial`")
        x = _ops.where(where, x, x.dtype.type(initial if neutral is None else neutral))
    if neutral is None:  # the axes may be empty
        axes = axis_indices(args[0] if args else options.get("axis"), x.ndim)
        ends = [(0, 1 - smaller(size, 1) if a in axes else 0) for a, size in enumerate(x.shape)]
        x = pad_or_crop(x, ends, value=initial)
    result = function(x, *args, **options)
    return result if initial is None else getattr(_ops, merge)(result, result.dtype.type(initial))


def call(name: str, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """An operator, with the `out`, `where` and `initial` that NumPy's functions take."""
    out = options.pop("out", None)
    takes_where = function.__name__ in (*_MERGES, "mean", "var", "std")
    if takes_where and options.keys() & {"where", "initial"}:
        result = reduction(function.__name__, *arguments, **options)
    else:
        result = _checked_call(name, function, arguments, options)
    return result if out is None else in_place.store(name, result, out)


@cache
def _names_from_out(function: Any) -> tuple[int, list[str]]:
    """The position of NumPy's `out` parameter, and the names from there on."""
    try:
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except ValueError:  # before NumPy 2.4, a function written in C has no signature
        names = ["a", "b", "out"] if function in (np.dot, np.concatenate) else []
    place = names.index("out") if "out" in names else sys.maxsize
    return place, names[place:]


def _has_expression(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return any(map(_has_expression, values))
    return isinstance(values, Expression)


def _created(function: Any, like: Expression, arguments: Any, options: dict[str, Any]) -> Any:
    """What a function that makes an array gives with `like=`."""
    if function in (np.zeros, np.empty, np.ones, np.full):
        shape, *rest = arguments or [options.pop("shape")]
        if function is np.full:
            fill = rest.pop(0) if rest else options.pop("fill_value")
        else:
            fill = float(function is np.ones)
        dtype = rest[0] if rest else options.get("dtype")
        own = fill.dtype if isinstance(fill, Expression) else np.asarray(fill).dtype
        return _ops.full_like(like, fill, own if dtype is None else dtype, shape=shape)
    array = function(*arguments, **options)
    return _ops.full_like(like, array, array.dtype, shape=array.shape)


def call_function(
    function: Any, caller: Expression, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    name, options = f"{_public(function.__module__)}.{function.__name__}", dict(options)
    if function in _CREATORS:
        return _created(function, caller, arguments, options)
    if function not in _functions():
        raise _missing(name)
    if function is np.where and len(arguments) == 1:
        return _ops.nonzero(*arguments)
    place, names = _names_from_out(function)
    arguments, options = (
        arguments[:place],
        options | dict(zip(names, arguments[place:], strict=False)),
    )
    operands = [*arguments, *[value for key, value in options.items() if key != "out"]]
    return call(
        name, _functions()[function] if _has_expression(operands) else function, arguments, options
    )


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    short, module = ufunc.__name__, _module_of(ufunc)
    name = f"{module}.{short}" if module else f"the ufunc {short}"
    name = name if method == "__call__" else f"{name}.{method}"
    outs = options.pop("out", None)
    if outs is None and method != "reduce" and options.pop("where", True) is not True:
        raise ArgumentError(f"{name}: `where` needs `out`")
    chosen = True if method == "reduce" else options.pop("where", True)
    casting = options.pop("casting", "same_kind")
    if _has_expression((inputs, options.get("where"))):
        result = _ufunc_result(name, ufunc, method, inputs, options)
    else:
        result = getattr(ufunc, method)(*inputs, **options)
    if outs is None:
        return result
    pairs = zip(result if len(outs) > 1 else [result], outs, strict=True)
    stored = [
        x if out is None else in_place.store(name, x, out, chosen, casting) for x, out in pairs
    ]
    return tuple(stored) if len(outs) > 1 else stored[0]


def _ufunc_result(
    name: str, ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]
) -> Any:
    short = ufunc.__name__
    function = _operators().get(_UFUNC_ALIASES.get(short, short))
    if function is None or _module_of(ufunc) not in ("numpy", "scipy.special"):
        raise _missing(name)
    if reducer := _REDUCTIONS.get(f"{short}.{method}"):
        return call(name, _operators()[reducer], inputs, {"axis": 0, **options})
    if method == "accumulate" and short in _ASSOCIATIVE:
        return call(name, series.accumulate, (*inputs, function), options)
    if method == "at":
        return in_place.at(short, *inputs)
    if method == "outer":
        a, b = [x if isinstance(x, Expression) else np.asarray(x) for x in inputs]
        inputs = (a.reshape(a.shape + (1,) * b.ndim), b)
    elif method != "__call__":
        raise _missing(name)
    dtype = options.pop("dtype", None)
    if dtype is not None and not all(loop.endswith(("?", "O")) for loop in ufunc.types):
        inputs = [
            x.astype(dtype) if isinstance(x, Expression) else np.asarray(x, dtype) for x in inputs
        ]
    return call(name, function, inputs, options)
