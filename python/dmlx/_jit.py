"""`jit`: compiles a Python function for the arrays that it is called with."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from ._arrays import as_array
from ._device import Device, Tensor
from ._errors import ArgumentError
from ._expression import Expression
from ._graph import Graph, Outputs
from ._model import Model, Port, Request, Translation
from ._ops.building import tensor
from ._program import Program
from ._recipe import Precision, check_precision
from ._sizes import Size


@dataclass(frozen=True)
class _Slot:
    """Stands for the array at this position among a structure's arrays."""

    position: int
    is_size: bool = False


def _is_array(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and all(
            isinstance(item, int | float) or (isinstance(item, list) and _is_array(item))
            for item in value
        )
    return not isinstance(value, type | Size) and (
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


def _signature(value: Any, arrays: list[Any], dynamic: bool) -> Hashable:
    """What decides the trace. The arrays go to `arrays`, in the order of `_map_leaves`."""
    if type(value) is np.ndarray or _is_array(value):
        if not isinstance(value, np.ndarray | Tensor | Expression):
            value = as_array(value, f"array {len(arrays)}")
        arrays.append(value)
        return len(value.shape) if dynamic else value.shape, value.dtype
    if isinstance(value, tuple | list):
        return type(value), *[_signature(item, arrays, dynamic) for item in value]
    if isinstance(value, dict):
        return dict, *[(key, _signature(item, arrays, dynamic)) for key, item in value.items()]
    if isinstance(value, Size):
        arrays.append(tensor(value))  # so that the call joins the trace which the size is from
        return Size
    if not isinstance(value, Hashable):
        raise ArgumentError(f"a {type(value).__name__} is neither an array nor a hashable value")
    # As text, -0.0 differs from 0.0 and NaN equals NaN.
    return type(value), repr(value) if isinstance(value, float) else value


class JitFunction(Model):
    """What `jit` makes of a function."""

    def __init__(
        self,
        function: Callable[..., Any],
        device: Device | str | None,
        precision: Precision,
        tune: bool,
        dynamic: bool = False,
    ) -> None:
        functools.update_wrapper(self, function)
        super().__init__(precision, tune)
        self._function = function
        self._device = device
        self._dynamic = dynamic

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        request = self._request(args, kwargs, self._dynamic)
        if request is None:
            return self._function(*args, **kwargs)

        def run(translation: Translation) -> Any:
            results = translation.program.run(request.inputs)
            return _map_leaves(translation.structure, lambda leaf: _filled(leaf, results))

        return self._serve(request, run)

    def specialize(self, /, *args: Any, **kwargs: Any) -> Program:
        """A Program for the shapes of these arguments. Its inputs are their arrays."""
        request = self._request(args, kwargs, dynamic=False)
        if request is None:
            raise ArgumentError("specialize takes arrays or Tensors, not Expressions")
        return self._serve(request, lambda found: found.program._as_for(request.inputs))

    def __get__(self, instance: object, owner: object = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<dmlx.jit of {getattr(self._function, '__qualname__', self._function)}>"

    def _request(self, args: Any, kwargs: Any, dynamic: bool) -> Request | None:
        """None for a call from inside another trace."""
        arrays: list[Any] = []
        signature = _signature((args, kwargs), arrays, dynamic)
        device = self._device
        for array in arrays:
            if isinstance(array, Expression):
                return None
            if not device and isinstance(array, Tensor):
                device = array.device
        return Request((signature, device), arrays, device, (args, kwargs, dynamic))

    def _ports(self, request: Request) -> list[Port]:
        def axes(name: str, shape: tuple[int, ...]) -> tuple[int | str, ...]:
            names = [f"{name}.shape[{axis}]" for axis in range(len(shape))]
            return tuple(names) if request.details[2] else shape

        return [
            Port(f"input{i}", array.dtype, axes(f"input{i}", array.shape))
            for i, array in enumerate(request.inputs)
        ]

    def _build(
        self, request: Request, graph: Graph, inputs: list[Expression]
    ) -> tuple[Outputs, Any]:
        traced = iter(inputs)
        args, kwargs = _map_leaves(
            request.details[:2], lambda x: next(traced) if _is_array(x) else x
        )
        outputs: list[Expression] = []

        def collect(leaf: Any) -> Any:
            if isinstance(leaf, Expression | Size):
                outputs.append(tensor(leaf))
            elif _is_array(leaf):
                outputs.append(graph.constant(leaf))
            else:
                return leaf
            return _Slot(len(outputs) - 1, isinstance(leaf, Size))

        structure = _map_leaves(self._function(*args, **kwargs), collect)
        if not outputs:
            raise ArgumentError(f"a jit function must return an array, but gave {structure!r}")
        return outputs, structure


def _filled(leaf: Any, results: list[Any]) -> Any:
    if not isinstance(leaf, _Slot):
        return leaf
    return int(np.asarray(results[leaf.position])) if leaf.is_size else results[leaf.position]


@overload
def jit(
    function: Callable[..., Any],
    *,
    device: Device | str | None = None,
    precision: Precision = "float32",
    tune: bool = False,
    dynamic: bool = False,
) -> JitFunction: ...


@overload
def jit(
    *,
    device: Device | str | None = None,
    precision: Precision = "float32",
    tune: bool = False,
    dynamic: bool = False,
) -> Callable[[Callable[..., Any]], JitFunction]: ...


def jit(
    function: Callable[..., Any] | None = None,
    *,
    device: Device | str | None = None,
    precision: Precision = "float32",
    tune: bool = False,
    dynamic: bool = False,
) -> Any:
    """Traces and compiles a function once for each set of shapes and types that it is called with.

    Arrays and Tensors, also inside tuples, lists and dicts, are traced. Other arguments, Python
    numbers included, are fixed in the trace, and a new value makes a new one. Without `device`, it
    runs where its Tensors are, or on the default device.

    With `dynamic`, the sizes in the arrays' shapes are variables, and one trace serves them all.

    >>> @dmlx.jit(device="cpu")
    ... def distance(a, b):
    ...     return np.sqrt(np.sum((a - b) ** 2))
    >>> distance(np.float32([3, 0]), np.float32([0, 4]))
    array(5., dtype=float32)
    """
    check_precision(precision)
    if function is None:
        return functools.partial(
            jit, device=device, precision=precision, tune=tune, dynamic=dynamic
        )
    if not callable(function):
        raise ArgumentError(f"jit takes a function, got {function!r}; a device goes in device=")
    return JitFunction(function, device, precision, tune, dynamic)
