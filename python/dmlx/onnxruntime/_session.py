"""InferenceSession, over a model from `dmlx.from_onnx`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from .._errors import Error
from .._loaders.onnx import from_onnx
from .._runtime.arrays import Array
from .._runtime.device import Tensor
from ..onnx._ir import Metadata, ValueInfo
from . import _errors
from ._binding import IOBinding
from ._environment import defaults
from ._options import RunOptions, SessionOptions
from ._providers import ProviderOptions, Providers, choose
from ._values import Data, OrtValue, moved, type_text

ModelMetadata = Metadata


@dataclass(frozen=True)
class NodeArg:
    """An input or output. Each axis of `shape` is a size, a name or None."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """A model on the device that `providers` choose. Threads may share it."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **_for_onnx_runtime_alone: Any,
    ) -> None:
        self._source = path_or_bytes
        self._options = sess_options or SessionOptions()
        self._sizes = dict(self._options._sizes)
        if self._options.enable_profiling:
            raise _errors.NotImplemented("dmlx writes no such profile: use `dmlx profile MODEL`")
        saved_as = os.fspath(self._options.optimized_model_filepath)
        if saved_as.endswith(".ort"):
            raise _errors.NotImplemented(f"dmlx cannot write the format of {saved_as!r}")
        self._load(providers, provider_options)
        if saved_as:  # what dmlx compiles is no ONNX model, so the best that it has is the original
            read = onnx.load_from_string if isinstance(path_or_bytes, bytes) else onnx.load
            onnx.save(read(path_or_bytes), saved_as)  # type: ignore[arg-type]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return self._described(self._model.inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that a run may be given in the place of the file's."""
        return self._described(self._model._source.defaults)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run(None, ...)` gives them."""
        return self._described(self._model.outputs)

    def get_modelmeta(self) -> Metadata:
        """What the model says of itself."""
        return self._model._source.metadata

    def get_session_options(self) -> SessionOptions:
        """Those that it was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """The provider that chose the device, and then the CPU's."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options that each of `get_providers` was given."""
        return {name: dict(options) for name, options in self._providers.items()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Loads the model again, for the device that `providers` choose."""
        self._load(providers, provider_options)

    def disable_fallback(self) -> None:
        """Has no effect: a session never changes its device unasked."""

    def enable_fallback(self) -> None:
        """Has no effect: a session never changes its device unasked."""

    def end_profiling(self) -> str:
        """An empty name, as no profile was written."""
        return ""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The outputs with these names, or all of them."""
        return [np.asarray(x) for x in self._run(output_names, input_feed, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Error as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with OrtValues on the host for results."""
        return [OrtValue(x) for x in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        """A new, empty binding."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs from and to what is bound."""
        iobinding._run(self, run_options)

    def _load(self, providers: Providers | None, options: ProviderOptions | None) -> None:
        choice = choose(providers, options, self._options.intra_op_num_threads)
        try:
            self._model = from_onnx(
                self._source, choice.device, precision=choice.precision, seed=defaults.seed
            )
        except (Error, FileNotFoundError) as error:
            raise _errors.counterpart(error, _errors.InvalidProtobuf) from None
        self._providers = choice.providers
        self._output_positions = {name: i for i, name in enumerate(self._model.outputs)}
        self._overridden = [
            (name, axis, self._sizes[size])
            for name, info in self._model.inputs.items()
            for axis, size in enumerate(info.shape or ())
            if isinstance(size, str) and size in self._sizes
        ]

    def _described(self, ports: Mapping[str, ValueInfo]) -> list[NodeArg]:
        sizes: Mapping[Any, int] = self._sizes
        return [
            NodeArg(name, type_text(dtype), [sizes.get(size, size) for size in shape or ()])
            for name, (dtype, shape) in ports.items()
        ]

    def _positions(self, names: Sequence[str]) -> list[int]:
        try:
            return [self._output_positions[name] for name in names]
        except KeyError as error:
            known = list(self._output_positions)
            raise _errors.InvalidArgument(f"{error} is not among the outputs {known}") from None

    def _run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        out: Mapping[str, Data] | None = None,
    ) -> list[Data]:
        if options is not None and options.terminate:
            raise _errors.Fail("Exiting due to terminate flag being set to true")
        positions = self._positions(names or ())
        inputs = {name: self._argument(value) for name, value in feed.items()}
        for name, axis, size in self._overridden:
            if name in inputs and np.shape(inputs[name])[axis : axis + 1] != (size,):
                raise _errors.InvalidArgument(f"axis {axis} of {name!r} was fixed at {size}")
        try:
            results = self._model.run(inputs, out=out or None)
        except Error as error:
            raise _errors.counterpart(error, _errors.InvalidArgument) from None
        return [results[i] for i in positions] if positions else results

    def _argument(self, value: Any) -> Any:
        if not isinstance(value, OrtValue):
            return value
        return (
            moved(value._data, self._model.device)
            if isinstance(value._data, Tensor)
            else value._data
        )
