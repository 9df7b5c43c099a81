"""Sends NumPy's own functions, when they meet an Expression, to the operators of the same name."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .. import _ops
from .._arrays import as_dtype
from .._errors import UnsupportedError
from .._expression import Expression
from .building import common_type, promote, tensor, tensors

_REDUCTIONS = {
    "add.reduce": "sum",
    "multiply.reduce": "prod",
    "minimum.reduce": "min",
    "maximum.reduce": "max",
    "logical_and.reduce": "all",
    "logical_or.reduce": "any",
    "logaddexp.reduce": "logsumexp",
    "add.accumulate": "cumsum",
    "multiply.accumulate": "cumprod",
}


class NoOperatorError(UnsupportedError, TypeError):
    """A TypeError too, which is what NumPy raises for a function that a type does not take."""


def _norm(x: Expression, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Expression:
    of_matrices = x.ndim > 1 if axis is None else np.size(axis) > 1
    if of_matrices and ord not in (None, "fro"):
        raise NoOperatorError(f"numpy.linalg.norm: dmlx has no matrix norm of order {ord}")
    order = 2 if of_matrices or ord is None else ord
    return _ops.vector_norm(x, axis=axis, keepdims=keepdims, ord=order)


def _result_type(*values: Any) -> Any:
    types = np.dtype | type | str
    return common_type(*[np.empty(0, v) if isinstance(v, types) else v for v in values])


@cache
def _functions() -> dict[object, Callable[..., Any]]:
    table = {getattr(np, name): getattr(_ops, name) for name in _ops.__all__ if hasattr(np, name)}
    return table | {
        np.amin: _ops.min,
        np.amax: _ops.max,
        np.around: _ops.round,
        np.copy: tensor,
        np.linalg.matmul: _ops.matmul,
        np.linalg.norm: _norm,
        np.linalg.vector_norm: _ops.vector_norm,
        np.ndim: lambda x: x.ndim,
        np.result_type: _result_type,
        np.shape: lambda x: x.shape,
        np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
    }


def _without_out(name: str, options: dict[str, Any]) -> dict[str, Any]:
    if options.get("out") is not None or "where" in options:
        raise NoOperatorError(
            f"numpy.{name}: an Expression cannot be written into an array; "
            "leave out `out` and `where`, and write `a = a + x` for `a += x`"
        )
    return {key: value for key, value in options.items() if key != "out"}


def _missing(name: str) -> NoOperatorError:
    return NoOperatorError(f"numpy.{name} does not take an Expression: dmlx has no such operator")


def call_function(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    if function not in _functions():
        raise _missing(name)
    if function is np.where and len(arguments) == 1:
        raise _missing("nonzero")
    return _functions()[function](*arguments, **_without_out(name, options))


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    name = ufunc.__name__
    options = _without_out(name, options)
    if f"{name}.{method}" in _REDUCTIONS:
        return getattr(_ops, _REDUCTIONS[f"{name}.{method}"])(*inputs, **{"axis": 0, **options})
    # Matching by name also serves SciPy's ufuncs.
    name = "sigmoid" if name == "expit" else name
    if name not in _ops.__all__ or method not in ("__call__", "outer"):
        raise _missing(name if method == "__call__" else f"{name}.{method}")
    if method == "outer":
        a, b = tensors(*inputs)
        inputs = (a.reshape(a.shape + (1,) * b.ndim), b)
    if (dtype := options.pop("dtype", None)) is None:
        return getattr(_ops, name)(*inputs, **options)
    predicate = all(loop.endswith(("?", "O")) for loop in ufunc.types)
    operands = inputs if predicate else promote(*inputs, dtype=as_dtype(dtype))
    return getattr(_ops, name)(*operands, **options)
