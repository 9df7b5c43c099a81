"""The shader library's functions over the whole range of each type, in units in the last place."""

import math

import numpy as np
import pytest
from vulkan_support import run

import dmlx

pytestmark = [
    pytest.mark.backends("vulkan"),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
]

NUMPY_FUNCTIONS = [
    *(np.sqrt, np.exp, np.expm1, np.log, np.log1p, np.sin, np.cos, np.tan, np.arcsin, np.arccos),
    *(np.arctan, np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
]
SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, np.inf, -np.inf, np.nan]


def samples(dtype, seed):
    """Every binade whose differences are not denormal, and ordinary numbers more densely."""
    random = np.random.default_rng(seed)
    info = np.finfo(dtype)
    anywhere = np.exp2(random.uniform(info.minexp + info.nmant, info.maxexp, 2000))
    signed = anywhere * random.choice([-1, 1], 2000)
    ordinary = [random.uniform(-scale, scale, 2000) for scale in (1, 6, 100, 800)]
    special = np.repeat(SPECIAL, len(SPECIAL)) if seed else np.tile(SPECIAL, len(SPECIAL))
    return np.concatenate([signed, *ordinary, special]).astype(dtype)


def assert_within(ulps, function, reference, arrays, device):
    actual = run(function, *arrays, device=device)
    dtype = arrays[0].dtype
    with np.errstate(all="ignore"):
        exact = reference(*(array.astype(np.float64) for array in arrays))
        expected = exact.astype(dtype)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(actual[~finite], expected[~finite])
        # A device may flush denormal results.
        allowed = ulps * np.spacing(abs(expected)).astype(np.float64) + np.finfo(dtype).tiny
        wrong = finite & ~(abs(actual - exact) <= allowed)
    assert not wrong.any(), [values[wrong][:5] for values in (*arrays, actual, expected)]


@pytest.mark.parametrize("function", NUMPY_FUNCTIONS, ids=lambda function: function.__name__)
def test_unary(device, dtype, function):
    assert_within(4, function, function, [samples(dtype, 0)], device)


def test_erf(device, dtype):
    assert_within(4, dmlx.erf, np.vectorize(math.erf), [samples(dtype, 0)], device)


@pytest.mark.parametrize(
    ("function", "ulps"),
    [(np.divide, 1), (np.fmod, 0), (np.remainder, 0.5), (np.arctan2, 4), (np.power, 16)],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_binary(device, dtype, function, ulps):
    assert_within(ulps, function, function, [samples(dtype, 0), samples(dtype, 1)], device)


def test_exact_quotients_and_roots_are_exact(device, dtype):
    a, b = (grid.astype(dtype) for grid in np.mgrid[1:200, 1:200])
    quotients, roots = run(lambda x, b: [x / b, np.sqrt(x * x)], a * b, b, device=device)
    np.testing.assert_array_equal(quotients, a)
    np.testing.assert_array_equal(roots[:60, :60], (a * b)[:60, :60])
