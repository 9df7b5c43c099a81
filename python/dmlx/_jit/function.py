"""`jit`: compiles a Python function for the arrays that it is called with."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable
from typing import Any, overload

import numpy as np

from .._errors import ArgumentError
from .._graph import Expression, Graph, Outputs
from .._graph.sizes import Size
from .._graph.structures import is_array
from .._model import Model, Port, Request, Translation
from .._ops.building import is_complex, tensor
from .._runtime.device import Device, Tensor
from .._runtime.program import Program
from .._runtime.recipe import Options, Precision, WeightFormat
from . import boundary
from .surroundings import Surroundings


def _signature(value: Any, arrays: list[Any], dynamic: bool) -> Hashable:
    """What decides the trace. The arrays go to `arrays`, in the order of `map_leaves`."""
    if (type(value) is np.ndarray or type(value) is Tensor) and value.dtype.kind != "c":
        arrays.append(value)
        return value.ndim if dynamic else value.shape, value.dtype
    if is_array(value):
        array = boundary.as_argument(value, len(arrays))
        arrays.append(array)
        # A scalar cannot be updated, and a complex array is passed as a real one.
        marks = ["scalar"] * isinstance(value, np.generic) + ["complex"] * is_complex(value)
        return len(array.shape) if dynamic else array.shape, array.dtype, *marks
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
        options: Options,
        dynamic: bool = False,
    ) -> None:
        functools.update_wrapper(self, function)
        super().__init__(options)
        self._function = function
        self._device = device
        self._dynamic = dynamic
        self._surroundings = Surroundings()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        request = self._request(args, kwargs, self._dynamic)
        if request is None:
            return boundary.inlined(self._function, args, kwargs)

        def run(translation: Translation) -> Any:
            results = translation.program.run(request.inputs)
            return boundary.filled(translation.structure[0], results)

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
        args, kwargs, _ = request.details
        with self._surroundings.frozen(self._function, args, kwargs) as records:
            outputs, structure = boundary.trace(self._function, args, kwargs, graph, inputs)
        return outputs, (structure, records)


@overload
def jit(
    function: Callable[..., Any],
    *,
    device: Device | str | None = None,
    precision: Precision = "float32",
    tune: bool = False,
    weights: WeightFormat = None,
    dynamic: bool = False,
) -> JitFunction: ...


@overload
def jit(
    *,
    device: Device | str | None = None,
    precision: Precision = "float32",
    tune: bool = False,
    weights: WeightFormat = None,
    dynamic: bool = False,
) -> Callable[[Callable[..., Any]], JitFunction]: ...


def jit(
    function: Callable[..., Any] | None = None,
    *,
    device: Device | str | None = None,
    precision: Precision = "float32",
    tune: bool = False,
    weights: WeightFormat = None,
    dynamic: bool = False,
) -> Any:
    """Traces and compiles a function once for each set of shapes and types that it is called with.

    Arrays and Tensors, also inside tuples, lists and dicts, are traced. Other arguments, Python
    numbers included, are fixed in the trace, and a new value makes a new one. Without `device`, it
    runs where its Tensors are, or on the default device.

    The function may update arrays as in NumPy. Its arguments are copies, so return what it updates.

    With `dynamic`, the sizes in the arrays' shapes are variables, and one trace serves them all.

    >>> @dmlx.jit(device="cpu")
    ... def distance(a, b):
    ...     return np.sqrt(np.sum((a - b) ** 2))
    >>> distance(np.float32([3, 0]), np.float32([0, 4]))
    array(5., dtype=float32)
    """
    options = Options(precision, tune, weights)
    if function is None:
        return functools.partial(jit, device=device, **vars(options), dynamic=dynamic)
    if not callable(function):
        raise ArgumentError(f"jit takes a function, got {function!r}; a device goes in device=")
    return JitFunction(function, device, options, dynamic)
