"""GraphModel: a functional FX graph of ATen operators, over flat lists of torch tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import GraphModule

from .._graph import Expression, Graph, Outputs
from .._model import Model, Port, Request, Translation
from .._ops.building import permuted
from .._ops.complex_numbers import from_pairs
from .._runtime.device import Device, Tensor, as_device
from .._runtime.recipe import Options
from . import saved
from .baking import Baked, Baker
from .results import Results
from .tensors import in_reals, inverse, memory_order, numpy_type, to_array, to_tensor
from .translate import Translator, is_random, needed, require_support

_KEY = Port("random key", np.dtype(np.uint32), (2,))
_LARGEST_AXIS = 2**31 - 1


class _Key(NamedTuple):
    baked: Baked
    # For each number that is no tensor's size: "+" or "-" if a port carries it, else its value.
    numbers: tuple[Any, ...]
    shapes: tuple[tuple[int, ...], ...] | None  # if they are fixed


class GraphModel(Model):
    """`parameters` are the positions of arguments that seldom change.

    With `as_traced`, arguments have the strides that they were traced with, and so must results.
    The outputs at the positions `saves` stay on the device, for a model that `takes_saved`.
    """

    def __init__(
        self,
        module: GraphModule,
        parameters: Iterable[int],
        device: Device | str | None,
        options: Options,
        as_traced: bool,
        saves: Collection[int] = (),
        takes_saved: bool = False,
    ) -> None:
        super().__init__(options)
        require_support(module)
        self._module = module
        self._device = as_device(device)
        self._as_traced = as_traced
        self._saved, self._takes_saved = saves, takes_saved
        self._is_random = is_random(module)
        self._placeholders = module.graph.find_nodes(op="placeholder")
        live = set(needed(module))
        used = {i: x.meta["val"] for i, x in enumerate(self._placeholders) if x in live}
        tensors = {i: x for i, x in used.items() if isinstance(x, torch.Tensor)}
        self._complex = [i for i, x in tensors.items() if x.is_complex()]
        self._tensors = {i: in_reals(x) for i, x in tensors.items()}
        # A tensor crosses in the order of its memory, so that a transposed one is not copied.
        self._orders = {
            i: order
            for i, x in self._tensors.items()
            if as_traced and (order := memory_order(x)) != sorted(order)
        }
        fixed = [i for i in parameters if i in self._tensors and not self._names(i)]
        self._baker = Baker(
            self._tensors, fixed, lambda old: self._forget(lambda key: key.baked is old)
        )
        named = {name for i in self._tensors for name in self._names(i)}
        numbers = {i: _axis(x) for i, x in used.items() if i not in self._tensors}
        self._sizes = {i: name for i, name in numbers.items() if name in named}
        self._numbers = [i for i in numbers if i not in self._sizes]

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self._device

    def __repr__(self) -> str:
        return f"<dmlx model of {len(self._module.graph.nodes)} nodes on {self._device.info.id}>"

    def _run_flat(self, arguments: Sequence[Any]) -> list[Any]:
        request = self._request(arguments)

        def run(translation: Translation) -> Any:
            inputs, results = request.inputs, translation.structure
            kept = results.saved if results.saved and not saved.is_observed() else ()
            if kept:  # given a Tensor, a program gives Tensors
                inputs = [self._device.tensor(array) for array in inputs]
            outputs = [
                saved.stand_in(x)
                if place in kept and isinstance(x, Tensor)
                else to_tensor(np.asarray(x))
                for place, x in enumerate(translation.program.run(inputs))
            ]
            return results(arguments, outputs)

        return self._serve(request, run)  # type: ignore[no-any-return]

    def _names(self, position: int) -> list[str]:
        return [a for a in map(_axis, self._tensors[position].shape) if isinstance(a, str)]

    def _request(self, arguments: Sequence[Any], fixed: bool = False) -> Request:
        if self._complex:
            arguments = [in_reals(x) if i in self._complex else x for i, x in enumerate(arguments)]
        baked, numbers, arrays = self._baker.baked(arguments), [], list[Any]()
        for i in baked.passed:
            if self._takes_saved and (kept := saved.behind(arguments[i])) is not None:
                arrays.append(kept)
                continue
            # None stands for the empty tensor that puts a graph's side effects in order.
            array = np.empty(0, np.float32) if arguments[i] is None else to_array(arguments[i])
            arrays.append(array.transpose(self._orders[i]) if i in self._orders else array)
        for i in self._numbers:
            if type(number := arguments[i]) is int and abs(number) <= _LARGEST_AXIS and not fixed:
                arrays.append(np.empty((abs(number), 0), np.float32))
                number = "-" if number < 0 else "+"
            numbers.append(number)
        if self._is_random:
            arrays.append(torch.randint(2**32, (2,)).numpy().astype(np.uint32))
        shapes = tuple(array.shape for array in arrays) if fixed else None
        return Request(_Key(baked, tuple(numbers), shapes), arrays, self._device)

    def _ports(self, request: Request) -> list[Port]:
        key: Any = request.key
        ports = []
        for i in key.baked.passed:
            example = self._tensors[i]
            axes = [_axis(example.shape[a]) for a in self._orders.get(i, range(example.ndim))]
            ports.append(Port(self._placeholders[i].name, numpy_type(example.dtype), tuple(axes)))
        for i, number in zip(self._numbers, key.numbers, strict=True):
            if number in ("+", "-"):
                name = self._placeholders[i].name
                ports.append(Port(name, np.dtype(np.float32), (name, 0)))
        ports += [_KEY] * self._is_random
        if key.shapes is not None:
            return [x._replace(axes=shape) for x, shape in zip(ports, key.shapes, strict=True)]
        return ports

    def _build(
        self, request: Request, graph: Graph, inputs: list[Expression]
    ) -> tuple[Outputs, Any]:
        key: Any = request.key
        given, sizes = iter(inputs), dict[Any, int]()
        arguments: list[Any] = [None] * len(self._placeholders)
        for i, weight in key.baked.weights.items():
            arguments[i] = graph._shared(weight.constant)
        for i in key.baked.passed:
            x = next(given)
            arguments[i] = x = permuted(x, inverse(self._orders[i])) if i in self._orders else x
            sizes.update(zip(map(_axis, self._tensors[i].shape), x.shape, strict=True))
        for i in self._complex:
            arguments[i] = from_pairs(arguments[i])
        for i, name in self._sizes.items():
            arguments[i] = sizes[name]
        for i, number in zip(self._numbers, key.numbers, strict=True):
            if number in ("+", "-"):
                number = next(given).shape[0] * (1 if number == "+" else -1)
            arguments[i] = number
        values = Translator(graph, next(given, None)).values(self._module, arguments)
        results = Results(self._module, graph, values, self._as_traced, self._saved)
        return results.expressions, results


def _axis(size: Any) -> Any:
    """A number, or the name or formula of a size that varies."""
    if not isinstance(size, torch.SymInt):
        return size if isinstance(size, int) else None
    expression = size.node.expr
    return int(expression) if expression.is_number else str(expression)
