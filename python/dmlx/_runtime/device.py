"""Devices, and the Tensors that live on them."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from .._errors import ArgumentError, DeviceError
from .arrays import Array, ShapeLike, as_array, as_dtype, as_shape, conform, convert
from .install import register_paths

register_paths()

_DLPACK_HOST = (1, 0)


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """What a driver reports about an adapter. What it does not report is None. Sizes are bytes."""

    id: str
    backend: str
    name: str
    type: Literal["discrete", "integrated", "cpu", "npu", "software"]
    vendor: str | None
    driver_version: str | None = field(repr=False)
    cores: int | None = field(repr=False)
    clock_mhz: int | None = field(repr=False, compare=False)
    total_memory: int | None = field(repr=False)
    max_allocation: int | None = field(repr=False)
    max_work_group_size: int | None = field(repr=False)
    max_work_group_shape: tuple[int, int, int] | None = field(repr=False)
    max_work_group_count: tuple[int, int, int] | None = field(repr=False)
    local_memory: int | None = field(repr=False)
    max_image_2d: tuple[int, int] | None = field(repr=False)
    unified_memory: bool | None = field(repr=False)
    feature_level: str | None = field(repr=False)
    instruction_set: str | None = field(repr=False)
    subgroup_size: int | None = field(repr=False)
    supports_float16: bool | None = field(repr=False)
    supports_float16_denormals: bool | None = field(repr=False)
    supports_subgroups: bool | None = field(repr=False)
    supports_int8_dot_product: bool | None = field(repr=False)
    supports_matrix_units: bool | None = field(repr=False)


def devices() -> list[DeviceInfo]:
    """Every device, best first: GPUs, the CPU, and then those used only on request."""
    return [DeviceInfo(**fields) for fields in _core.devices()]


def absent_backends() -> dict[str, str]:
    """Why each backend that has no device has none."""
    return _core.absent_backends()


class Device:
    """A shared handle to a GPU or to the CPU engine. Handles to one adapter compare equal.

    `spec` is "cpu", "vulkan", "directml", an id such as "vulkan:1", a kind such as "directml:npu"
    or "directml:warp", or a DeviceInfo. Without it, DMLX_DEVICE decides, and else the best device.

    `threads` limits the CPU engine. `debug` turns on the driver's validation layers.
    `min_feature_level` (such as "6_0") and `metacommands` (driver kernels) are DirectML's.
    A backend ignores the options of the others.

    A GPU whose driver is new to this user is checked first, unless DMLX_SKIP_DEVICE_CHECK is set.
    """

    # It runs graphs, so it belongs to a layer above: dmlx/__init__.py supplies it.
    _check: ClassVar[Callable[[Device], None]]

    def __init__(
        self,
        spec: str | DeviceInfo | None = None,
        *,
        threads: int | None = None,
        debug: bool = False,
        min_feature_level: str | None = None,
        metacommands: bool = True,
    ) -> None:
        if spec is None:
            spec = os.environ.get("DMLX_DEVICE", "")
        if isinstance(spec, DeviceInfo):
            spec = spec.id
        if not isinstance(spec, str):
            raise ArgumentError(f"a device is named by a string such as 'cpu', not by {spec!r}")
        if threads is not None and not (hasattr(threads, "__index__") and abs(threads) < 2**31):
            raise ArgumentError(f"threads must be a small positive integer, not {threads!r}")
        self._options: dict[str, Any] = {
            "threads": threads,
            "debug": debug,
            "min_feature_level": min_feature_level,
            "metacommands": metacommands,
        }
        spec = spec.strip().lower()
        self._connect(spec)
        if spec:
            self._check()
        else:
            self._settle_on_a_sound_device()

    def _connect(self, spec: str, disabled: str = "") -> None:
        self._core = _core.Device(spec, disabled=disabled, **self._options)
        self._info = DeviceInfo(**self._core.info())

    def _without(self, capabilities: str) -> Device:
        other = object.__new__(Device)
        other._options = self._options
        other._connect(self._info.id, capabilities)
        return other

    def _settle_on_a_sound_device(self) -> None:
        """The list ends, if not before, at the CPU."""
        refused = set()
        while True:
            try:
                return self._check()
            except DeviceError as error:
                refused.add(self._info.id)
                self._connect(next(info.id for info in devices() if info.id not in refused))
                warnings.warn(
                    f"using {self._info.id}, because {error}", RuntimeWarning, stacklevel=3
                )

    @property
    def info(self) -> DeviceInfo:
        """What the driver reports."""
        return self._info

    def tensor(self, array: Any, dtype: DTypeLike | None = None) -> Tensor:
        """A copy of any array-like or DLPack producer on this device."""
        values = as_array(array, "array")
        values = convert(values, as_dtype(values.dtype if dtype is None else dtype), "array")
        tensor = Tensor(self, values.shape, values.dtype)
        tensor.write(values)
        return tensor

    def empty(self, shape: ShapeLike, dtype: DTypeLike = np.float32) -> Tensor:
        """A Tensor whose values are not set."""
        return Tensor(self, shape, dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self._info.id == other._info.id

    def __hash__(self) -> int:
        return hash(self._info.id)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Device, **self._options), (self._info.id,)

    def __repr__(self) -> str:
        return f"<dmlx.Device {self._info.id}: {self._info.name}>"


def as_device(device: Device | DeviceInfo | str | None) -> Device:
    return device if isinstance(device, Device) else Device(device)


class Tensor:
    """An array in a device's memory. Make one with `Device.tensor` or `Device.empty`."""

    def __init__(self, device: Device, shape: ShapeLike, dtype: DTypeLike) -> None:
        self._allocate(device, as_shape(shape), as_dtype(dtype))

    def _allocate(self, device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Tensor:
        self._device, self._shape, self._dtype = device, shape, dtype
        self._core = _core.Tensor(device._core, dtype, shape)
        return self

    @property
    def device(self) -> Device:
        """Where it lives."""
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type."""
        return self._dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take."""
        return self.size * self._dtype.itemsize

    def numpy(self) -> Array:
        """A copy of the values."""
        return self._core.read()

    def write(self, array: Any) -> None:
        """Replaces the values by those of an array-like of the same shape."""
        self._core.write(conform(array, self._shape, self._dtype, "array"))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("reading a Tensor as an array takes a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST

    def __dlpack__(self, **options: Any) -> Any:
        """Shares a CPU Tensor's memory. A GPU Tensor is copied to the host."""
        if self._dtype.name == "bfloat16":
            raise BufferError(
                "a bfloat16 Tensor cannot be exported; use .numpy(), or for PyTorch "
                "torch.from_numpy(tensor.numpy().view('int16')).view(torch.bfloat16)"
            )
        view = self._core.host_view()
        if view is None and options.get("copy") is False:
            raise BufferError(f"a Tensor on {self._device.info.id} can be exported only as a copy")
        return (self.numpy() if view is None else view).__dlpack__(**options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Device.tensor, (self._device, self.numpy())

    def __repr__(self) -> str:
        return f"<dmlx.Tensor {self._dtype}{self._shape} on {self._device.info.id}>"
