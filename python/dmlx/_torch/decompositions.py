"""Has PyTorch break down every operator that has no converter, and no other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._decomp.decompositions import upsample_compute_output_size

from . import converters  # noqa: F401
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
    return {op: function for op, function in every.items() if not find(op)}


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


@contextmanager
def whole_resizing() -> Iterator[None]:
    """PyTorch turns resizing into gathers before it reads any table, unless these are set aside."""
    saved = {}
    for name in RESIZING:
        packet = getattr(torch.ops.aten, name)
        backward = getattr(torch.ops.aten, f"{name}_backward").default
        for op in (packet.default, packet.vec, backward):
            saved[op] = dict(op.py_kernels)
            for key in _EARLY_KEYS:
                op.py_kernels.pop(key, None)
            op._dispatch_cache.clear()
        sized = partial(_with_output_size, packet.default)
        packet.vec.py_kernels.update(dict.fromkeys(_EARLY_KEYS, sized))
        backward.py_kernels.setdefault(DispatchKey.Meta, _input_gradient)
    try:
        yield
    finally:
        for op, kernels in saved.items():
            op.py_kernels.clear()
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()
