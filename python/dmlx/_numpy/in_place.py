"""NumPy's ways of updating an array, each as an assignment to its items.

Only the variables of a traced function take such assignments.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from .._graph import Expression
from .._graph.sizes import same, shapes_agree, smaller
from .._ops import reductions
from .._ops.assignment import index_put
from .._ops.building import along, axis_index, common_shape, require_rank, tensor
from .._ops.dtypes import BOOL, FLOAT16, DType, index_type, is_float
from .._ops.indexing import positions, take
from .._ops.logic import nan_to_num, where

_MERGES = {
    "add": "add",
    "subtract": "add",
    "multiply": "multiply",
    "minimum": "min",
    "maximum": "max",
}


def _require_cast(name: str, source: DType, target: DType, casting: Any) -> None:
    # NumPy's rules do not know that bfloat16 is a float.
    first, second = [FLOAT16 if t.kind == "V" else t for t in (source, target)]
    if not np.can_cast(first, second, casting):
        raise DTypeError(f"{name}: cannot store {source} in {target} by the rule {casting!r}")


def _expression(values: Any, target: Expression) -> Expression:
    if np.iscomplexobj(values):
        return np.zeros_like(target, np.result_type(values), shape=()) + values  # type: ignore[no-any-return]
    return tensor(values, target._graph)


def store(
    name: str, result: Any, out: Any, chosen: Any = True, casting: str = "same_kind"
) -> Expression:
    """Writes the `chosen` elements of a function's result into `out`, and returns that."""
    if not isinstance(out, Expression):
        raise UnsupportedError(
            f"{name}: an Expression cannot be written into an array; write `a = a + x` for "
            "`a += x`, or under jit make the array with `numpy.zeros(shape, dtype, like=x)`"
        )
    result = _expression(result, out)
    _require_cast(name, result.dtype, out.dtype, casting)
    if not shapes_agree(common_shape(result.shape, out.shape), out.shape):
        raise ShapeError(f"{name}: a result of shape {result.shape} does not fit in {out.shape}")
    out[...] = result if chosen is True else where(chosen, result.astype(out.dtype), out)
    return out


def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    is_weak = type(src) is int or (type(src) is float and is_float(dst.dtype))
    store("copyto", np.array(src, dst.dtype) if is_weak else src, dst, where, casting)


def _cycled(values: Any, target: Expression, places: Expression) -> Expression:
    values = _expression(values, target).astype(target.dtype).ravel()
    return values[0] if same(values.size, 1) else take(values, places, mode="wrap")


def _flat(target: Any) -> Any:
    if not hasattr(target, "put") or not isinstance(target, Expression):
        raise DTypeError("only the arrays of a function under jit can be updated by an Expression")
    return target.flat  # type: ignore[attr-defined]


def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    flat, places = _flat(a), np.ravel(ind)
    if mode != "raise":
        places = places % a.size if mode == "wrap" else np.clip(places, 0, a.size - 1)
    flat[places] = _cycled(v, a, positions(a, places.size))


def putmask(a: Any, mask: Any, values: Any) -> None:
    flat = _flat(a)
    flat[...] = where(np.ravel(mask), _cycled(values, a, positions(a, a.size)), flat)


def place(arr: Any, mask: Any, vals: Any) -> None:
    flat, chosen = _flat(arr), tensor(np.ravel(mask), arr._graph, BOOL)
    ranks = reductions.cumsum(chosen, dtype=index_type(arr.size)) - 1
    flat[...] = where(chosen, _cycled(vals, arr, ranks), flat)


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    _flat(arr)
    target, axis = (arr.flat, 0) if axis is None else (arr, axis_index(axis, arr.ndim))
    if np.ndim(indices) != target.ndim:
        raise ShapeError(f"put_along_axis: the indices need as many axes as {target.shape}")
    key = [along(positions(arr, n), a, target.ndim) for a, n in enumerate(target.shape)]
    target[*key[:axis], indices, *key[axis + 1 :]] = values


def fill_diagonal(a: Any, val: Any) -> None:
    _flat(a)
    require_rank(a, 2, "the array of fill_diagonal")
    places = positions(a, functools.reduce(smaller, a.shape))
    a[(places,) * a.ndim] = _cycled(val, a, places)


def nan_to_num_at(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Expression:
    result = nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)
    return result if copy else store("nan_to_num", result, x)


def at(name: str, a: Any, indices: Any, b: Any = None) -> None:
    """`ufunc.at`, in which a repeated index takes each of its updates."""
    _flat(a)
    if name not in _MERGES or b is None:
        raise ArgumentError(f"{name}.at: dmlx has `at` for {', '.join(_MERGES)}, with values")
    values = _expression(b, a).astype(a.dtype)
    a[...] = index_put(a, indices, -values if name == "subtract" else values, reduce=_MERGES[name])
