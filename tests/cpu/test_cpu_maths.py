"""The vector functions keep the error bounds of docs/cpu.md on every instruction set."""

import math

import numpy as np
import pytest
from cpu_support import every_instruction_set, normal, run_on

import dmlx

pytestmark = [pytest.mark.backends("cpu"), every_instruction_set]

erf = np.vectorize(math.erf, otypes=[float])
erfc = np.vectorize(math.erfc, otypes=[float])
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-42, -1e-42, 3e38, -3e38, np.inf, -np.inf, np.nan]


def samples(low, high):
    """Evenly spread values, and values of every magnitude."""
    generator = np.random.default_rng(0)
    patterns = generator.integers(0, 2**32, 40_000, np.uint32).view(np.float32)
    patterns = patterns[np.isfinite(patterns)]
    spread = [generator.uniform(max(low, -size), min(high, size), 20_001) for size in (2, 100)]
    values = np.concatenate([*spread, patterns], dtype=np.float32)
    return values[(values >= low) & (values <= high)]


def ulps(actual, expected):
    return np.abs(actual - expected) / np.spacing(np.abs(expected).astype(np.float32))


@pytest.mark.parametrize(
    ("name", "reference", "low", "high", "bound"),
    [
        ("exp", np.exp, -200, 88.7, 1.5),
        ("expm1", np.expm1, -200, 88.7, 2),
        ("log", np.log, 1e-45, 3e38, 1.5),
        ("log1p", np.log1p, -0.999999, 3e38, 2),
        ("sin", np.sin, -3e38, 3e38, 2.5),
        ("cos", np.cos, -3e38, 3e38, 2.5),
        ("tanh", np.tanh, -3e38, 3e38, 3),
        ("erf", erf, -3e38, 3e38, 2),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), -87, 3e38, 3),
        ("sqrt", np.sqrt, 0, 3e38, 0.5),
    ],
)
def test_error_bound(isa, name, reference, low, high, bound):
    x = samples(low, high)
    assert ulps(run_on(isa, getattr(dmlx, name), x), reference(x.astype(float))).max() <= bound


def test_gelu_is_relatively_accurate_in_its_tail(isa):
    x = samples(-12, 1e6)
    wide = x.astype(float)
    error = ulps(run_on(isa, dmlx.gelu, x), wide * erfc(-wide / math.sqrt(2)) / 2)
    assert np.all(error <= 8 + np.minimum(wide, 0) ** 2)


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "floor", "ceil", "trunc", "rint"]
)
def test_special_values(isa, name):
    x = np.array(SPECIAL, np.float32)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    actual = run_on(isa, getattr(np, name), x)
    np.testing.assert_allclose(actual, expected, rtol=4e-7)
    np.testing.assert_array_equal(
        np.signbit(actual)[expected == 0], np.signbit(expected)[expected == 0]
    )


@pytest.mark.parametrize("name", ["maximum", "minimum", "less", "less_equal", "equal", "not_equal"])
def test_comparisons_with_nan_on_either_side(isa, name):
    a, b = np.meshgrid(np.float32(SPECIAL), np.float32(SPECIAL))
    function = getattr(np, name)
    np.testing.assert_array_equal(run_on(isa, function, a, b), function(a, b))
    for element in np.float32([0.5, np.nan]):
        operands = (a, np.array(element))
        np.testing.assert_array_equal(run_on(isa, function, *operands), function(*operands))
        np.testing.assert_array_equal(
            run_on(isa, function, *operands[::-1]), function(*operands[::-1])
        )


def test_float16_conversions_are_exact(isa):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = np.append(halves[~np.isnan(halves)], np.float16(np.nan))
    wide = run_on(isa, lambda x: x.astype(np.float32), halves)
    np.testing.assert_array_equal(wide, halves.astype(np.float32))
    finite = np.sort(wide[np.isfinite(wide)])
    ties = np.append((finite[1:] + finite[:-1]) / 2, np.float32([65520, 1e9, np.nan]))
    for near in (ties, ties.astype(float)):
        values = np.concatenate([near, np.nextafter(near, 1e10), np.nextafter(near, -1e10)])
        with np.errstate(over="ignore"):
            expected = values.astype(np.float16)
        np.testing.assert_array_equal(run_on(isa, lambda x: x.astype(np.float16), values), expected)


@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 5), (15, 17), (70, 3), (33, 257), (2, 1025), (300, 129)]
)
def test_fused_chain_over_every_layout(isa, shape):
    def chain(x, across, row, column, small):
        return np.where(x > row, across.T * column, x[::-1, ::-1] - small.astype(np.float32)) / 3

    small = (normal(*shape) * 20).astype(np.int8)
    arrays = (
        normal(*shape),
        normal(*shape[::-1], seed=1),
        normal(shape[1]),
        normal(shape[0], 1),
        small,
    )
    np.testing.assert_array_equal(run_on(isa, chain, *arrays), chain(*arrays))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 1, 2, 0), (1, 0, 2, 3), (2, 3, 0, 1)])
def test_transposes(isa, dtype, order):
    x = (np.abs(normal(3, 21, 5, 37)) * 50).astype(dtype)
    np.testing.assert_array_equal(run_on(isa, lambda x: x.transpose(order), x), x.transpose(order))
