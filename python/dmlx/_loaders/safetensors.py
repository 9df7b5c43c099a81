"""The way in for a checkpoint's weights."""

from __future__ import annotations

import json
import math
import os
from typing import Any

from .. import _core
from .._errors import ArgumentError, DTypeError, Error
from .._runtime.arrays import as_dtype
from .._runtime.stored import StoredArray

_LONGEST_HEADER = 100_000_000  # the format's own limit
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def read_safetensors(path: str | os.PathLike[str]) -> dict[str, StoredArray]:
    """The arrays in a .safetensors file, by name. Their values stay in the file until needed."""
    with open(path, "rb") as file:
        opened = _core.InputFile(file.fileno(), repr(os.fspath(path)))
        length = int.from_bytes(file.read(8), "little")
        try:
            if length > _LONGEST_HEADER:
                raise ValueError(f"its header would have {length:,} bytes")
            return {
                name: _stored(opened, 8 + length, name, entry)
                for name, entry in json.loads(file.read(length)).items()
                if name != "__metadata__"
            }
        except Error:
            raise
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise ArgumentError(f"{path} is not a valid safetensors file: {error}") from None


def _stored(file: _core.InputFile, start: int, name: str, entry: dict[str, Any]) -> StoredArray:
    if entry["dtype"] not in _DTYPES:
        raise DTypeError(f"{name!r} has the type {entry['dtype']}, which dmlx lacks")
    dtype, shape = as_dtype(_DTYPES[entry["dtype"]]), entry["shape"]
    begin, end = entry["data_offsets"]
    if not all(type(number) is int and number >= 0 for number in (begin, end, *shape)):
        raise ValueError(f"{name!r} has the shape {shape} and the offsets {begin} to {end}")
    if end - begin != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{name!r} has {end - begin:,} bytes for {dtype}{tuple(shape)}")
    return StoredArray(_core.Constant.in_file(file, start + begin, dtype, shape))
