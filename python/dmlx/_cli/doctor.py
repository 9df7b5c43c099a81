"""`dmlx doctor`: a report on this machine's devices, to paste into a bug report."""

import argparse
import platform
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from .. import __version__
from .._arrays import Array
from .._device import Device, devices
from .._errors import ArgumentError, Error, UnsupportedError
from .._graph import Graph
from .checks import Check, all_checks
from .devices import print_absent_backends
from .difference import relative_difference
from .status import Status

# On the relative norm of the error. Vulkan lets sine and cosine be off by 2^-11.
_TOLERANCE = 1e-3
_FLOAT16_TOLERANCE = 1e-2


def _answers(check: Check, device: Device) -> Iterator[tuple[str, Array]]:
    """The result by both of a program's paths, which backends record separately."""
    graph = Graph()
    arrays = {f"x{index}": array for index, array in enumerate(check.inputs)}
    result = check.function(*(graph.input(name, x.shape, x.dtype) for name, x in arrays.items()))
    program = graph.compile({"y": result}, device=device, precision=check.precision)
    yield "arrays", program(**arrays)

    table = program.bind(arrays)
    table.run()
    yield "bound Tensors", table["y"].numpy()


def _fault(check: Check, device: Device) -> str | None:
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in check.inputs]
    expected = np.asarray((check.reference or check.function)(*wide))
    for path, actual in _answers(check, device):
        half = check.precision == "float16" or actual.dtype == np.float16
        tolerance = _FLOAT16_TOLERANCE if half else _TOLERANCE
        difference = relative_difference(actual, expected)
        if difference > (tolerance if expected.dtype.kind == "f" else 0):
            return f"relative error {difference:.1e} with {path}"
    return None


def _outcome(check: Check, device: Device) -> tuple[str, str | None]:
    try:
        fault = _fault(check, device)
    except UnsupportedError as error:
        return "unsupported", str(error)
    except Error as error:
        fault = f"{type(error).__name__}: {error}"
    return ("FAILED" if fault else "passed"), fault


def _examine(spec: str, checks: list[Check], debug: bool) -> bool:
    """Prints as it goes, so that a driver's crash leaves a report up to that point."""
    print(f"\n{spec}", flush=True)
    try:
        device = Device(spec, debug=debug)
    except Error as error:
        print(f"  FAILED to open: {error}")
        return False
    for name, value in asdict(device.info).items():
        if value is not None:
            print(f"  {name}: {value}", flush=True)

    counts = Counter({"passed": 0})
    for check in checks:
        outcome, detail = _outcome(check, device)
        counts[outcome] += 1
        if detail:
            print(f"  {outcome}: {check.name}: {' '.join(detail.split())}", flush=True)
    print("  checks:", ", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return not counts["FAILED"]


def main(arguments: argparse.Namespace) -> Status:
    wanted = arguments.checks or [""]
    checks = [check for check in all_checks() if any(text in check.name for text in wanted)]
    if not checks:
        raise ArgumentError(f"no check's name contains {' or '.join(map(repr, wanted))}")

    print(f"dmlx {__version__}, NumPy {np.__version__}, Python {platform.python_version()}")
    print(platform.platform(), flush=True)
    print_absent_backends()
    specs = arguments.device or [info.id for info in devices()]
    faulty = [spec for spec in specs if not _examine(spec, checks, arguments.debug)]
    print(f"\nFaults found on {', '.join(faulty)}." if faulty else "\nNo faults found.")
    return Status.WRONG_ANSWER if faulty else Status.SUCCESS
