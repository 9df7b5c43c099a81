"""IOBinding: where a session's inputs and outputs live."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._runtime.arrays import Array
from .._runtime.device import Device
from . import _errors
from ._options import RunOptions
from ._values import Data, OrtValue, at_pointer, moved, place


class _Place(NamedTuple):
    """An output that each run allocates anew."""

    name: str
    device: Device | None


class _Session(Protocol):
    """What a binding needs of its InferenceSession."""

    def _positions(self, names: Sequence[str]) -> list[int]: ...

    def _run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        out: Mapping[str, Data] | None = None,
    ) -> list[Data]: ...


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`, by name. Outputs keep the order of binding."""

    def __init__(self, session: _Session) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | _Place] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Binds an array, which each run reads."""
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds an address on the host, or an OrtValue's `data_ptr()`."""
        data = at_pointer(device_type, element_type, shape, buffer_ptr)
        self.bind_ortvalue_input(name, OrtValue(data, device_type))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Binds an OrtValue, which each run reads."""
        self._inputs[name] = _checked(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a new OrtValue on that device."""
        if buffer_ptr is None:
            self._bind_output(name, _Place(device_type, place(device_type, device_id)))
        elif element_type is None or shape is None:
            raise _errors.InvalidArgument("a buffer_ptr needs its element_type and shape")
        else:
            data = at_pointer(device_type, element_type, shape, buffer_ptr)
            self._bind_output(name, OrtValue(data, device_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Binds an OrtValue, which each run writes. It may also be bound as an input."""
        self._bind_output(name, _checked(ortvalue))

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the latest run."""
        if missing := [name for name in self._outputs if name not in self._results]:
            raise _errors.Fail(f"no run has yet computed {missing}")
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Array]:
        """Copies of the outputs of the latest run."""
        return [np.array(value) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Returns at once: every copy has finished when it returns."""

    def synchronize_outputs(self) -> None:
        """Returns at once: every run has finished when it returns."""

    def _bind_output(self, name: str, target: OrtValue | _Place) -> None:
        self._session._positions([name])
        self._outputs[name] = target
        if isinstance(target, OrtValue):
            self._results[name] = target

    def _run(self, session: _Session, options: RunOptions | None) -> None:
        if not self._outputs:
            raise _errors.InvalidArgument("no output is bound")
        out = {k: v._data for k, v in self._outputs.items() if isinstance(v, OrtValue)}
        try:
            results = session._run(list(self._outputs), self._inputs, options, out)
        except _errors.InvalidArgument:
            # dmlx updates only a cache in place. Other outputs reach an input's memory by a copy.
            read = {id(value._data) for value in self._inputs.values()}
            shared = {name: OrtValue(out.pop(name)) for name in list(out) if id(out[name]) in read}
            if not shared:
                raise
            results = session._run(list(self._outputs), self._inputs, options, out)
            for name, result in zip(self._outputs, results, strict=True):
                if name in shared:
                    shared[name].update_inplace(np.asarray(result))
        for (name, target), result in zip(self._outputs.items(), results, strict=True):
            if isinstance(target, _Place):
                self._results[name] = OrtValue(moved(result, target.device), target.name)


def _checked(value: object) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise _errors.InvalidArgument(f"expected an OrtValue, not a {type(value).__name__}")
    return value
