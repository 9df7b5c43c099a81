"""From ONNX Runtime's execution providers to a dmlx device."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._runtime.device import Device, DeviceInfo, devices
from .._runtime.recipe import Precision
from ._errors import InvalidArgument

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]]


def _named(names: str) -> list[str]:
    return [f"{name}ExecutionProvider" for name in names.split()]


CPU = "CPUExecutionProvider"
_FOR_CPUS = _named("OpenVINO Dnnl Xnnpack ACL ArmNN CPU")
_FOR_GPUS = _named("Dml CUDA Tensorrt NvTensorRTRTX ROCM MIGraphX CoreML WebGpu")
# The two that applications look for before they use a GPU.
_ADVERTISED = _FOR_GPUS[:2]
_REMOTE = "AzureExecutionProvider"  # computes nothing, yet heads ONNX Runtime's list
_HALF_PRECISION_OPTIONS = ("trt_fp16_enable", "migraphx_fp16_enable")


class Choice(NamedTuple):
    """What a list of providers comes to."""

    device: Device
    precision: Precision
    providers: dict[str, dict[str, str]]  # as the session reports them, with their options


def _gpus() -> list[DeviceInfo]:
    """Those of the best backend, so that none is counted twice. DMLX_DEVICE leaves only its own."""
    if os.environ.get("DMLX_DEVICE"):
        return [info for info in [Device().info] if info.backend != "cpu"]
    found = [info for info in devices() if info.type in ("discrete", "integrated")]
    return [info for info in found if info.backend == found[0].backend]


def gpu(device_id: Any) -> Device:
    """The GPU with this number. 0 is the best."""
    found = _gpus()
    if not str(device_id).isdecimal() or int(device_id) >= len(found):
        names = [info.id for info in found]
        raise InvalidArgument(f"there is no GPU with the device_id {device_id}; dmlx has {names}")
    return Device(found[int(device_id)])


def get_available_providers() -> list[str]:
    """DirectML's and CUDA's names if dmlx has a GPU of any kind, and the CPU's."""
    return [*_ADVERTISED, CPU] if _gpus() else [CPU]


def get_all_providers() -> list[str]:
    """Every name that chooses a device."""
    return _FOR_GPUS + _FOR_CPUS


def get_device() -> str:
    """Whether the best device is a "GPU" or the "CPU"."""
    return "GPU" if _gpus() else "CPU"


def _with_options(
    providers: Providers, options: ProviderOptions | None
) -> list[tuple[str, Mapping[str, Any]]]:
    if isinstance(providers, str) or (options and len(options) != len(providers)):
        raise InvalidArgument("providers must be a list, and provider_options one of equal length")
    pairs = [
        (provider, options[i] if options else {}) if isinstance(provider, str) else provider
        for i, provider in enumerate(providers)
    ]
    for pair in pairs:
        if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], Mapping)):
            raise InvalidArgument(f"a provider is a name or a (name, options) pair, not {pair!r}")
    return pairs


def choose(providers: Providers | None, options: ProviderOptions | None, threads: int) -> Choice:
    """The first provider that dmlx can stand in for decides. The CPU comes last, named or not."""
    for name, given in _with_options(providers or get_available_providers(), options):
        texts = {str(key): str(value) for key, value in given.items()}
        wants_gpu = name in _FOR_GPUS or texts.get("device_type", "").startswith("GPU")
        if wants_gpu and _gpus():  # asked last, as it loads every GPU's driver
            half = any(texts.get(key) in ("True", "true", "1") for key in _HALF_PRECISION_OPTIONS)
            device = gpu(texts.get("device_id", 0))
            return Choice(device, "float16" if half else "float32", {name: texts, CPU: {}})
        if name in _FOR_CPUS:
            break
        if name != _REMOTE:
            available = get_available_providers()
            message = f"Specified provider {name!r} is not available. dmlx has {available}"
            warnings.warn(message, stacklevel=4)
    return Choice(Device("cpu", threads=threads if threads > 0 else None), "float32", {CPU: {}})
