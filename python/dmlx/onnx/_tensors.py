"""Reading a model's stored tensors, from the model itself or from files beside it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from .._arrays import Array
from .._errors import ArgumentError
from ._ir import Weight
from ._limits import MAX_TABLE_ELEMENTS, check_limit
from ._types import DTYPES, dtype_of, type_name, widened_dtype
from ._wire import read_span


@dataclass
class Storage:
    """Where a model's bytes are. Only a model that was given by path can have external data."""

    file: BinaryIO | None = None
    path: Path | None = None
    _located: dict[str, Path] = field(default_factory=dict)
    _dense_elements: int = 0

    def read(self, tensor: TensorProto | SparseTensorProto, place: range | None = None) -> Weight:
        """`place` is that of the tensor's raw data in the model's file, if it was left there."""
        if isinstance(tensor, SparseTensorProto):
            return Weight(self._dense(tensor))
        widened = widened_dtype(tensor.data_type)
        if widened is not None:
            return Weight(self._array(tensor, place).astype(widened), type_name(tensor.data_type))
        return Weight(self._array(tensor, place))

    def _array(self, tensor: TensorProto, place: range | None = None) -> Array:
        code, shape = tensor.data_type, tuple(tensor.dims)
        if widened_dtype(code) is None:
            dtype_of(code)
        data = None
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external(tensor)
        elif self.file is not None and place is not None:
            data = read_span(self.file, place)
        try:
            if min(shape, default=0) < 0:
                raise ValueError(f"its shape is {shape}")
            if data is None:
                return numpy_helper.to_array(tensor)
            if code in DTYPES:
                return np.frombuffer(data, DTYPES[code]).reshape(shape)
            return numpy_helper.to_array(TensorProto(dims=shape, data_type=code, raw_data=data))
        except ValueError as error:
            raise ArgumentError(f"the data of tensor {tensor.name!r} is damaged: {error}") from None

    def _dense(self, sparse: SparseTensorProto) -> Array:
        subject = f"sparse tensor {sparse.values.name!r}"
        self._dense_elements += abs(math.prod(sparse.dims))
        check_limit(self._dense_elements, MAX_TABLE_ELEMENTS, "elements of sparse tensors")
        values, indices = self._array(sparse.values), self._array(sparse.indices)
        try:
            dense = np.zeros(tuple(sparse.dims), dtype_of(sparse.values.data_type))
            if indices.ndim == 1:
                dense.flat[indices] = values
            else:
                dense[tuple(indices.T)] = values
        except (IndexError, ValueError) as error:
            raise ArgumentError(f"{subject} is damaged: {error}") from None
        return dense

    def _external(self, tensor: TensorProto) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"the external data {location!r} of tensor {tensor.name!r}"
        if location not in self._located:
            self._located[location] = self._locate(location, subject)
        path = self._located[location]
        item_size = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        offset = entries.get("offset", "0")
        length = entries.get("length", str(math.prod(tensor.dims) * item_size))
        if not (offset.isdecimal() and length.isdecimal()):
            raise ArgumentError(f"{subject} has the invalid offset {offset!r} or length {length!r}")
        end, size = int(offset) + int(length), path.stat().st_size
        if end > size:
            raise ArgumentError(f"{subject} is truncated: it needs {end:,} bytes and has {size:,}")
        with path.open("rb") as file:
            return read_span(file, range(int(offset), end))

    def _locate(self, location: str, subject: str) -> Path:
        if self.path is None:
            raise ArgumentError(f"{subject} cannot be found from memory: pass the model's path")
        path = (self.path.parent / location).resolve()
        # Download caches link a model and its data into one folder of blobs: that is its own too.
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        if not any(path.is_relative_to(folder) for folder in folders):
            raise ArgumentError(f"{subject} lies outside the model's folder")
        if not path.is_file():
            raise ArgumentError(f"{subject} is missing: expected the file {path}")
        return path
