"""dmlx.random gives the published bits on every backend, and the right distributions."""

import math

import numpy as np
import pytest

import dmlx
from dmlx import random

KEY = random.key(0x0123456789ABCDEF)
COUNT = 100_000

# Random123's known answers for threefry2x32 with 20 rounds: counter, key, result.
PUBLISHED = [
    [(0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)],
    [(0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)],
    [(0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)],
]


def test_the_published_vectors(device):
    block = dmlx.jit(lambda count, key: np.stack(random._threefry(key, *count)), device=device)
    for counter, key, expected in np.array(PUBLISHED, np.uint32):
        np.testing.assert_array_equal(block(counter, key), expected)


def test_splitting_and_folding_count_from_zero():
    keys = random.split(random.key(0), 3)
    assert keys[0].tolist() == list(PUBLISHED[0][2])
    np.testing.assert_array_equal(random.fold_in(random.key(0), 2), keys[2])
    np.testing.assert_array_equal(random.bits(random.key(0), 3), keys[:, 0] ^ keys[:, 1])


@pytest.mark.backends("vulkan", "directml:0")
def test_every_backend_draws_what_the_cpu_does(device):
    def draw(key):
        exact = random.uniform(key, (3, 67)), random.integers(key, (3, 67), -5, 2**31 - 9)
        return *exact, random.normal(key, (3, 67))

    *exact, normal = dmlx.jit(draw, device=device)(KEY)
    *expected, expected_normal = draw(KEY)
    for actual, wanted in zip(exact, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
    np.testing.assert_allclose(normal, expected_normal, atol=2e-5)
    assert random.bits(device.tensor(KEY), 2).device == device


def distance(samples, distribution):
    """Kolmogorov's statistic, which passes 1.95 once in a thousand times."""
    steps = np.arange(1, samples.size + 1) / samples.size
    return abs(distribution(np.sort(samples.astype(float))) - steps).max() * samples.size**0.5


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats(dtype):
    uniform = random.uniform(KEY, COUNT, dtype, -3, 5)
    assert (uniform.dtype, uniform.min() >= -3, uniform.max() < 5) == (dtype, True, True)
    assert distance(uniform, lambda x: (x + 3) / 8) < 1.95
    normal = random.normal(KEY, COUNT, dtype)
    assert normal.dtype == dtype
    assert distance(normal, np.vectorize(lambda x: 0.5 + math.erf(x / 2**0.5) / 2)) < 1.95
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.012


def test_rounding_never_reaches_the_upper_bound():
    assert random.uniform(KEY, 1000, np.float16, 1024, 1026).max() == 1025


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 6, np.int32),
        (-128, 128, np.int8),
        (1, 2**32, np.uint32),
        (-(2**40), 7 - 2**40, np.int64),
    ],
)
def test_integers_scale_all_64_bits(low, high, dtype):
    words = random.split(KEY, 2000).tolist()
    expected = np.array([low + ((a << 32 | b) * (high - low) >> 64) for a, b in words], dtype)
    np.testing.assert_array_equal(
        random.integers(KEY, 2000, low, high, dtype), expected, strict=True
    )


def test_bounds_and_probabilities_may_be_computed():
    @dmlx.jit(device="cpu")
    def draw(key, high, p):
        a, b, c = random.split(key, 3)
        return (
            random.integers(a, (COUNT, 2), -1, high),
            random.bernoulli(b, p, (COUNT, 4)),
            random.categorical(c, np.log(p), shape=(COUNT,)),
        )

    p = np.float32([0, 0.2, 0.5, 1])
    integers, flags, classes = draw(KEY, np.int32([2, 9]), p)
    assert (integers.min(0).tolist(), integers.max(0).tolist()) == ([-1, -1], [1, 8])
    np.testing.assert_allclose(flags.mean(0), p, rtol=0.02)
    np.testing.assert_allclose(np.bincount(classes) / COUNT, p / p.sum(), rtol=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.key(-1), "a seed is an integer"),
        (lambda: random.key(0.5), "a seed is an integer"),
        (lambda: random.normal(0), "a key comes from dmlx.random.key"),
        (lambda: random.normal(random.split(KEY)), r"not uint32\(2, 2\)"),
        (lambda: random.normal(KEY, -1), "negative size"),
        (lambda: random.normal(KEY, (2**20, 2**20)), "at most 2"),
        (lambda: random.uniform(KEY, 3, np.int32), "must be a float"),
        (lambda: random.integers(KEY, 3, 4, 4), "must hold from 1"),
        (lambda: random.integers(KEY, 3, 0, 300, np.uint8), "does not fit in uint8"),
        (lambda: random.bernoulli(KEY, np.ones(4), (3,)), "cannot broadcast"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(dmlx.Error, match=message):
        call()


def test_sizes_may_vary():
    noise = dmlx.jit(lambda key, x: random.normal(key, x.shape), device="cpu", dynamic=True)
    for shape in [(3, 4), (5, 9), (0, 2)]:
        np.testing.assert_array_equal(noise(KEY, np.zeros(shape)), random.normal(KEY, shape))
    assert noise.statistics.translations == 1
