"""`dmlx compare`: finds the node at which a device departs from the CPU engine.

It bisects on where to cut the model short. Making every value an output would be quicker, but
would stop the fusions that are as likely as anything to hold the fault.
"""

import argparse
from bisect import bisect_left
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from .. import from_onnx
from .._device import Device
from .._recipe import Precision
from .arrays import Arrays
from .difference import relative_difference
from .models import load
from .status import Status

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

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


def _reads(node: "NodeProto") -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


class _Comparison:
    def __init__(
        self, proto: "ModelProto", inputs: Arrays, device: Device, precision: Precision
    ) -> None:
        self.nodes = list(proto.graph.node)
        self._proto = proto
        self._outputs = [value.name for value in proto.graph.output]
        self._inputs = inputs
        self._device = device
        self._precision = precision

    def differences(self, count: int) -> dict[str, float]:
        """Of the values that the first `count` nodes pass on to the rest of the model."""
        needed = {name for node in self.nodes[count:] for name in _reads(node)}.union(self._outputs)
        makers = [node for node in self.nodes[:count] if node.op_type not in _CONTAINER_OPERATORS]
        names = [name for node in makers for name in node.output if name and name in needed]
        if not names:
            return {}
        del self._proto.graph.output[:]
        for name in names:
            self._proto.graph.output.add(name=name)
        expected = from_onnx(self._proto, device=Device("cpu")).run(self._inputs)
        model = from_onnx(self._proto, device=self._device, precision=self._precision)

        differences = {}
        for name, actual, wanted in zip(names, model.run(self._inputs), expected, strict=True):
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
    model, inputs = load(arguments)  # first, for its clear errors about the file
    import onnx

    proto = onnx.load(arguments.model, format="protobuf")
    comparison = _Comparison(proto, inputs, model.device, arguments.precision)
    tolerance = arguments.tolerance
    if tolerance is None:
        tolerance = _TOLERANCES[arguments.precision]

    def departures(differences: dict[str, float]) -> dict[str, float]:
        return {name: value for name, value in differences.items() if value > tolerance}

    print(f"{model.device.info.id} in {arguments.precision} against cpu in float32:")
    total = len(comparison.nodes)
    found = {total: comparison.differences(total)}
    _print(found[total])
    if not departures(found[total]):
        print(f"Every output agrees within {tolerance:g}.")
        return Status.SUCCESS

    def has_departed(count: int) -> bool:
        found[count] = comparison.differences(count)
        return bool(departures(found[count]))

    count = bisect_left(range(total), True, key=has_departed)
    node = comparison.nodes[count - 1]
    name = node.name or node.output[0]
    print(f"They first differ by over {tolerance:g} at node {count}, {node.op_type} {name!r}:")
    _print(departures(found[count]))
    return Status.WRONG_ANSWER
