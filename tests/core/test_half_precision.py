"""What precision="float16" stores in float16, and what it must leave alone."""

import math
import re

import numpy as np
import pytest

import dmlx

pytestmark = pytest.mark.backends("vulkan")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def run(function, device, *arrays, tolerance=3e-3):
    """Compares with float32 on the CPU, and gives each step's name and the type that it stores."""
    half = dmlx.jit(function, device=device, precision="float16")
    expected = dmlx.jit(function, device="cpu")(*arrays)
    assert np.linalg.norm(half(*arrays) - expected) < tolerance * np.linalg.norm(expected)
    return re.findall(r": (\S+) -> (\w+)", str(half.specialize(*arrays)))


WEIGHTS = normal(32, 32) / 6


def test_a_residual_stream_is_stored_in_float16(device):
    def layers(x):
        x = x @ WEIGHTS
        for _ in range(3):
            x = x + dmlx.layer_norm(x) @ WEIGHTS
        return dmlx.layer_norm(x)

    steps = run(layers, device, normal(16, 32))
    assert [dtype for _, dtype in steps] == ["float16"] * 8 + ["float32"]


def test_a_sum_of_products_may_pass_the_range_that_each_one_keeps(device):
    def layers(x):
        stream = x @ np.eye(32, dtype=np.float32)
        for _ in range(3):
            stream = stream + dmlx.layer_norm(stream) @ (np.eye(32, dtype=np.float32) * 3e4)
        return dmlx.layer_norm(stream)

    x = np.sign(normal(16, 32)) * np.float32(6e4)
    steps = run(layers, device, x)
    assert [dtype for _, dtype in steps[:-1]] == ["float16"] * 8


@pytest.mark.parametrize(
    "tail",
    [
        lambda y, z: dmlx.layer_norm(y + z * 1e6),  # an input has no known range
        lambda y, z: dmlx.layer_norm(y + 5000),  # the norm would bring the lost digits back
        lambda y, z: dmlx.layer_norm(y * 1e-7, eps=0),
        lambda y, z: np.sin((y + 200).T[::2]) @ WEIGHTS[:16],
    ],
)
def test_values_that_float16_would_spoil_stay_float32(device, tail):
    run(lambda x, z: tail(x @ WEIGHTS, z), device, normal(16, 32), normal(16, 32, seed=1))


def test_a_convolution_and_a_wide_pool(device):
    filters = normal(8, 3, 5, 5) / 9

    def stem(x):
        return dmlx.max_pool2d(dmlx.conv2d(x, filters, stride=2, padding=2), 5, 1, 2)

    run(stem, device, normal(2, 3, 11, 12))


@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_an_activation_that_is_stored_in_float16_is_within_one_unit(device, name):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = np.float64(x)
        if name == "gelu":
            expected = wide * np.array([math.erfc(-v / 2**0.5) / 2 for v in wide])
        else:
            expected = wide / (1 + np.exp(-wide))
    result = dmlx.jit(getattr(dmlx, name), device=device)(x)
    np.testing.assert_allclose(np.float64(result), expected, rtol=2**-10, atol=2**-24)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_cache_is_read_in_its_own_type(device, dtype):
    def decode(x, keys, values):
        query = (x @ WEIGHTS).reshape(1, 2, 1, 16)
        return dmlx.scaled_dot_product_attention(
            query, keys.astype(np.float32), values.astype(np.float32)
        )

    caches = [normal(1, 2, 40, 16, seed=seed).astype(dtype) for seed in (1, 2)]
    steps = [name for name, _ in run(decode, device, normal(1, 32), *caches)]
    wide, narrow = ["mat_mul+cast", "attention"], ["mat_mul", "attention", "cast"]
    assert steps == ["cast", *(wide if dtype is np.float32 else narrow)]
