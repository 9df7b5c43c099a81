"""Program: a compiled graph, and the ways to call it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array, conform
from ._binding import BindingTable
from ._calling import Runnable, match_arguments
from ._device import Device, Tensor
from ._drawing import Drawable
from ._errors import ArgumentError, CallError, DTypeError, ShapeError
from ._profile import MemoryUse, Profile, StepProfile
from ._progress import compile_progress
from ._recipe import Recipe


class Program(Runnable, Drawable):
    """A graph compiled for one device, by `Graph.compile`. Threads may share it.

    It pickles for transport, not for storage: the receiver compiles it again for its own default
    device, and needs the same version of dmlx.
    """

    def __init__(self, recipe: Recipe, device: Device) -> None:
        self._recipe = recipe
        self._device = device
        with compile_progress() as report:
            self._core = _core.Program(
                recipe.graph,
                recipe.returned + recipe.kept,
                device._core,
                half=recipe.precision == "float16",
                tune=recipe.tune,
                optimize=recipe.optimize,
                on_progress=report,
            )
        self._inputs = dict(self._core.inputs())
        self._written = dict(self._core.outputs())
        self._input_names = list(self._inputs)
        self._output_count = len(recipe.returned)
        self._run_plain = self._core.call

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self._device

    @property
    def inputs(self) -> dict[str, _core.TensorDesc]:
        """The inputs, in order."""
        return dict(self._inputs)

    @property
    def outputs(self) -> dict[str, _core.TensorDesc]:
        """The outputs, in order."""
        return {name: self._written[name] for name in self._recipe.returned}

    @property
    def memory(self) -> MemoryUse:
        """The bytes of its weights, its arena and its staging buffers."""
        return MemoryUse(*self._core.memory())

    def bind(self, tensors: Mapping[str, Any] | None = None, /, **named: Any) -> BindingTable:
        """Checks and records a run over these Tensors, given by name.

        Every input needs a Tensor, or an array to copy into a new one. Outputs and kept
        intermediates that are left out get new Tensors, which the table finds by name.
        """
        given = {**(tensors or {}), **named}
        if shared := sorted(self._inputs.keys() & self._written.keys()):
            raise ArgumentError(f"cannot bind by name: {shared} name both inputs and outputs")
        inputs = {name: value for name, value in given.items() if name not in self._written}
        return self._bind(match_arguments(self._input_names, (), inputs), given)

    def profile(self, /, *inputs: Any, **named: Any) -> Profile:
        """Runs once to warm up, and once more timing each fused step."""
        arrays = self._arrays(match_arguments(self._input_names, inputs, named))
        results = tuple(np.empty(desc.shape, desc.dtype) for desc in self._written.values())
        self._core.run(arrays, results)
        return Profile(
            tuple(
                StepProfile(step.name, tuple(step.sources), step.seconds, step.flops, step.bytes)
                for step in self._core.profile(arrays, results)
            )
        )

    def __str__(self) -> str:
        return f"{self!r}\n{self._core.describe()}"

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {desc.dtype}{desc.shape}" for name, desc in parameters.items())
            for parameters in (self._inputs, self.outputs)
        )
        return f"<dmlx.Program ({inputs}) -> ({outputs}) on {self._device.info.id}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _recompile, (self._recipe,)

    def __deepcopy__(self, memo: object) -> Program:
        return Program(self._recipe, self._device)

    def __copy__(self) -> Program:
        return self

    def _drawn(self) -> tuple[_core.Graph, Sequence[str]]:
        return self._recipe.graph, list(self._written)

    def _arrays(self, values: Sequence[Any]) -> tuple[Array, ...]:
        return tuple(
            conform(value, desc.shape, desc.dtype, name)
            for value, (name, desc) in zip(values, self._inputs.items(), strict=True)
        )

    def _bind(self, inputs: Sequence[Any], outputs: Mapping[str, Any]) -> BindingTable:
        sources, destinations = {}, {}
        for value, (name, desc) in zip(inputs, self._inputs.items(), strict=True):
            if not isinstance(value, Tensor):
                value = self._device.tensor(conform(value, desc.shape, desc.dtype, name))
            sources[name] = value
        for name, desc in self._written.items():
            value = outputs[name] if name in outputs else self._device.empty(desc.shape, desc.dtype)
            if not isinstance(value, Tensor):
                raise DTypeError(f"{name!r} must be a Tensor, not a {type(value).__name__}")
            destinations[name] = value
        return BindingTable(self._core, sources, destinations)

    def _destinations(self, out: Any) -> dict[str, Array | Tensor]:
        if out is None:
            return {}
        names = self._recipe.returned
        if not isinstance(out, Mapping):
            values = out if isinstance(out, list | tuple) else [out]
            if len(values) != len(names):
                raise CallError(f"out has {len(values)} entries, but the outputs are {list(names)}")
            out = dict(zip(names, values, strict=True))
        for name, value in out.items():
            if name not in names:
                raise CallError(f"out has {name!r}, but the outputs are {list(names)}")
            if value is not None:
                _check_destination(f"out for {name!r}", value, self._written[name])
        return {name: value for name, value in out.items() if value is not None}

    def _run(self, inputs: Sequence[Any], out: Any) -> list[Any]:
        destinations = self._destinations(out)
        tensors = {name: value for name, value in destinations.items() if isinstance(value, Tensor)}
        results: Mapping[str, Any]
        if tensors or any(isinstance(value, Tensor) for value in inputs):
            results = table = self._bind(inputs, tensors)
            table.run()
        else:
            results = self._run_on_host(self._arrays(inputs), destinations)
        for name, destination in destinations.items():
            if isinstance(destination, np.ndarray) and destination is not results[name]:
                destination[...] = np.asarray(results[name])
        return [destinations.get(name, results[name]) for name in self._recipe.returned]

    def _run_on_host(self, inputs: tuple[Array, ...], out: Mapping[str, Any]) -> dict[str, Array]:
        results: dict[str, Array] = {}
        for name, desc in self._written.items():
            array = out.get(name)
            if (
                array is None
                or not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative)
                or any(np.may_share_memory(array, other) for other in (*inputs, *results.values()))
            ):
                array = np.empty(desc.shape, desc.dtype)
            results[name] = array
        self._core.run(inputs, tuple(results.values()))
        return results


def _check_destination(subject: str, value: object, desc: _core.TensorDesc) -> None:
    if not isinstance(value, np.ndarray | Tensor):
        raise DTypeError(f"{subject} must be an array or a Tensor, not a {type(value).__name__}")
    if value.shape != desc.shape:
        raise ShapeError(f"{subject} must have the shape {desc.shape}, not {value.shape}")
    if value.dtype != desc.dtype and value.dtype.name != desc.dtype.name:
        raise DTypeError(f"{subject} must be {desc.dtype}, not {value.dtype}")
    if isinstance(value, np.ndarray) and not value.flags.writeable:
        raise ArgumentError(f"{subject} is read-only")


def _recompile(recipe: Recipe) -> Program:
    return Program(recipe, Device())
