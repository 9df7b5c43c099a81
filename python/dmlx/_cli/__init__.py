"""The `dmlx` command."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .._errors import DeviceError, Error, OutOfMemoryError, UnsupportedError
from .._version import __version__
from . import compare, devices, doctor, models
from .status import Status

_Command = Callable[[argparse.Namespace], Status]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names come from the model, and a pipe on Windows has a code page that may lack them.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    try:
        command: _Command = arguments.command
        status = command(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.BROKEN_PIPE
    except KeyboardInterrupt:
        return Status.INTERRUPTED
    except (UnsupportedError, DeviceError, OutOfMemoryError, MemoryError, ImportError) as error:
        return _complain(error, Status.CANNOT_RUN)
    except (Error, OSError) as error:
        return _complain(error, Status.BAD_INPUT)


def _complain(error: Exception, status: Status) -> Status:
    print(f"dmlx: {error}", *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
    return status


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _dimension(text: str) -> tuple[str, range]:
    name, _, size = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=SIZE")
    first, _, last = size.partition(":")
    if not (sizes := range(_count(first), _count(last or first) + 1)):
        raise argparse.ArgumentTypeError(f"the range {size!r} holds no size")
    return name, sizes


def _tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of zero or more")


def _add_model_arguments(parser: argparse.ArgumentParser, *, invents_inputs: bool) -> None:
    add = parser.add_argument
    add("model", type=Path, help="an ONNX file")
    add("inputs", nargs="*", help="FILE.npy in the model's order, NAME=FILE.npy, or FILE.npz")
    add("--device", help="such as cpu, vulkan or directml:1 (default: the best)")
    add("--threads", type=_count, help="for the cpu device")
    add("--precision", choices=["float32", "float16"], default="float32")
    add("--weights", choices=["int8", "int4"], help="round the large weights of products")
    if invents_inputs:
        add(
            "--dim",
            type=_dimension,
            action="append",
            default=[],
            metavar="NAME=SIZE",
            help="inputs left out are made up, with this size for a named axis (default: 1);"
            " bench also takes a range, such as length=8:128",
        )


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="dmlx", description="Inspect devices; run, time and debug ONNX models on them."
    )
    parser.add_argument("--version", action="version", version=f"dmlx {__version__}")
    commands = parser.add_subparsers(title="commands", required=True)

    def add(command: _Command, name: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(command=command)
        return subparser

    listing = add(devices.main, "devices", "list the devices, and why a backend is absent")
    listing.add_argument("--json", action="store_true", help="print every property, as JSON")

    checks = add(doctor.main, "doctor", "check each device's operators against NumPy")
    checks.add_argument("checks", nargs="*", help="only the checks whose names contain these")
    checks.add_argument("--device", action="append", help="only this device; may be repeated")
    checks.add_argument("--debug", action="store_true", help="use the driver's validation layers")

    run = add(models.run, "run", "run a model once")
    _add_model_arguments(run, invents_inputs=False)
    run.add_argument("-o", "--output", type=Path, metavar="FILE.npz", help="save the outputs")

    bench = add(models.bench, "bench", "time a model, NumPy in and out")
    _add_model_arguments(bench, invents_inputs=True)
    bench.add_argument("--runs", type=_count, default=30, help="default: %(default)s")

    profile = add(models.profile, "profile", "time each step of a model")
    _add_model_arguments(profile, invents_inputs=True)
    profile.add_argument("--trace", type=Path, metavar="FILE.json", help="save a Chrome trace")

    search = add(compare.main, "compare", "find the node at which a device departs from the CPU")
    _add_model_arguments(search, invents_inputs=True)
    search.add_argument(
        "--tolerance",
        type=_tolerance,
        help="on the relative norm of the difference (default: 1e-3, or 2e-2 in float16)",
    )

    # Only a parser without subcommands lets files follow options.
    if argv and argv[0] in commands.choices:
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)
