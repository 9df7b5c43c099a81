"""StoredArray: weights that stay in their file until a device packs them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from .._errors import ArgumentError
from .arrays import Array


class StoredArray:
    """An array in a file, from `read_safetensors`. `np.asarray` reads it.

    `Graph.constant` takes it without reading it: a compile reads it a part at a time. The file
    must not be written to meanwhile.
    """

    def __init__(self, constant: _core.Constant) -> None:
        self._constant = constant

    @property
    def shape(self) -> tuple[int, ...]:
        """As for an array."""
        return tuple(self._constant.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """As for an array."""
        return self._constant.dtype

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("a StoredArray cannot be read without a copy")
        return np.array(self._constant.view(), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<dmlx.StoredArray {self.dtype}{self.shape}>"
