"""`dmlx run`, `dmlx bench` and `dmlx profile`."""

import argparse
import statistics
import timeit
from typing import TYPE_CHECKING

import numpy as np

from .._device import Device
from .._onnx import from_onnx
from .arrays import Arrays, complete_inputs, read_inputs, save_arrays
from .status import Status

if TYPE_CHECKING:
    from ..onnx import Model

_VALUES_SHOWN = 8


def load(arguments: argparse.Namespace) -> tuple["Model", Arrays]:
    """The model on its device, and its inputs."""
    device = Device(arguments.device, threads=arguments.threads)
    model = from_onnx(arguments.model, device=device, precision=arguments.precision)
    inputs = read_inputs(arguments.inputs, list(model.inputs))
    if "dim" in arguments:
        inputs = complete_inputs(inputs, model.inputs, dict(arguments.dim))
    return model, inputs


def run(arguments: argparse.Namespace) -> Status:
    model, inputs = load(arguments)
    outputs = dict(zip(model.outputs, model.run(inputs), strict=True))
    for name, array in outputs.items():
        values = np.array2string(array.ravel(), threshold=_VALUES_SHOWN, max_line_width=200)
        print(f"{name!r}: {array.dtype} {list(array.shape)} {values}")
    if arguments.output:
        save_arrays(arguments.output, outputs)
    return Status.SUCCESS


def bench(arguments: argparse.Namespace) -> Status:
    model, inputs = load(arguments)
    first, *times = timeit.repeat(lambda: model.run(inputs), repeat=1 + arguments.runs, number=1)
    print(f"{model.device.info.id} ({model.device.info.name}), {arguments.precision}")
    print(f"compile and first run: {first:.3f} s")
    print(
        f"{len(times)} runs: median {statistics.median(times) * 1e3:.3f} ms,"
        f" fastest {min(times) * 1e3:.3f} ms, slowest {max(times) * 1e3:.3f} ms"
    )
    return Status.SUCCESS


def profile(arguments: argparse.Namespace) -> Status:
    model, inputs = load(arguments)
    steps = model.profile(**inputs)
    print(steps)
    if arguments.trace:
        steps.save_chrome_trace(arguments.trace)
    return Status.SUCCESS
