"""`dmlx devices`."""

import argparse
import json
from dataclasses import asdict

from .._runtime.device import DeviceInfo, absent_backends, devices
from .status import Status


def print_absent_backends() -> None:
    for backend, reason in absent_backends().items():
        print(f"{backend} is absent: {reason}")


def _row(info: DeviceInfo) -> tuple[str, ...]:
    memory = f"{info.total_memory / 2**30:.1f} GiB" if info.total_memory else "-"
    return info.id, info.type, memory, info.driver_version or "-", info.name


def main(arguments: argparse.Namespace) -> Status:
    if arguments.json:
        report = {"devices": list(map(asdict, devices())), "absent": absent_backends()}
        print(json.dumps(report, indent=2))
        return Status.SUCCESS
    rows = [("id", "type", "memory", "driver", "name"), *map(_row, devices())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print_absent_backends()
    return Status.SUCCESS
