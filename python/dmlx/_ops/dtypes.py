"""Element types and NumPy 2's promotion rules, extended to bfloat16."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from .._graph.sizes import at_most

DType: TypeAlias = np.dtype[Any]
# A Python number has only a kind, and takes its width from the other operands.
Weak: TypeAlias = type[int] | type[float]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "biu"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def promote_types(*types: DType | Weak) -> DType:
    # A dtype compares equal to its Python type, so the two kinds are kept apart in the cache's key.
    strong = tuple([t for t in types if not isinstance(t, type)])
    return _promote(strong, any(t is int for t in types), any(t is float for t in types))


@cache
def _promote(strong: tuple[DType, ...], weak_int: bool, weak_float: bool) -> DType:
    """bfloat16 promotes as float16 does, and the two together give float32."""
    bfloat16 = [t for t in strong if t.name == "bfloat16"]
    stand_ins = [FLOAT16 if t in bfloat16 else t for t in strong]
    result = np.result_type(*stand_ins, *[0] * weak_int, *[0.0] * weak_float)
    if bfloat16 and result == FLOAT16:
        return FLOAT32 if FLOAT16 in strong else bfloat16[0]
    return result


def float_type(dtype: DType) -> DType:
    """The type in which NumPy evaluates a function such as `sin` of `dtype`."""
    return dtype if is_float(dtype) else promote_types(dtype, FLOAT16)


def working_type(dtype: DType) -> DType:
    """The type for the intermediate values of a formula whose result has the float `dtype`."""
    return FLOAT32 if dtype.itemsize == 2 else dtype


def index_type(size: int) -> DType:
    """The type for positions among `size` elements. GPUs are much faster with 32 bits."""
    return INT32 if at_most(size, 2**31 - 1) else INT64
