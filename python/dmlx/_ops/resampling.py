"""Resizing: each axis in turn is a weighted sum of taps that are worked out while building."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .._expression import Expression
from . import reductions
from .building import along, tensor
from .indexing import take

# More taps than this are summed by a reduction, so that the graph stays small.
_MOST_UNROLLED_TAPS = 8


def weighted_sum(
    x: Expression, axis: int, taps: NDArray[np.int64], weights: NDArray[np.float64]
) -> Expression:
    """Output i along `axis` is the sum over j of `x[taps[i, j]] * weights[i, j]`."""
    if taps.shape[1] > _MOST_UNROLLED_TAPS:
        factors = weights.reshape(weights.shape + (1,) * (x.ndim - axis - 1)).astype(x.dtype)
        return reductions.sum(take(x, taps, axis) * factors, axis + 1)
    first, *others = [
        take(x, column, axis) * along(tensor(factors, x._graph, x.dtype), axis, x.ndim)
        for column, factors in zip(taps.T, weights.T, strict=True)
    ]
    return sum(others, first)
