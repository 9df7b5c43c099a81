"""Building a model, binding data to its inputs, and running it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import ArgumentError, DeviceError, DTypeError, ShapeError
from .._graph import Expression as Value
from .._graph import Graph
from .._ops.building import at_least
from .._runtime import device as _device
from .._runtime.program import Program
from ._enums import ExecutionFlags, TensorFlags, member
from ._expression import Buffers, Expression, Node, Recorder, call, node_of
from ._tensors import TensorData, TensorDesc, buffer_from, result_from


class Binding:
    """A copy of the data for an input: the elements of its buffer, in any shape."""

    def __init__(self, expr: Expression, data: ArrayLike) -> None:
        node_of(expr)
        self._buffer = buffer_from(data, expr._desc)


def _open(spec: str | None, debug: bool) -> _device.Device:
    """Programs ask for the debug layer as a matter of course, so they must run without it."""
    try:
        return _device.Device(spec, debug=debug)
    except DeviceError as error:
        if not debug:
            raise
        device = _device.Device(spec)
        warnings.warn(f"running without the debug layer: {error}", stacklevel=3)
        return device


class Device:
    """Runs models on `dmlx.Device()`, or on the CPU engine without `use_gpu`.

    `device`, which PyDirectML lacks, gives a particular `dmlx.Device` instead.
    """

    def __init__(
        self,
        use_gpu: bool = True,
        use_debug_layer: bool = False,
        *,
        device: _device.Device | None = None,
    ) -> None:
        self._device = device or _open(None if use_gpu else "cpu", bool(use_debug_layer))

    def compute(
        self, model: Model, inputs: Sequence[Binding | None], outputs: Sequence[Expression]
    ) -> list[TensorData]:
        """Runs `model` with `inputs[i]` as input i. `outputs` are those given to `build`."""
        if not isinstance(model, Model):
            raise DTypeError(f"compute needs a Model, not {type(model).__name__}")
        if [(node_of(output), output._index) for output in outputs] != model._outputs:
            raise ArgumentError("compute needs the outputs that were given to build, in order")
        buffers = model._run(self._device, inputs)
        return [result_from(y, output._desc) for y, output in zip(buffers, outputs, strict=True)]

    def __repr__(self) -> str:
        return f"dml.Device on {'CPU' if self._device.info.backend == 'cpu' else 'GPU'}"


class _Input(NamedTuple):
    position: int
    desc: TensorDesc

    @property
    def owned(self) -> bool:
        return self.desc.flags is TensorFlags.OWNED_BY_DML

    @property
    def length(self) -> int:
        return self.desc._bytes // self.desc._dtype.itemsize

    def data(self, bindings: Sequence[Binding | None]) -> NDArray[Any]:
        binding = bindings[self.position] if self.position < len(bindings) else None
        if not isinstance(binding, Binding):
            raise ArgumentError(f"input {self.position} has no Binding")
        if binding._buffer.size != self.desc._bytes:
            raise ShapeError(
                f"input {self.position} is a {self.desc} in {self.desc._bytes} bytes, but Binding "
                f"{self.position} holds {binding._buffer.size}; bindings go in the inputs' order"
            )
        return np.frombuffer(binding._buffer, self.desc._dtype, self.length)


class GraphBuilder(Recorder):
    """Collects the expressions of a model."""

    def __init__(self, device: Device) -> None:
        if not isinstance(device, Device):
            raise DTypeError(f"GraphBuilder needs a pydirectml Device, not {device!r}")
        super().__init__()
        self._graph = Graph()
        self._inputs: dict[Node, _Input] = {}

    def build(self, flags: ExecutionFlags, outputs: Sequence[Expression]) -> Model:
        """A model that computes `outputs`. It is compiled when `compute` brings its weights."""
        if not outputs or any(node_of(output).builder is not self for output in outputs):
            raise ArgumentError("build needs one or more outputs of this GraphBuilder")
        return Model(self, member(ExecutionFlags, flags), outputs)


def input_tensor(scope: GraphBuilder, input_index: int, tensor_desc: TensorDesc) -> Expression:
    """The input whose data is at `input_index` in the bindings given to `Device.compute`."""
    if not isinstance(scope, GraphBuilder) or not isinstance(tensor_desc, TensorDesc):
        raise DTypeError("input_tensor needs a GraphBuilder, an index and a TensorDesc")
    source = _Input(at_least(0, input_index, "input_index"), tensor_desc)
    name = f"input_{len(scope._inputs)}"
    node = Node(scope, (scope._graph.input(name, (source.length,), tensor_desc._dtype),))
    scope._inputs[node] = source
    return Expression._of(node, 0, tensor_desc)


class _Compiled(NamedTuple):
    device: _device.Device
    weights: list[NDArray[Any]]
    program: Program


def _same_bytes(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return a.base is b.base or np.array_equal(a.view(np.uint8), b.view(np.uint8))


class Model:
    """What `GraphBuilder.build` returns. It is compiled again only when its weights change."""

    def __init__(
        self, builder: GraphBuilder, flags: ExecutionFlags, outputs: Sequence[Expression]
    ) -> None:
        self._outputs = [(output._source(), output._index) for output in outputs]
        needed = {node for node, _ in self._outputs}
        for node in reversed(builder._nodes):
            if node in needed:
                needed.update(operand._source() for operand in node.operands if operand)
        self._nodes = [node for node in builder._nodes if node in needed]
        self._inputs = {node: each for node, each in builder._inputs.items() if node in needed}
        self._flags = flags
        self._compiled: _Compiled | None = None

    def _compile(self, device: _device.Device, weights: list[NDArray[Any]]) -> Program:
        graph, remaining = Graph(), iter(weights)
        traced: dict[Node, Buffers] = {}
        for node, source in self._inputs.items():
            traced[node] = (
                graph.constant(next(remaining))
                if source.owned
                else graph.input(f"input_{len(traced)}", (source.length,), source.desc._dtype),
            )
        for node in self._nodes:
            assert node.function is not None
            traced[node] = call(node.function, node.operands, traced)
        outputs: list[Value] = [traced[node][index] for node, index in self._outputs]
        if self._flags & ExecutionFlags.DISABLE_META_COMMANDS and device.info.backend == "directml":
            options: dict[str, Any] = device._options | {"metacommands": False}
            device = _device.Device(device.info.id, **options)
        half = self._flags & ExecutionFlags.ALLOW_HALF_PRECISION_COMPUTATION
        return graph.compile(outputs, device, precision="float16" if half else "float32")

    def _run(self, device: _device.Device, bindings: Sequence[Binding | None]) -> list[Any]:
        weights = [source.data(bindings) for source in self._inputs.values() if source.owned]
        arrays = [source.data(bindings) for source in self._inputs.values() if not source.owned]
        last = self._compiled
        if not (last and last.device is device and all(map(_same_bytes, last.weights, weights))):
            last = _Compiled(device, weights, self._compile(device, weights))
        # Keeping these weights lets the same Bindings be recognised without a comparison.
        self._compiled = last._replace(weights=weights)
        return last.program.run(arrays)
