"""Has PyTorch break down every operator that has no converter, and no other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from itertools import repeat
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._decomp.decompositions import upsample_compute_output_size

from . import converters  # noqa: F401
from .converters.recurrent import RECURRENT
from .converters.windows import RESIZING
from .registry import find

_EARLY_KEYS = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = {
        op: function
        for op, function in decomposition_table.items()
        if isinstance(op, torch._ops.OpOverload)
        and op.namespace == "aten"
        and not op._schema.is_mutable
    }
    every = further | dict(core_aten_decompositions().items())
    every |= _list_decompositions()
    every[torch.ops.aten.native_dropout.default] = _dropout
    return {op: function for op, function in every.items() if not find(op)}


def _list_decompositions() -> dict[Any, Callable[..., Any]]:
    """The `_foreach` operators of optimisers and of clipping, as one call for each tensor."""
    names = "abs add clamp_max clamp_min div lerp mul neg pow reciprocal rsqrt sign sqrt sub"
    functions = {name: getattr(torch, name) for name in names.split()} | {
        "addcdiv": lambda x, a, b, factor=1: x + a / b * factor,
        "addcmul": lambda x, a, b, factor=1: x + a * b * factor,
        "copy": torch.ops.aten.copy,
        "maximum": torch.clamp_min,
        "minimum": torch.clamp_max,
        "norm": torch.linalg.vector_norm,
        "zero": torch.zeros_like,
    }
    found: dict[Any, Callable[..., Any]] = {}
    for name, function in functions.items():
        packet = getattr(torch.ops.aten, f"_foreach_{name}")
        for overload in packet.overloads():
            op = getattr(packet, overload)
            # A tensor of factors has one for each member, unlike any other tensor operand.
            if not op._schema.is_mutable and not (name.startswith("addc") and overload == "Tensor"):
                found[op] = partial(_for_each, function)
    return found


def _for_each(function: Callable[..., Any], *operands: Any, **options: Any) -> list[Any]:
    columns = [x if isinstance(x, list | tuple) else repeat(x) for x in operands]
    return [function(*row, **options) for row in zip(*columns, strict=False)]


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """The draw gives only the mask, so that is all that a checkpoint has to save."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = torch.bernoulli(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * kept * (1 / (1 - p) if p < 1 else 0), kept


def for_export() -> dict[Any, Callable[..., Any]]:
    """Export keeps even a composite operator whole unless its table has it."""
    composite = torch.export.default_decompositions().materialize()
    every = decompositions() | composite
    return {op: function for op, function in every.items() if not find(op) and not _resizes(op)}


def _resizes(op: Any) -> bool:
    return op.overloadpacket.__name__ in RESIZING


def _with_output_size(sized: Any, x: torch.Tensor, size: Any, *options: Any) -> Any:
    *corners, factors = options
    size = upsample_compute_output_size(x.shape, size, factors)
    return sized(x, size, *corners, *(factors or ()))


def _input_gradient(grad: torch.Tensor, size: Any, input_size: Any, *options: Any) -> Any:
    """Its shape alone. PyTorch's own rule takes no sizes that vary."""
    return grad.new_empty(input_size)


def _recurrent_results(x: torch.Tensor, hx: Any, parameters: Any, *options: Any) -> Any:
    """Their shapes alone. PyTorch finds them by running every step, which fixes the length."""
    *_, bidirectional, _ = options
    states = [hx] if isinstance(hx, torch.Tensor) else hx
    y = x.new_empty(*x.shape[:2], states[0].shape[-1] * (1 + bidirectional))
    return y, *[state.new_empty(state.shape) for state in states]


def whole_resizing() -> AbstractContextManager[None]:
    """PyTorch turns resizing into gathers before it reads any table, unless these are set aside."""
    changes: dict[Any, dict[Any, Any]] = {}
    for name in RESIZING:
        packet = getattr(torch.ops.aten, name)
        backward = getattr(torch.ops.aten, f"{name}_backward").default
        changes[packet.default] = {}
        changes[packet.vec] = dict.fromkeys(_EARLY_KEYS, partial(_with_output_size, packet.default))
        shape = backward.py_kernels.get(DispatchKey.Meta, _input_gradient)
        changes[backward] = {DispatchKey.Meta: shape}
    return _with_kernels(changes)


@contextmanager
def whole_recurrence() -> Iterator[None]:
    """For export, which keeps recurrent layers whole and so needs no values from them."""
    layers = [getattr(torch.ops.aten, name).input for name in RECURRENT]
    saved = {op: decomposition_table[op] for op in layers}  # which fake tensors read
    decomposition_table.update(dict.fromkeys(layers, _recurrent_results))
    try:
        with _with_kernels({op: dict.fromkeys(_EARLY_KEYS, _recurrent_results) for op in layers}):
            yield
    finally:
        decomposition_table.update(saved)


@contextmanager
def _with_kernels(changes: dict[Any, dict[Any, Any]]) -> Iterator[None]:
    """While tracing, each operator has these Python kernels in place of its early ones."""
    saved = {op: dict(op.py_kernels) for op in changes}
    for op, kernels in changes.items():
        for key in _EARLY_KEYS:
            op.py_kernels.pop(key, None)
        op.py_kernels.update(kernels)
        op._dispatch_cache.clear()
    try:
        yield
    finally:
        for op, kernels in saved.items():
            op.py_kernels.clear()
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()
