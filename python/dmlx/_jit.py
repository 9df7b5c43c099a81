"""`jit`: compiles a Python function for each new set of shapes."""

from __future__ import annotations

import functools
import threading
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

import numpy as np

from ._arrays import as_array
from ._device import Device, Tensor, as_device
from ._errors import ArgumentError
from ._expression import Expression
from ._graph import Graph
from ._program import Program
from ._recipe import Precision, check_precision

T = TypeVar("T")

MAX_SPECIALIZATIONS = 64


class Specializations(Generic[T]):
    """A thread-safe cache that drops the entry used longest ago."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, T] = {}
        self._lock = threading.Lock()
        self._building = threading.RLock()

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        """The entry for `key`. One thread builds a missing entry, and hits do not wait for it."""
        if (entry := self._find(key)) is not None:
            return entry
        with self._building:
            if (entry := self._find(key)) is None:
                entry = build()
                with self._lock:
                    self._entries[key] = entry
                    if len(self._entries) > MAX_SPECIALIZATIONS:
                        del self._entries[next(iter(self._entries))]
            return entry

    def _find(self, key: Hashable) -> T | None:
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is not None:
                self._entries[key] = entry
            return entry


@dataclass(frozen=True)
class _Slot:
    """Stands for the array at this position among a structure's arrays."""

    position: int


def _is_array(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and all(
            isinstance(item, int | float) or (isinstance(item, list) and _is_array(item))
            for item in value
        )
    return not isinstance(value, type) and (
        hasattr(value, "__array__")
        or hasattr(value, "__dlpack__")
        or isinstance(value, Expression | memoryview)
    )


def _map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """Rebuilds nested tuples, lists and dicts around new leaves."""
    if isinstance(value, dict):
        return {key: _map_leaves(item, function) for key, item in value.items()}
    if isinstance(value, tuple | list) and not _is_array(value):
        items = [_map_leaves(item, function) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value)


def _signature(value: Any, arrays: list[Any]) -> Hashable:
    """What decides the trace. The arrays go to `arrays`, in the order of `_map_leaves`."""
    if type(value) is np.ndarray or _is_array(value):
        if not isinstance(value, np.ndarray | Tensor | Expression):
            value = as_array(value, f"array {len(arrays)}")
        arrays.append(value)
        return value.shape, value.dtype
    if isinstance(value, tuple | list):
        return type(value), *[_signature(item, arrays) for item in value]
    if isinstance(value, dict):
        return dict, *[(key, _signature(item, arrays)) for key, item in value.items()]
    if not isinstance(value, Hashable):
        raise ArgumentError(f"a {type(value).__name__} is neither an array nor a hashable value")
    # As text, -0.0 differs from 0.0 and NaN equals NaN.
    return type(value), repr(value) if isinstance(value, float) else value


class JitFunction:
    """What `jit` makes of a function."""

    def __init__(
        self,
        function: Callable[..., Any],
        device: Device | str | None,
        precision: Precision,
        tune: bool,
    ) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._device = device
        self._precision = precision
        self._tune = tune
        self._traces: Specializations[tuple[Program, Any]] = Specializations()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays: list[Any] = []
        key = _signature((args, kwargs), arrays)
        if any(isinstance(array, Expression) for array in arrays):
            return self._function(*args, **kwargs)
        program, structure = self._specialize(key, arrays, args, kwargs)
        results = program.run(arrays)
        return _map_leaves(
            structure, lambda leaf: results[leaf.position] if isinstance(leaf, _Slot) else leaf
        )

    def specialize(self, /, *args: Any, **kwargs: Any) -> Program:
        """The Program that a call with these arguments runs. Its inputs are their arrays."""
        arrays: list[Any] = []
        return self._specialize(_signature((args, kwargs), arrays), arrays, args, kwargs)[0]

    def __get__(self, instance: object, owner: object = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def _specialize(
        self, key: Hashable, arrays: list[Any], args: Any, kwargs: Any
    ) -> tuple[Program, Any]:
        device = self._device or next((a.device for a in arrays if isinstance(a, Tensor)), None)
        return self._traces.get((key, device), lambda: self._trace(arrays, args, kwargs, device))

    def _trace(
        self, arrays: list[Any], args: Any, kwargs: Any, device: Device | str | None
    ) -> tuple[Program, Any]:
        graph = Graph()
        inputs = iter([graph.input(f"input{i}", a.shape, a.dtype) for i, a in enumerate(arrays)])
        args, kwargs = _map_leaves((args, kwargs), lambda x: next(inputs) if _is_array(x) else x)
        outputs: list[Expression] = []

        def collect(leaf: Any) -> Any:
            if not _is_array(leaf):
                return leaf
            outputs.append(leaf if isinstance(leaf, Expression) else graph.constant(leaf))
            return _Slot(len(outputs) - 1)

        structure = _map_leaves(self._function(*args, **kwargs), collect)
        if not outputs:
            raise ArgumentError(f"a jit function must return an array, but gave {structure!r}")
        program = graph.compile(
            outputs, as_device(device), precision=self._precision, tune=self._tune
        )
        return program, structure


@overload
def jit(
    function: Callable[..., Any],
    *,
    device: Device | str | None = None,
    precision: Precision = "float32",
    tune: bool = False,
) -> JitFunction: ...


@overload
def jit(
    *, device: Device | str | None = None, precision: Precision = "float32", tune: bool = False
) -> Callable[[Callable[..., Any]], JitFunction]: ...


def jit(
    function: Callable[..., Any] | None = None,
    *,
    device: Device | str | None = None,
    precision: Precision = "float32",
    tune: bool = False,
) -> Any:
    """Traces and compiles a function once for each set of shapes and types that it is called with.

    Arrays and Tensors, also inside tuples, lists and dicts, are traced. Other arguments, Python
    numbers included, are fixed in the trace, and a new value makes a new one. Without `device`, it
    runs where its Tensors are, or on the default device.

    >>> @dmlx.jit(device="cpu")
    ... def distance(a, b):
    ...     return np.sqrt(np.sum((a - b) ** 2))
    >>> distance(np.float32([3, 0]), np.float32([0, 4]))
    array(5., dtype=float32)
    """
    check_precision(precision)
    if function is None:
        return functools.partial(jit, device=device, precision=precision, tune=tune)
    if not callable(function):
        raise ArgumentError(f"jit takes a function, got {function!r}; a device goes in device=")
    return JitFunction(function, device, precision, tune)
