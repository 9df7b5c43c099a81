"""Copies of parameters as constants, and how to know cheaply that a copy is still true.

A tensor's version counter misses too much: writes through `.data`, fused optimisers, batch norm's
running statistics, and all writes in inference mode. Instead its storage is marked copy-on-write.
PyTorch clears that mark whenever it hands out a pointer to write through, and as the storage has no
second owner, it copies nothing. A tensor that has lost the mark is compared with its copy.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

import numpy as np
import torch

from .. import _core
from .tensors import to_array

is_marked = torch._C._is_cow_tensor


class Weight:
    """The values that a tensor had. Every graph that uses the tensor shares them."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.constant = _core.Constant(to_array(tensor))
        self.storage = ref(tensor.untyped_storage())
        self.is_replaced = False

    @property
    def is_outdated(self) -> bool:
        return self.is_replaced or self.storage() is None

    def matches(self, tensor: torch.Tensor) -> bool:
        bits = f"u{tensor.element_size()}"
        return np.array_equal(self.constant.view().view(bits), to_array(tensor).view(bits))


class _Copies:
    """The Weights of the tensors over one storage."""

    def __init__(self) -> None:
        self.by_layout: WeakValueDictionary[Hashable, Weight] = WeakValueDictionary()
        self.verified: set[Hashable] = set()  # since the storage was last marked


_lock = threading.Lock()
_copies: WeakKeyDictionary[Any, _Copies] = WeakKeyDictionary()
_markings = 0


def own_checkpoint_memory(tensor: torch.Tensor) -> None:
    """Moves a parameter out of the file that `from_pretrained` mapped, as `Module.to` would.

    Such memory cannot be marked, and nothing in PyTorch tells it from a NumPy array's.
    """
    if vars(tensor).get("_is_hf_initialized") and not tensor.untyped_storage().resizable():
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = tensor.detach().clone()


def can_watch(tensor: torch.Tensor) -> bool:
    """False for memory that NumPy or another process can write behind PyTorch's back."""
    storage = tensor.untyped_storage()
    return bool(storage.resizable() and not storage.is_shared() and tensor.numel())


def weight_of(tensor: torch.Tensor) -> Weight:
    """The same object for as long as the tensor keeps its storage and its values."""
    global _markings
    layout = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    with _lock:
        copies = _copies.setdefault(tensor.untyped_storage(), _Copies())
        if not is_marked(tensor):
            copies.verified.clear()
        weight = copies.by_layout.get(layout)
        if weight is not None and layout in copies.verified:
            return weight
        if weight is not None and not weight.matches(tensor):
            weight.is_replaced = True
        if weight is None or weight.is_replaced:
            weight = copies.by_layout[layout] = Weight(tensor)
        copies.verified.add(layout)
        _markings += 1
        torch._lazy_clone(tensor.detach())
        return weight


def state_of(tensors: Sequence[torch.Tensor]) -> Hashable:
    """If two results are equal, then the tensors that were marked have kept their values."""
    address, strides = torch.Tensor.const_data_ptr, torch.Tensor.stride
    return _markings, *map(is_marked, tensors), *map(address, tensors), *map(strides, tensors)
