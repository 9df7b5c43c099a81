"""A short check of each GPU and driver when a user first opens it, remembered on disk."""

import hashlib
import json
import os
import uuid
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

from .._errors import DeviceError, UnsupportedError
from .._runtime.device import Device
from .._runtime.install import CACHE_FOLDER
from .._version import __version__
from .catalogue import Check, all_checks, find_faults

# One for each family of kernels, and for each capability that those leave unused.
_COMMON_CHECKS = (
    "fused chain",
    "take",
    "index_add",
    "sum",
    "cumsum",
    "argsort",
    "layer_norm",
    "matmul of one row",
    "matmul of float16",
    "conv2d 3x3 in float32",
    "conv2d depthwise in float32",
    "attention in float32",
)
_CHECKS = {
    "vulkan": (
        *_COMMON_CHECKS,
        "one row by packed weights",
        "matmul of bytes",
        "conv2d of float16",
        "attention of float16",
        "float16 rounding",
        "float64 arithmetic",
        "int64 index_add",
    ),
}
# Each comes after those that it needs.
_CAPABILITIES = {
    "directml": ("metacommands",),
    "vulkan": (
        "unified_memory",
        "subgroups",
        "float16",
        "cooperative_matrix",
        "cooperative_matrix2",
        "fragment_layout",
        "byte_matrix",
        "integer_dot_product",
        "float64",
        "atomics64",
    ),
}
_SETTINGS = {"directml": "DMLX_DIRECTML_PATH", "vulkan": "DMLX_VULKAN_DISABLE"}


@dataclass(frozen=True)
class Verdict:
    faults: str = ""
    disabled: str = ""  # the capabilities without which there are none, separated by commas

    @property
    def refuses(self) -> bool:
        return bool(self.faults and not self.disabled)

    def __str__(self) -> str:
        if not self.faults:
            return "passed"
        return f"failed ({self.faults})" + (
            self.disabled and f", but passed without {self.disabled}"
        )


_verdicts: dict[str, Verdict] = {}


def admit(device: Device) -> None:
    """Refuses a GPU that gives wrong answers, or turns off the capabilities that cause them."""
    is_skipped = os.environ.get("DMLX_SKIP_DEVICE_CHECK", "0") not in ("", "0")
    if device.info.backend == "cpu" or is_skipped:
        return
    verdict = verdict_on(device)
    report = (
        f"the first-use check of {device.info.id} ({device.info.name}, driver "
        f"{device.info.driver_version}) {verdict}"
    )
    if verdict.refuses:
        raise DeviceError(
            f"{report}. Update the driver, or set DMLX_SKIP_DEVICE_CHECK=1 to use it anyway"
        )
    if verdict.disabled:
        warnings.warn(f"{report}, so dmlx leaves that off", RuntimeWarning, stacklevel=3)
    device._connect(device.info.id, verdict.disabled)  # the check may have lost the device


def verdict_on(device: Device) -> Verdict:
    """Runs the check unless its outcome is known."""
    verdict = remembered(device)
    if verdict is None:
        verdict = _examine(device)
        _remember(_key(device), verdict)
    return verdict


def remembered(device: Device) -> Verdict | None:
    key = _key(device)
    if key not in _verdicts:
        with suppress(OSError, ValueError, TypeError):  # absent or damaged
            _verdicts[key] = Verdict(**json.loads((CACHE_FOLDER / "checks" / key).read_bytes()))
    return _verdicts.get(key)


def _remember(key: str, verdict: Verdict) -> None:
    _verdicts[key] = verdict
    draft = CACHE_FOLDER / "checks" / uuid.uuid4().hex
    with suppress(OSError):  # the next process checks again
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(asdict(verdict)))
        draft.replace(draft.with_name(key))


def _key(device: Device) -> str:
    info = device.info
    driver = [info.backend, info.name, info.driver_version, info.feature_level]
    # What the user has turned off goes unchecked.
    choices = [os.environ.get(_SETTINGS.get(info.backend, "")), device._options["metacommands"]]
    examined = [__version__, _CHECKS.get(info.backend), driver, choices]
    return hashlib.sha256(json.dumps(examined).encode()).hexdigest()[:32]


def _examine(device: Device) -> Verdict:
    backend = device.info.backend
    names, optional = _CHECKS.get(backend, _COMMON_CHECKS), _CAPABILITIES.get(backend, ())
    checks = [check for check in all_checks() if check.name in names]

    def faults_without(capabilities: Sequence[str]) -> str:
        try:
            return _wrong_answers(checks, device._without(",".join(capabilities)))
        except DeviceError as error:
            return str(error)

    faults = faults_without(())
    if not faults:
        return Verdict()
    disabled = list(optional)
    # An error here is raised and not remembered: it may pass, or lie in the installation.
    if basic_faults := _wrong_answers(checks, device._without(",".join(disabled))):
        return Verdict(basic_faults)
    for capability in optional:
        others = [name for name in disabled if name != capability]
        if not faults_without(others):
            disabled = others
    return Verdict(faults, ",".join(disabled)) if disabled else Verdict()


def _wrong_answers(checks: Sequence[Check], device: Device) -> str:
    """One program lets the kernels compile in parallel. What the device lacks is no fault."""
    try:
        return ", ".join(f"wrong {name}" for name in find_faults(checks, device))
    except UnsupportedError:
        if len(checks) == 1:
            return ""
    halves = checks[: len(checks) // 2], checks[len(checks) // 2 :]
    return ", ".join(filter(None, (_wrong_answers(half, device) for half in halves)))
