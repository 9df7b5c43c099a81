"""Reading a model's stored tensors, from the model itself or from files beside it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from .._errors import ArgumentError
from ._ir import Weight
from ._limits import MAX_TABLE_ELEMENTS, check_limit
from ._types import dtype_of, type_name, widened_dtype


def read_weight(tensor: TensorProto | SparseTensorProto, model_path: Path | None) -> Weight:
    """`model_path` locates external data; it is None for a model that came from memory."""
    if isinstance(tensor, SparseTensorProto):
        return Weight(_densify(tensor, model_path))
    widened = widened_dtype(tensor.data_type)
    if widened is not None:
        return Weight(_to_array(tensor, model_path).astype(widened), type_name(tensor.data_type))
    dtype_of(tensor.data_type)
    return Weight(_to_array(tensor, model_path))


def _to_array(tensor: TensorProto, model_path: Path | None) -> NDArray[Any]:
    name, shape = tensor.name, tuple(tensor.dims)
    if tensor.data_location == TensorProto.EXTERNAL:
        data = _read_external(tensor, model_path)
        tensor = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data)
    try:
        array = numpy_helper.to_array(tensor)
    except ValueError as error:
        raise ArgumentError(f"the data of tensor {name!r} is damaged: {error}") from None
    if array.shape != shape:
        raise ArgumentError(f"tensor {name!r} has the invalid shape {shape}")
    return array


def _densify(sparse: SparseTensorProto, model_path: Path | None) -> NDArray[Any]:
    size = math.prod(sparse.dims)
    check_limit(size, MAX_TABLE_ELEMENTS, f"elements of sparse tensor {sparse.values.name!r}")
    values, indices = (_to_array(part, model_path) for part in (sparse.values, sparse.indices))
    try:
        dense = np.zeros(tuple(sparse.dims), dtype_of(sparse.values.data_type))
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (IndexError, ValueError) as error:
        raise ArgumentError(f"sparse tensor {sparse.values.name!r} is damaged: {error}") from None
    return dense


def _read_external(tensor: TensorProto, model_path: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = f"the external data {location!r} of tensor {tensor.name!r}"
    path = _locate(location, model_path, subject)
    item_size = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    offset = entries.get("offset", "0")
    length = entries.get("length", str(math.prod(tensor.dims) * item_size))
    if not (offset.isdecimal() and length.isdecimal()):
        raise ArgumentError(f"{subject} has the invalid offset {offset!r} or length {length!r}")
    end, size = int(offset) + int(length), path.stat().st_size
    if end > size:
        raise ArgumentError(f"{subject} is truncated: it needs {end:,} bytes and has {size:,}")
    with path.open("rb") as file:
        file.seek(int(offset))
        return file.read(int(length))


def _locate(location: str, model_path: Path | None, subject: str) -> Path:
    if model_path is None:
        raise ArgumentError(f"{subject} cannot be found from memory: pass the model's path")
    if "\0" in location:
        raise ArgumentError(f"{subject} is not a file name")
    path = (model_path.parent / location).resolve()
    # Download caches link a model and its data into one folder of blobs, which is as much its own.
    folders = (model_path.parent.resolve(), model_path.resolve().parent)
    if not any(path.is_relative_to(folder) for folder in folders):
        raise ArgumentError(f"{subject} lies outside the model's folder")
    if not path.is_file():
        raise ArgumentError(f"{subject} is missing: expected the file {path}")
    return path
