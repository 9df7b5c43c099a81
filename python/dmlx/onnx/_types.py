"""ONNX's element types, and which of them dmlx has."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from .._errors import UnsupportedError

# Before 1.19, onnx hands over the bits of bfloat16 and narrower floats as if they were values.
_DECODES_NARROW_FLOATS = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16).name == "bfloat16"

_NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
DTYPES: dict[int, np.dtype[Any]] = {
    code: helper.tensor_dtype_to_np_dtype(code)
    for code in map(TensorProto.DataType.Value, _NAMES.split())
}
NARROW_INTEGERS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4}  # and their bits


def type_name(code: int) -> str:
    """The name of an element type, which may be newer than the installed onnx."""
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def _require_decoder(name: str) -> None:
    if not _DECODES_NARROW_FLOATS:
        raise UnsupportedError(f"{name} needs onnx 1.19 or later: pip install --upgrade onnx")


def dtype_of(code: int) -> np.dtype[Any]:
    """The dtype of an ONNX element type."""
    if code == TensorProto.STRING:
        raise UnsupportedError("dmlx has no element type string: tokenise before the model")
    if code not in DTYPES:
        raise UnsupportedError(f"dmlx has no element type {type_name(code)}")
    if code == TensorProto.BFLOAT16:
        _require_decoder("bfloat16")
    return DTYPES[code]


def widened_dtype(code: int) -> np.dtype[Any] | None:
    """A dtype that holds every value of a type meant for quantized weights, such as int4."""
    name = type_name(code)
    if name in NARROW_INTEGERS:
        return np.dtype(name[:-1] + "8")
    if name.startswith(("float4", "float6", "float8")):
        _require_decoder(name)
        return np.dtype(np.float32 if name == "float8e8m0" else np.float16)
    return None
