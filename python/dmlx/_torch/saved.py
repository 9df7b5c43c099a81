"""What a forward pass saves for its backward pass, left on the GPU.

Autograd is given a stand-in for each Tensor: a tensor of its shape over a single element. The
Tensor lives for as long as that element does.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import torch

from .._runtime.device import Tensor
from .tensors import torch_type

_tensors: WeakKeyDictionary[Any, Tensor] = WeakKeyDictionary()


def is_observed() -> bool:
    """Whether hooks, as those of checkpointing and offloading, get to see what is saved now."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def stand_in(tensor: Tensor) -> torch.Tensor:
    token = torch.empty_strided(tensor.shape, (0,) * tensor.ndim, dtype=torch_type(tensor.dtype))
    _tensors[token.untyped_storage()] = tensor
    return token


def behind(token: torch.Tensor) -> Tensor | None:
    return _tensors.get(token.untyped_storage())
