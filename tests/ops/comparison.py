"""Compares a result with its reference: type, shape, special values and rounding error."""

import ml_dtypes
import numpy as np

# 16-bit floats are computed in float32, so their error is that of a few roundings to 16 bits.
MOST_HALF_ULPS = 2


def is_float(dtype):
    return dtype.kind not in "biu"


def mismatches(actual, expected, ulps, floor):
    if not is_float(expected.dtype):
        return actual != expected
    limits = ml_dtypes.finfo(expected.dtype)
    ulps = min(ulps, MOST_HALF_ULPS) if expected.dtype.itemsize == 2 else ulps
    # A GPU may flush what would be denormal in float32 to zero.
    slack = limits.smallest_subnormal if expected.dtype == np.float16 else limits.smallest_normal
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        finite = np.isfinite(expected)
        if floor == "largest":
            floor = np.abs(expected[finite]).max(initial=0)
        allowed = ulps * float(limits.eps) * (np.abs(expected) + floor) + float(slack)
        close = finite & (np.abs(actual - expected) <= allowed)
    return ~(close | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))


def assert_matches(actual, expected, ulps=0, floor=0, title="", operands=()):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), title
    wrong = np.argwhere(np.atleast_1d(mismatches(actual, expected, ulps, floor)))
    lines = []
    for place in map(tuple, wrong[:8, : actual.ndim].tolist()):
        given = [x[place].item() for x in operands if x.shape == actual.shape]
        lines.append(f"  at {place}: {actual[place]!s}, expected {expected[place]!s}, from {given}")
    assert len(wrong) == 0, "\n".join([f"{title}: {len(wrong)} of {actual.size} wrong", *lines])
