"""`dmlx run`, `dmlx bench` and `dmlx profile`."""

import argparse
import statistics
import timeit
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .._errors import ArgumentError
from .._loaders.onnx import from_onnx
from .._runtime.device import Device
from .arrays import Arrays, complete_inputs, read_inputs, save_arrays
from .status import Status

if TYPE_CHECKING:
    from ..onnx import Model

_VALUES_SHOWN = 8
_WARMING_SIZES = 2  # a GPU compiles for the first size, and then for any


def _open(arguments: argparse.Namespace) -> tuple["Model", Arrays]:
    device = Device(arguments.device, threads=arguments.threads)
    model = from_onnx(
        arguments.model, device=device, precision=arguments.precision, weights=arguments.weights
    )
    return model, read_inputs(arguments.inputs, list(model.inputs))


def load(arguments: argparse.Namespace) -> tuple["Model", Arrays]:
    """The model on its device, and its inputs."""
    model, inputs = _open(arguments)
    if "dim" in arguments:
        if any(len(sizes) > 1 for _, sizes in arguments.dim):
            raise ArgumentError("only bench takes a range of sizes")
        inputs = complete_inputs(inputs, model.inputs, _sizes_at(arguments, 0))
    return model, inputs


def _sizes_at(arguments: argparse.Namespace, share: float) -> dict[str, int]:
    return {name: sizes[round(share * (len(sizes) - 1))] for name, sizes in arguments.dim}


def _summary(times: Sequence[float]) -> str:
    return (
        f"median {statistics.median(times) * 1e3:.3f} ms,"
        f" fastest {min(times) * 1e3:.3f} ms, slowest {max(times) * 1e3:.3f} ms"
    )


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
    if (longest := max([len(sizes) for _, sizes in arguments.dim], default=1)) > 1:
        return _bench_sizes(arguments, min(longest, arguments.runs + _WARMING_SIZES))
    model, inputs = load(arguments)
    first, *times = timeit.repeat(lambda: model.run(inputs), repeat=1 + arguments.runs, number=1)
    print(f"{model.device.info.id} ({model.device.info.name}), {arguments.precision}")
    print(f"compile and first run: {first:.3f} s")
    print(f"{len(times)} runs: {_summary(times)}")
    return Status.SUCCESS


def _bench_sizes(arguments: argparse.Namespace, count: int) -> Status:
    """Runs twice at each of `count` sizes, which are spread over the ranges and then shuffled."""
    model, given = _open(arguments)
    new: list[float] = []
    seen: list[float] = []
    for share in np.random.default_rng(0).permutation(np.linspace(0, 1, count)):
        sizes = _sizes_at(arguments, share)
        inputs = complete_inputs(given, model.inputs, sizes, announces=not new)
        first, second = timeit.repeat(partial(model.run, inputs), repeat=2, number=1)
        new.append(first)
        seen.append(second)
    print(f"{model.device.info.id} ({model.device.info.name}), {arguments.precision}")
    print(f"compile and first {_WARMING_SIZES} sizes: {sum(new[:_WARMING_SIZES]):.3f} s")
    if later := new[_WARMING_SIZES:]:
        print(f"{len(later)} new sizes: {_summary(later)}")
        print(f"the same again: {_summary(seen[_WARMING_SIZES:])}")
    work = model.statistics
    print(f"translations: {work.translations}, compiles: {work.compiles}, resizes: {work.resizes}")
    return Status.SUCCESS


def profile(arguments: argparse.Namespace) -> Status:
    model, inputs = load(arguments)
    steps = model.profile(**inputs)
    print(steps)
    if arguments.trace:
        steps.save_chrome_trace(arguments.trace)
    return Status.SUCCESS
