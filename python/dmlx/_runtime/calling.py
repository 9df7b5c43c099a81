"""How Programs and ONNX models are called: by position, by name, or with a dict or a list."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._errors import CallError

T = TypeVar("T")


class ValueInfo(NamedTuple):
    """The declared type of an input or output.

    Each axis is a size, the name or formula of one that varies, or None. `shape` is None if the
    model does not declare a rank, and `dtype` if it does not declare a type.
    """

    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        dtype = "?" if self.dtype is None else self.dtype
        return f"{dtype}{'' if self.shape is None else self.shape}"


def match_arguments(
    names: Sequence[str], by_position: Sequence[T], by_name: Mapping[str, T]
) -> tuple[T, ...]:
    """One argument for each name, in that order."""
    if len(by_position) + len(by_name) == len(names):
        try:
            return (*by_position, *map(by_name.__getitem__, names[len(by_position) :]))
        except KeyError:
            pass
    raise CallError(f"{_mismatch(names, len(by_position), by_name)}: the inputs are {list(names)}")


def _mismatch(names: Sequence[str], positional: int, by_name: Mapping[str, Any]) -> str:
    if positional > len(names):
        return f"got {positional} arguments"
    remaining = names[positional:]
    for name in by_name:
        if name not in remaining:
            return f"{name!r} {'was given twice' if name in names else 'is not an input'}"
    return f"no value for {[name for name in remaining if name not in by_name]}"


class Runnable(ABC):
    _input_names: Sequence[str]
    _output_count: int
    # The core's way in, which skips every conversion. It gives None unless the inputs are plain
    # arrays that fit, and otherwise the outputs and then any kept intermediates.
    _run_plain: Callable[[tuple[Any, ...]], Sequence[Any] | None]

    @abstractmethod
    def _run(self, inputs: tuple[Any, ...], out: Any) -> list[Any]:
        """The outputs for one argument of any kind per input."""

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """Runs on inputs given by position or by name. Gives one result, or a tuple of several.

        Results are new arrays, or Tensors if any argument is one. `out` takes arrays or Tensors to
        write instead: one, a sequence, or a dict by name.
        """
        results = None if named or out is not None else self._run_plain(inputs)
        if results is None:
            if out is not None and "out" in self._input_names[len(inputs) :]:
                named["out"], out = out, None
            results = self._results(match_arguments(self._input_names, inputs, named), out)
        return results[0] if self._output_count == 1 else tuple(results[: self._output_count])

    def run(self, inputs: Mapping[str, Any] | Sequence[Any] = (), *, out: Any = None) -> list[Any]:
        """Runs on a dict or a list of inputs. Always gives a list, in the order of the outputs."""
        if type(inputs) is dict or isinstance(inputs, Mapping):  # the first test is much quicker
            return self._results(match_arguments(self._input_names, (), inputs), out)
        if isinstance(inputs, list | tuple):
            return self._results(match_arguments(self._input_names, inputs, {}), out)
        raise CallError(f"run takes a dict or a list of inputs, not a {type(inputs).__name__}")

    def _results(self, inputs: tuple[Any, ...], out: Any) -> list[Any]:
        if out is None and (results := self._run_plain(inputs)) is not None:
            return list(results[: self._output_count])
        return self._run(inputs, out)
