"""Program: a compiled graph, and the ways to call it."""

from __future__ import annotations

import atexit
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from .. import _core
from .._errors import ArgumentError, CallError, DTypeError, ShapeError
from .arrays import Array, conform, require_plain_values
from .binding import BindingTable
from .calling import Runnable, ValueInfo, match_arguments
from .device import Device, Tensor
from .drawing import Drawable
from .profile import MemoryUse, Profile, Statistics, StepProfile
from .progress import compile_progress
from .recipe import Recipe

atexit.register(_core.stop_background_work)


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
                half=recipe.options.precision == "float16",
                tune=recipe.options.tune,
                weight_bits=recipe.options.weight_bits,
                optimize=recipe.optimize,
                on_progress=report,
            )
        self._inputs = _described(self._core.inputs())
        self._written = _described(self._core.outputs())
        self._twins: MutableMapping[object, Program] = WeakValueDictionary()
        self._input_names = list(self._inputs)
        self._output_count = len(recipe.returned)
        # The first call may have to compile, and only the longer way shows that progress.
        is_fixed = all(isinstance(x, _core.TensorDesc) for x in self._inputs.values())
        self._run_plain = self._core.call if is_fixed else lambda _: None

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self._device

    @property
    def inputs(self) -> dict[str, Any]:
        """The inputs in order: a TensorDesc each, or a dtype and a shape that names what varies."""
        return dict(self._inputs)

    @property
    def outputs(self) -> dict[str, Any]:
        """The outputs, as `inputs` has the inputs."""
        return {name: self._written[name] for name in self._recipe.returned}

    @property
    def memory(self) -> MemoryUse:
        """The bytes of its weights, its arena and its staging buffers, at the latest sizes."""
        return MemoryUse(*self._core.memory())

    @property
    def statistics(self) -> Statistics:
        """How often it was compiled and resized, and why."""
        compiles, resizes, seconds, reasons = self._core.statistics()
        return Statistics(0, compiles, resizes, seconds, tuple(reasons))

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
        return self._profile(match_arguments(self._input_names, inputs, named))

    def _profile(self, inputs: Sequence[Any]) -> Profile:
        if self._core.is_staged:
            self._begin(self._arrays(inputs))  # which compiles, so that no stage's time holds that
        call = self._begin(self._arrays(inputs), profiles=True)
        call.finish_on_arrays(tuple(_core.new_array(*port) for port in self._ports(call).values()))
        return Profile(
            tuple(
                StepProfile(step.name, tuple(step.sources), step.seconds, step.flops, step.bytes)
                for step in call.profile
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

    def _tensors(self, values: Sequence[Any]) -> dict[str, Tensor]:
        return {
            name: value
            if isinstance(value, Tensor)
            else self._device.tensor(conform(value, desc.shape, desc.dtype, name))
            for value, (name, desc) in zip(values, self._inputs.items(), strict=True)
        }

    def _begin(self, arrays: tuple[Array, ...], profiles: bool = False) -> _core.Call:
        with compile_progress() as report:
            call = _core.Call(self._core, arrays, profiles, report)
        self._run_plain = self._core.call
        return call

    def _ports(self, call: _core.Call) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
        pairs = zip(self._written.items(), call.shapes, strict=True)
        return {name: (tuple(shape), desc.dtype) for (name, desc), shape in pairs}

    def _as_for(self, inputs: Sequence[Any]) -> Program:
        """This program, whose outputs are described as these inputs make them."""
        if not self._core.is_staged:
            return self
        ports = self._ports(self._begin(self._arrays(inputs)))
        written = {name: _core.TensorDesc(dtype, shape) for name, (shape, dtype) in ports.items()}
        if written == self._written:
            return self
        twin = object.__new__(Program)
        vars(twin).update(vars(self), _written=written)
        return self._twins.setdefault(tuple(written.values()), twin)

    def _bind(self, inputs: Sequence[Any], outputs: Mapping[str, Any]) -> BindingTable:
        sources, destinations = self._tensors(inputs), {}
        shapes = self._core.output_shapes([tensor._core for tensor in sources.values()])
        for (name, desc), shape in zip(self._written.items(), shapes, strict=True):
            if name in outputs:
                destinations[name] = value = outputs[name]
                if not isinstance(value, Tensor):
                    raise DTypeError(f"{name!r} must be a Tensor, not a {type(value).__name__}")
            elif isinstance(desc, _core.TensorDesc):
                destinations[name] = self._device.empty(desc.shape, desc.dtype)
            else:
                destinations[name] = self._device.empty([max(n, 0) for n in shape], desc.dtype)
        return BindingTable(self._core, sources, destinations, destinations.keys() - outputs.keys())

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
                _check_destination(f"out for {name!r}", value, self._written[name].dtype)
        return {name: value for name, value in out.items() if value is not None}

    def _run(self, inputs: Sequence[Any], out: Any) -> list[Any]:
        destinations = self._destinations(out)
        results: Mapping[str, Any]
        if any(isinstance(value, Tensor) for value in (*inputs, *destinations.values())):
            results = self._run_on_device(self._tensors(inputs), destinations)
        else:
            results = self._run_on_host(self._arrays(inputs), destinations)
        for name, destination in destinations.items():
            if isinstance(destination, np.ndarray) and destination is not results[name]:
                destination[...] = np.asarray(results[name])
        return [destinations.get(name, results[name]) for name in self._recipe.returned]

    def _run_on_device(
        self, inputs: Mapping[str, Tensor], out: Mapping[str, Any]
    ) -> dict[str, Tensor]:
        call = _core.Call(self._core, [tensor._core for tensor in inputs.values()])
        results = {}
        for name, (shape, dtype) in self._ports(call).items():
            given = _fitting(out, name, shape)
            if not isinstance(given, Tensor):  # a training step has hundreds, so skip the checks
                given = object.__new__(Tensor)._allocate(self._device, shape, dtype)
            results[name] = given
        call.finish([tensor._core for tensor in results.values()])
        return results

    def _run_on_host(self, inputs: tuple[Array, ...], out: Mapping[str, Any]) -> dict[str, Array]:
        call = self._begin(inputs)
        results: dict[str, Array] = {}
        for name, (shape, dtype) in self._ports(call).items():
            array = _fitting(out, name, shape)
            if (
                array is None
                or not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative)
                or any(np.may_share_memory(array, other) for other in (*inputs, *results.values()))
            ):
                array = _core.new_array(shape, dtype)
            results[name] = array
        call.finish_on_arrays(tuple(results.values()))
        return results


def _described(parameters: Sequence[tuple[str, np.dtype[Any], Sequence[Any]]]) -> dict[str, Any]:
    return {
        name: _core.TensorDesc(dtype, shape)
        if all(isinstance(size, int) for size in shape)
        else ValueInfo(dtype, tuple(size if isinstance(size, int) else str(size) for size in shape))
        for name, dtype, shape in parameters
    }


def _fitting(out: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Any:
    value = out.get(name)
    if value is not None and value.shape != shape:
        raise ShapeError(f"out for {name!r} must have the shape {shape}, not {value.shape}")
    return value


def _check_destination(subject: str, value: object, dtype: np.dtype[Any]) -> None:
    if not isinstance(value, np.ndarray | Tensor):
        raise DTypeError(f"{subject} must be an array or a Tensor, not a {type(value).__name__}")
    require_plain_values(value)
    if value.dtype != dtype and value.dtype.name != dtype.name:
        raise DTypeError(f"{subject} must be {dtype}, not {value.dtype}")
    if isinstance(value, np.ndarray) and not value.flags.writeable:
        raise ArgumentError(f"{subject} is read-only")


def _recompile(recipe: Recipe) -> Program:
    return Program(recipe, Device())
