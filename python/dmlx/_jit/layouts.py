"""Where NumPy would have put a traced array's elements. That decides if a reshape is a view.

A layout is an array of elements that take no bytes, with strides that count elements. NumPy's own
functions can transpose, slice and reshape it at no cost. None stands for C order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .._graph.sizes import hint
from .._runtime.arrays import Array

Layout: TypeAlias = Array | None

_LONG = 120
_NO_ELEMENTS = np.empty(0, np.dtype([]))
# Besides the ufuncs, these lay their result out like their operands.
_KEEP_ORDER = (
    "astype",
    "clip",
    "where",
    "nan_to_num",
    "sort",
    "zeros_like",
    "ones_like",
    "full_like",
)


def example(size: Any) -> int:
    """A size's value in the call at hand. One that data decides counts as long."""
    return _LONG if (value := hint(size)) is None else value


def packed(shape: Sequence[int], order: Sequence[int] | None = None) -> Array:
    """With the axes in `order`, from the slowest to the fastest."""
    sizes, strides, stride = [example(size) for size in shape], [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], stride = stride, stride * max(sizes[axis], 1)
    return np.lib.stride_tricks.as_strided(_NO_ELEMENTS, sizes, strides)


def _order(layout: Layout, rank: int) -> list[int]:
    strides = [0] * rank if layout is None else layout.strides
    return sorted(range(rank), key=lambda axis: -abs(strides[axis]))


def of_copy(layout: Layout, shape: Sequence[int], order: str) -> Layout:
    if order == "F":
        return packed(shape, range(len(shape))[::-1])
    return None if order == "C" or layout is None else packed(shape, _order(layout, len(shape)))


def of_result(name: str, shape: Sequence[int], operands: list[tuple[Any, Layout]]) -> Layout:
    """C order, unless an element-wise operator's full-sized operands agree on another."""
    if all(layout is None for _, layout in operands):
        return None
    function = getattr(np, name, None)
    if name not in _KEEP_ORDER and not (isinstance(function, np.ufunc) and not function.signature):
        return None
    sizes = list(map(example, shape))
    full = [layout for other, layout in operands if list(map(example, other)) == sizes]
    orders = {tuple(_order(layout, len(shape))) for layout in full}
    return packed(shape, orders.pop()) if len(orders) == 1 else None
