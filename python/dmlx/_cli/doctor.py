"""`dmlx doctor`: a report on this machine's devices, to paste into a bug report."""

import argparse
import platform
from collections import Counter
from dataclasses import asdict

import numpy as np

from .._checks import first_use
from .._checks.catalogue import Check, all_checks, find_faults
from .._errors import ArgumentError, Error, UnsupportedError
from .._runtime.device import Device, devices
from .._version import __version__
from .devices import print_absent_backends
from .status import Status


class _UncheckedDevice(Device):
    """The driver as it is, even where the first-use check would refuse it or leave things off."""

    def _check(self) -> None:
        pass


def _outcome(check: Check, device: Device) -> tuple[str, str | None]:
    try:
        fault = find_faults([check], device).get(check.name)
    except UnsupportedError as error:
        return "unsupported", str(error)
    except Error as error:
        fault = f"{type(error).__name__}: {error}"
    return ("FAILED" if fault else "passed"), fault


def _examine(spec: str, checks: list[Check], debug: bool) -> bool:
    """Prints as it goes, so that a driver's crash leaves a report up to that point."""
    print(f"\n{spec}", flush=True)
    try:
        device = _UncheckedDevice(spec, debug=debug)
    except Error as error:
        print(f"  FAILED to open: {error}")
        return False
    for name, value in asdict(device.info).items():
        if value is not None:
            print(f"  {name}: {value}", flush=True)
    if verdict := first_use.remembered(device):
        print(f"  first-use check: {verdict}", flush=True)

    counts = Counter({"passed": 0})
    for check in checks:
        outcome, detail = _outcome(check, device)
        counts[outcome] += 1
        if detail:
            print(f"  {outcome}: {check.name}: {' '.join(detail.split())}", flush=True)
    print("  checks:", ", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return not counts["FAILED"]


def _usual_devices() -> list[str]:
    """An NPU's driver refuses most operators, in ways that cannot be told from faults."""
    listed = devices()
    for info in listed:
        if info.type == "npu":
            print(f"{info.id} ({info.name}) is an NPU: name it with --device to examine it")
    return [info.id for info in listed if info.type != "npu"]


def main(arguments: argparse.Namespace) -> Status:
    wanted = arguments.checks or [""]
    checks = [check for check in all_checks() if any(text in check.name for text in wanted)]
    if not checks:
        raise ArgumentError(f"no check's name contains {' or '.join(map(repr, wanted))}")

    print(f"dmlx {__version__}, NumPy {np.__version__}, Python {platform.python_version()}")
    print(platform.platform(), flush=True)
    print_absent_backends()
    specs = arguments.device or _usual_devices()
    faulty = [spec for spec in specs if not _examine(spec, checks, arguments.debug)]
    print(f"\nFaults found on {', '.join(faulty)}." if faulty else "\nNo faults found.")
    return Status.WRONG_ANSWER if faulty else Status.SUCCESS
