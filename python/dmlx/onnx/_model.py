"""Model: an ONNX model that compiles into a Program for each set of input shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._arrays import Array, as_array, convert
from .._calling import Runnable, match_arguments
from .._device import Device, Tensor, as_device
from .._errors import ShapeError, UnsupportedError
from .._jit import Specializations
from .._profile import Profile
from .._program import Program
from .._recipe import Precision, check_precision
from ._ir import Source, ValueInfo
from ._limits import MAX_PINNED_ELEMENTS
from ._order import running_order
from ._reader import ModelLike, read_model
from ._translate import NeedsValues, translate


class Model(Runnable):
    """An ONNX model for one device, made by `dmlx.from_onnx`. Threads may share it.

    It is called and run like a Program, and compiles one for each new set of input shapes. It
    pickles for transport, not for storage: the receiver compiles it for its own default device.
    """

    def __init__(
        self,
        model: ModelLike,
        device: Device | str | None = None,
        *,
        precision: Precision = "float32",
        tune: bool = False,
    ) -> None:
        check_precision(precision)
        self._start(read_model(model), as_device(device), precision, tune)

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self._device

    @property
    def inputs(self) -> dict[str, ValueInfo]:
        """The inputs in order, as the model declares them. Initializers are not among them."""
        return dict(self._source.inputs)

    @property
    def outputs(self) -> dict[str, ValueInfo]:
        """The outputs in order, as the model declares them."""
        return dict(self._source.outputs)

    def specialize(self, /, *inputs: Any, **named: Any) -> Program:
        """The Program that a call with these inputs runs.

        It takes the same inputs, but ignores any whose value decides a shape or a branch.
        """
        return self._program(match_arguments(self._input_names, inputs, named))

    def profile(self, /, *inputs: Any, **named: Any) -> Profile:
        """Runs once to warm up, and once more timing each fused step."""
        return self.specialize(*inputs, **named).profile(*inputs, **named)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {info}" for name, info in ports.items())
            for ports in (self._source.inputs, self._source.outputs)
        )
        return f"<dmlx.onnx.Model ({inputs}) -> ({outputs}) on {self._device.info.id}>"

    def __getstate__(self) -> tuple[Source, Precision, bool]:
        return self._source, self._precision, self._tune

    def __setstate__(self, state: tuple[Source, Precision, bool]) -> None:
        self._start(state[0], Device(), *state[1:])

    def __copy__(self) -> Model:
        return self

    def __deepcopy__(self, memo: object) -> Model:
        return self

    def _start(self, source: Source, device: Device, precision: Precision, tune: bool) -> None:
        self._source = source
        self._device = device
        self._precision = precision
        self._tune = tune
        self._input_names = list(source.inputs)
        self._output_count = len(source.outputs)
        self._programs: Specializations[Program] = Specializations()
        # The positions of the inputs whose values have been found to decide a shape or a branch.
        self._pinned: tuple[int, ...] = ()
        self._run_plain = lambda _: None  # later that of the latest Program

    def _cut_short(self, outputs: Sequence[str], device: Device, precision: Precision) -> Model:
        """The part of this model that computes the values named `outputs`, with its weights."""
        body = self._source.body
        body = replace(body, outputs=tuple(outputs), nodes=running_order(body.nodes, outputs))
        infos = dict.fromkeys(outputs, ValueInfo(None, None))
        part = Model.__new__(Model)
        part._start(replace(self._source, body=body, outputs=infos), device, precision, self._tune)
        return part

    def _run(self, inputs: Sequence[Any], out: Any) -> list[Any]:
        return self._program(inputs).run(inputs, out=out)

    def _program(self, inputs: Sequence[Any]) -> Program:
        shapes = [
            (value if isinstance(value, np.ndarray | Tensor) else as_array(value, name)).shape
            for name, value in zip(self._input_names, inputs, strict=True)
        ]
        while True:
            try:
                return self._specialized(shapes, self._pinned_values(inputs, shapes))
            except NeedsValues as need:
                self._pin(need, shapes)

    def _pinned_values(
        self, inputs: Sequence[Any], shapes: Sequence[tuple[int, ...]]
    ) -> dict[int, Array]:
        values = {}
        for i in self._pinned:
            if math.prod(shapes[i]) <= MAX_PINNED_ELEMENTS:
                name = self._input_names[i]
                dtype: Any = self._source.inputs[name].dtype
                values[i] = convert(as_array(inputs[i], name), dtype, name)
        return values

    def _pin(self, need: NeedsValues, shapes: Sequence[tuple[int, ...]]) -> None:
        positions = [i for i in range(len(shapes)) if need.sources >> i & 1]
        for i in positions:
            if math.prod(shapes[i]) > MAX_PINNED_ELEMENTS:
                raise UnsupportedError(
                    f"the values of input {self._input_names[i]!r} decide a shape or a branch at "
                    f"{need.node}, and dmlx compiles for the values of an input only up to "
                    f"{MAX_PINNED_ELEMENTS:,} elements"
                ) from None
        self._pinned = tuple(sorted({*self._pinned, *positions}))

    def _specialized(self, shapes: list[tuple[int, ...]], pinned: dict[int, Array]) -> Program:
        key = (*shapes, *[(i, value.tobytes()) for i, value in pinned.items()])
        program = self._programs.get(key, lambda: self._compile(shapes, pinned))
        if not pinned:
            self._run_plain = program._run_plain
        return program

    def _compile(self, shapes: list[tuple[int, ...]], pinned: dict[int, Array]) -> Program:
        for (name, info), shape in zip(self._source.inputs.items(), shapes, strict=True):
            if not _admits(info, shape):
                raise ShapeError(f"{name!r} must have the shape {info.shape}, not {shape}")
        graph, outputs = translate(self._source, shapes, pinned)
        return graph.compile(outputs, self._device, precision=self._precision, tune=self._tune)


def _admits(info: ValueInfo, shape: tuple[int, ...]) -> bool:
    """Axes that share a symbolic name may differ, since exporters reuse names carelessly."""
    if info.shape is None:
        return True
    return len(info.shape) == len(shape) and all(
        size == declared or not isinstance(declared, int)
        for size, declared in zip(shape, info.shape, strict=True)
    )
