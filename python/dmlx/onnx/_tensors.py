"""Reading a model's stored tensors, from the model itself or from files beside it."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from .._core import Constant, InputFile
from .._errors import ArgumentError
from .._runtime.arrays import Array
from ._ir import SMALL, Weight
from ._limits import MAX_TABLE_ELEMENTS, check_limit
from ._types import DTYPES, NARROW_INTEGERS, dtype_of, type_name, widened_dtype
from ._wire import read_span

_READING_THREADS = 4
_WORTH_A_THREAD = 256 << 10  # bytes
# From these sizes on, a file's tensors stay in it until a device packs them. A smaller file is read
# at once, and may then be overwritten.
_LARGE_EXTERNAL_DATA = 64 << 20
_LARGE_MODEL = 512 << 20


def _as_array(values: Array | Constant) -> Array:
    return values.view() if isinstance(values, Constant) else values


def _read_constant(
    tensor: TensorProto, file: BufferedIOBase, span: range, large: InputFile | None
) -> Constant:
    """Reads straight into the core's memory, if at all, as a weight should never be held twice."""
    dtype, shape = DTYPES[tensor.data_type], tuple(tensor.dims)
    if len(span) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it has {len(span):,} bytes for {dtype}{shape}")
    if large and math.prod(shape) > SMALL:
        return Constant.in_file(large, span.start, dtype, shape)

    def fill(values: Array) -> None:
        file.seek(span.start)
        if file.readinto(values.reshape(-1).view(np.uint8).data) != len(span):
            raise ValueError("its file ends early")

    return Constant.filled(dtype, shape, fill)


def _decode(
    tensor: TensorProto, file: BufferedIOBase | None, span: range | None, large: InputFile | None
) -> Array | Constant:
    """The values of `tensor`, whose raw data may have been left at `span` in `file`."""
    code, shape = tensor.data_type, tuple(tensor.dims)
    try:
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
        if file is None or span is None:
            return numpy_helper.to_array(tensor)
        if code in DTYPES:
            return _read_constant(tensor, file, span, large)
        packed = TensorProto(dims=shape, data_type=code, raw_data=read_span(file, span))
        return numpy_helper.to_array(packed)
    except ValueError as error:
        raise ArgumentError(f"the data of tensor {tensor.name!r} is damaged: {error}") from None


def _as_bytes(tensor: TensorProto, place: range | None) -> TensorProto | None:
    """A large tensor of narrow integers, as one of the bytes that hold them."""
    name, size = type_name(tensor.data_type), math.prod(tensor.dims)
    is_raw = place or tensor.HasField("raw_data") or tensor.data_location == TensorProto.EXTERNAL
    if (
        name not in NARROW_INTEGERS
        or not is_raw
        or not SMALL < size < 1 << 62
        or min(tensor.dims) < 0
    ):
        return None
    count, rest = divmod(size * NARROW_INTEGERS[name], 8)
    whole = TensorProto()
    whole.CopyFrom(tensor)
    whole.dims[:] = [count]
    whole.data_type = TensorProto.UINT8 if name.startswith("u") else TensorProto.INT8
    return None if rest else whole


@dataclass
class Storage:
    """Where a model's bytes are. Only a model that was given by path can have external data."""

    file: BufferedIOBase | None = None
    path: Path | None = None
    _located: dict[str, Path] = field(default_factory=dict)
    _large: dict[Path, InputFile] = field(default_factory=dict)
    _opening: threading.Lock = field(default_factory=threading.Lock)
    _dense_elements: int = 0

    def read(self, tensor: TensorProto | SparseTensorProto, place: range | None = None) -> Weight:
        """`place` is that of the tensor's raw data in the model's file, if it was left there."""
        if isinstance(tensor, SparseTensorProto):
            return Weight(self._dense(tensor))
        if (whole := _as_bytes(tensor, place)) is not None:
            stored_as = type_name(tensor.data_type)
            return Weight(self._values(whole, place), stored_as, tuple(tensor.dims))
        widened = widened_dtype(tensor.data_type)
        values = self._values(tensor, place)
        if widened is not None:
            return Weight(_as_array(values).astype(widened), type_name(tensor.data_type))
        return Weight(values)

    @contextmanager
    def reading(
        self, stored: Mapping[str, tuple[TensorProto | SparseTensorProto, range | None]]
    ) -> Iterator[dict[str, Callable[[], Weight]]]:
        """A `read` to call for each tensor. Large ones are read ahead, on several threads."""
        pool = ThreadPoolExecutor(_READING_THREADS)
        try:
            yield {
                name: pool.submit(self.read, tensor, place).result
                if self._opens_its_file(tensor, place)
                else partial(self.read, tensor, place)
                for name, (tensor, place) in stored.items()
            }
        finally:
            pool.shutdown(cancel_futures=True)

    def _opens_its_file(self, tensor: TensorProto | SparseTensorProto, place: range | None) -> bool:
        if isinstance(tensor, TensorProto) and tensor.data_location == TensorProto.EXTERNAL:
            return True
        return self.path is not None and place is not None and len(place) >= _WORTH_A_THREAD

    def _values(self, tensor: TensorProto, place: range | None = None) -> Array | Constant:
        if widened_dtype(tensor.data_type) is None:
            dtype_of(tensor.data_type)
        if tensor.data_location == TensorProto.EXTERNAL:
            path, span = self._external(tensor)
            with path.open("rb") as file:
                return _decode(tensor, file, span, self._if_large(path, file, _LARGE_EXTERNAL_DATA))
        if place is None or self.path is None or self.file is None:
            return _decode(tensor, self.file, place, None)
        large = self._if_large(self.path, self.file, _LARGE_MODEL)
        if not self._opens_its_file(tensor, place):
            return _decode(tensor, self.file, place, large)
        with self.path.open("rb") as file:
            if not os.path.sameopenfile(file.fileno(), self.file.fileno()):
                raise ArgumentError(f"{str(self.path)!r} was replaced while it was being loaded")
            return _decode(tensor, file, place, large)

    def _if_large(self, path: Path, file: BufferedIOBase, least: int) -> InputFile | None:
        with self._opening:
            if path not in self._large and os.fstat(file.fileno()).st_size >= least:
                self._large[path] = InputFile(file.fileno(), repr(str(path)))
            return self._large.get(path)

    def _dense(self, sparse: SparseTensorProto) -> Array:
        subject = f"sparse tensor {sparse.values.name!r}"
        self._dense_elements += abs(math.prod(sparse.dims))
        check_limit(self._dense_elements, MAX_TABLE_ELEMENTS, "elements of sparse tensors")
        values, indices = (_as_array(self._values(t)) for t in (sparse.values, sparse.indices))
        try:
            dense = np.zeros(tuple(sparse.dims), dtype_of(sparse.values.data_type))
            if indices.ndim == 1:
                dense.flat[indices] = values
            else:
                dense[tuple(indices.T)] = values
        except (IndexError, ValueError) as error:
            raise ArgumentError(f"{subject} is damaged: {error}") from None
        return dense

    def _external(self, tensor: TensorProto) -> tuple[Path, range]:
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
        return path, range(int(offset), end)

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
