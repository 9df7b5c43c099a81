"""Sorting, whose kernels change with the instruction set and with the length."""

import numpy as np
import pytest
from cpu_support import every_instruction_set, run_on

import dmlx

pytestmark = [pytest.mark.backends("cpu"), every_instruction_set]

# Either side of a vector, of the network, and of the length that threads share.
LENGTHS = [1, 2, 3, 8, 15, 17, 33, 64, 65, 128, 129, 255, 256, 257, 1000, 65_536, 140_001]


def rows_of(dtype, length):
    rng = np.random.default_rng(length)
    noise = rng.integers(0, 256, length * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    if noise.dtype.kind == "f":
        ends = [-np.inf, -0.0, 0.0, np.inf, np.nan, -np.nan]
        near = 1 + rng.integers(0, 999, length) * np.finfo(dtype).eps
    else:
        ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        near = rng.integers(0, 99, length)
    ends = np.array(ends, dtype)
    rows = [noise, np.sort(noise)[::-1], near, rng.choice(ends, length), ends[-1:].repeat(length)]
    return np.stack(rows, dtype=dtype, casting="unsafe")


def check_sorts(isa, x, axis):
    def sorts(x):
        return [f(x, axis, descending=d) for d in (False, True) for f in (dmlx.argsort, dmlx.sort)]

    up = np.argsort(x, axis, kind="stable")
    down = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    expected = [up, np.take_along_axis(x, up, axis), down, np.take_along_axis(x, down, axis)]
    for actual, wanted in zip(run_on(isa, sorts, x), expected, strict=True):
        bits = f"u{wanted.itemsize}"  # which tell the zeros apart, and the NaNs
        np.testing.assert_array_equal(actual.view(bits), wanted.view(bits))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_length(isa, dtype):
    for length in LENGTHS:
        check_sorts(isa, rows_of(dtype, length), 1)


@pytest.mark.parametrize(
    "dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64", "float32"]
)
def test_every_type_along_an_outer_axis(isa, dtype):
    check_sorts(isa, rows_of(dtype, 777).T.copy(), 0)
