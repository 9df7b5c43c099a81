"""How far one array is from another."""

import math

import numpy as np

from .._runtime.arrays import Array


def relative_difference(actual: Array, expected: Array) -> float:
    """The norm of the difference over that of `expected`.

    It is infinite if the shapes differ, or if the NaNs and infinities are not the same ones.
    """
    if actual.shape != expected.shape:
        return math.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    distance = float(np.linalg.norm(actual[finite] - expected[finite]))
    size = float(np.linalg.norm(expected[finite]))
    if size == 0:
        return math.inf if distance else 0.0
    return distance / size
