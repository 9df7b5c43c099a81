"""Model: an ONNX model that is translated once, for all the sizes of its dynamic axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _model
from .._errors import GuardError, ShapeError
from .._graph import Expression, Graph, Outputs
from .._model import Port, Request, Translation
from .._runtime.arrays import admits, as_array
from .._runtime.calling import Runnable, match_arguments
from .._runtime.device import Device, Tensor, as_device
from .._runtime.profile import Profile
from .._runtime.program import Program
from .._runtime.recipe import Options, Precision, WeightFormat
from ._draws import STATE, Draws
from ._ir import Source, ValueInfo
from ._order import running_order
from ._reader import ModelLike, read_model
from ._translate import translate


class Model(_model.Model, Runnable):
    """An ONNX model for one device, made by `dmlx.from_onnx`. Threads may share it.

    It is called and run like a Program, on any sizes of the axes that the file leaves open. It
    pickles for transport, not for storage: the receiver compiles it for its own default device.
    """

    def __init__(
        self,
        model: ModelLike,
        device: Device | str | None = None,
        *,
        precision: Precision = "float32",
        tune: bool = False,
        weights: WeightFormat = None,
        seed: int | None = None,
    ) -> None:
        options = Options(precision, tune, weights)
        self._start(read_model(model), as_device(device), options, Draws(seed))

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self._device

    @property
    def inputs(self) -> dict[str, ValueInfo]:
        """The inputs in order, as the model declares them. Initializers are not among them.

        A call may still give, by name, an initializer that the file also lists as an input.
        """
        return dict(self._source.inputs)

    @property
    def outputs(self) -> dict[str, ValueInfo]:
        """The outputs in order, as the model declares them."""
        return dict(self._source.outputs)

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        return Runnable.__call__(self._taking(named) if named else self, *inputs, out=out, **named)

    def run(self, inputs: Mapping[str, Any] | Sequence[Any] = (), *, out: Any = None) -> list[Any]:
        """Runs on a dict or a list of inputs. Always gives a list, in the order of the outputs."""
        return Runnable.run(self._taking(inputs), inputs, out=out)

    def specialize(self, /, *inputs: Any, **named: Any) -> Program:
        """A Program for the shapes of these inputs alone. It takes the same inputs.

        If the model has random operators, it also takes three uint32 that decide their numbers.
        """
        model = self._taking(named)
        request = model._request(match_arguments(model._input_names, inputs, named), fixed=True)
        return model._serve(request, lambda found: found.program._as_for(request.inputs))

    def profile(self, /, *inputs: Any, **named: Any) -> Profile:
        """Runs once to warm up, and once more timing each fused step."""
        model = self._taking(named)
        request = model._request(match_arguments(model._input_names, inputs, named))
        return model._serve(request, lambda found: found.program._profile(request.inputs))

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {info}" for name, info in ports.items())
            for ports in (self._source.inputs, self._source.outputs)
        )
        return f"<dmlx.onnx.Model ({inputs}) -> ({outputs}) on {self._device.info.id}>"

    def __getstate__(self) -> tuple[Source, Options, Draws]:
        return self._source, self._options, self._draws

    def __setstate__(self, state: tuple[Source, Options, Draws]) -> None:
        self._start(state[0], Device(), *state[1:])

    def __copy__(self) -> Model:
        return self

    def __deepcopy__(self, memo: object) -> Model:
        return self

    def _start(self, source: Source, device: Device, options: Options, draws: Draws) -> None:
        super().__init__(options)
        self._source = source
        self._device = device
        self._draws = draws
        self._input_names = list(source.inputs)
        self._output_count = len(source.outputs)
        self._latest: Program | None = None
        self._overridden: dict[tuple[str, ...], Model] = {}

    def _taking(self, given: Any) -> Model:
        """This model, with inputs in the place of the default values that are `given` by name."""
        defaults, body = self._source.defaults, self._source.body
        if not defaults or not isinstance(given, Mapping):
            return self
        if not (names := tuple(name for name in defaults if name in given)):
            return self
        if names not in self._overridden:
            weights = {name: value for name, value in body.weights.items() if name not in names}
            body = replace(body, inputs=(*body.inputs, *names), weights=weights)
            inputs = self._source.inputs | {name: defaults[name] for name in names}
            self._overridden[names] = self._like(
                self._device, self._options, inputs=inputs, body=body
            )
        return self._overridden[names]

    def _like(self, device: Device, options: Options, **changes: Any) -> Model:
        other = Model.__new__(Model)
        source = replace(self._source, defaults={}, **changes)
        other._start(source, device, options, self._draws)
        return other

    def _cut_short(self, outputs: Sequence[str], device: Device, precision: Precision) -> Model:
        """The part of this model that computes the values named `outputs`, with its weights."""
        body = self._source.body
        body = replace(body, outputs=tuple(outputs), nodes=running_order(body.nodes, outputs))
        infos = dict.fromkeys(outputs, ValueInfo(None, None))
        options = replace(self._options, precision=precision)
        return self._like(device, options, body=body, outputs=infos)

    def _run_plain(self, inputs: tuple[Any, ...]) -> Sequence[Any] | None:
        try:
            return None if (program := self._latest) is None else program._run_plain(inputs)
        except (GuardError, ShapeError):
            return None  # the longer way finds or makes what fits

    def _run(self, inputs: Sequence[Any], out: Any) -> list[Any]:
        request = self._request(inputs, advance=True)

        def run(translation: Translation) -> list[Any]:
            results = translation.program.run(request.inputs, out=out)
            self._latest = None if self._source.is_random else translation.program
            return results

        return self._serve(request, run)

    def _request(
        self, inputs: Sequence[Any], fixed: bool = False, advance: bool = False
    ) -> Request:
        """Exporters reuse names carelessly, so an axis that differs from its namesake is let be."""
        arrays, ports, conflicts = [], [], []
        seen: dict[str, tuple[int, str]] = {}
        for value, (name, info) in zip(inputs, self._source.inputs.items(), strict=True):
            arrays.append(
                value if isinstance(value, np.ndarray | Tensor) else as_array(value, name)
            )
            shape = arrays[-1].shape
            if info.shape is not None and not admits(info.shape, shape):
                raise ShapeError(f"{name!r} must have the shape {info.shape}, not {shape}")
            axes = list(info.shape or [None] * len(shape))
            for axis, (declared, size) in enumerate(zip(axes, shape, strict=True)):
                if isinstance(declared, str) and declared.isprintable() and declared:
                    first, owner = seen.setdefault(declared, (size, name))
                    if first == size:
                        continue
                    conflicts.append(
                        f"{declared!r} is {first} in {owner!r}, but {size} in {name!r}"
                    )
                axes[axis] = size if isinstance(declared, int) else f"{name!r}.shape[{axis}]"
            ports.append(shape if fixed else tuple(axes))
        if self._source.is_random:
            arrays.append(self._draws.state(advance))
        return Request(tuple(ports), arrays, self._device, conflicts)

    def _ports(self, request: Request) -> list[Port]:
        axes: Any = request.key
        pairs = zip(self._source.inputs.items(), axes, strict=True)
        ports = [Port(name, np.dtype(info.dtype), sizes) for (name, info), sizes in pairs]
        return [*ports, STATE] if self._source.is_random else ports

    def _build(
        self, request: Request, graph: Graph, inputs: list[Expression]
    ) -> tuple[Outputs, Any]:
        try:
            return translate(self._source, graph, inputs), None
        except ShapeError as error:
            if not request.details:
                raise
            raise ShapeError(f"the size {request.details[0]}; {error}") from None
