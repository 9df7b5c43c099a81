"""`dmlx compare`: finds the node at which a device departs from the CPU engine.

It bisects on where to cut the model short. Making every value an output would be quicker, but
would stop the fusions that are as likely as anything to hold the fault.
"""

import argparse
from bisect import bisect_left
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .._checks.difference import relative_difference
from .._runtime.device import Device
from .._runtime.recipe import Precision
from .arrays import Arrays
from .models import load
from .status import Status

if TYPE_CHECKING:
    from ..onnx import Model

_TOLERANCES = {"float32": 1e-3, "float16": 2e-2}
# Their results are not tensors, so they cannot be outputs.
_CONTAINER_OPERATORS = frozenset(
    {
        "Optional",
        "SequenceConstruct",
        "SequenceEmpty",
        "SequenceErase",
        "SequenceInsert",
        "SequenceMap",
        "SplitToSequence",
    }
)


def _differences(
    model: "Model", inputs: Arrays, precision: Precision, count: int
) -> dict[str, float]:
    """Of the values that the first `count` nodes pass on to the rest of the model."""
    nodes = model._source.body.nodes
    needed = {name for node in nodes[count:] for name in node.reads()}.union(model.outputs)
    makers = [node for node in nodes[:count] if node.op not in _CONTAINER_OPERATORS]
    names = [name for node in makers for name in node.outputs if name in needed]
    if not names:
        return {}
    expected = model._cut_short(names, Device("cpu"), "float32").run(inputs)
    results = model._cut_short(names, model.device, precision).run(inputs)

    differences = {}
    for name, actual, wanted in zip(names, results, expected, strict=True):
        if wanted.dtype == np.float32:
            # Masks use the lowest float32, for which any hugely negative value does as well.
            masked = (wanted <= np.finfo(np.float32).min / 2) & (actual <= np.finfo("f2").min)
            actual, wanted = np.where(masked, 0, actual), np.where(masked, 0, wanted)
        differences[name] = relative_difference(actual, wanted)
    return differences


def _print(differences: dict[str, float]) -> None:
    for name, difference in differences.items():
        print(f"  {name!r}: relative difference {difference:.1e}", flush=True)


def main(arguments: argparse.Namespace) -> Status:
    model, inputs = load(arguments)
    nodes = model._source.body.nodes
    differences_after = partial(_differences, model, inputs, arguments.precision)
    tolerance = arguments.tolerance
    if tolerance is None:
        # Both sides have the same weights, but only one of them may round its activations.
        tolerance = _TOLERANCES["float16" if arguments.weights else arguments.precision]

    def departures(differences: dict[str, float]) -> dict[str, float]:
        return {name: value for name, value in differences.items() if value > tolerance}

    print(f"{model.device.info.id} in {arguments.precision} against cpu in float32:")
    total = len(nodes)
    found = {total: differences_after(total)}
    _print(found[total])
    if not departures(found[total]):
        print(f"Every output agrees within {tolerance:g}.")
        return Status.SUCCESS

    def has_departed(count: int) -> bool:
        found[count] = differences_after(count)
        return bool(departures(found[count]))

    count = bisect_left(range(total), True, key=has_departed)
    print(f"They first differ by over {tolerance:g} at {nodes[count - 1]}:")
    _print(departures(found[count]))
    return Status.WRONG_ANSWER
