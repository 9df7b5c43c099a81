"""Products with packed weights, against float64."""

import numpy as np
import pytest
from vulkan_support import assert_close, compile_function, disabled, gpu, normal, without

import dmlx
from dmlx._ops.quantization import quantized_linear

__all__ = ["disabled", "gpu"]

pytestmark = pytest.mark.backends("vulkan")

# The levels' type and range, the zero point or a way to draw them, and the type that holds a scale.
FORMATS = {
    "uint4": (np.uint8, 0, 15, 8, np.float16),
    "int4": (np.int8, -8, 7, 0, np.float32),
    "uint4 with zeros": (np.uint8, 0, 15, np.rint, np.float16),
    "int8": (np.int8, -128, 127, 0, np.float16),
    "uint8 with fractional zeros": (np.uint8, 0, 255, np.float32, np.float32),
    "int8 with zeros": (np.int8, -128, 127, np.rint, np.float32),
}


class Weights:
    def __init__(self, name, n, k, block):
        dtype, low, high, zero, scale_type = FORMATS[name]
        rng, grid = np.random.default_rng([n, k]), (n, -(-k // block))
        self.block = block
        self.levels = rng.integers(low, high, (n, k), dtype, endpoint=True)
        self.levels[0], self.levels[-1] = low, high
        sizes = rng.uniform(0.5, 2, grid) / (high - low)
        self.scales = (sizes * rng.choice([-1, 1], grid)).astype(scale_type).astype(np.float32)
        drawn = zero(rng.uniform(low, high, grid)) if callable(zero) else np.full(grid, zero)
        self.zeros = drawn.astype(np.float32)
        scales, zeros = (np.float64(x).repeat(block, 1)[:, :k] for x in (self.scales, self.zeros))
        self.values = (self.levels - zeros) * scales

    def __call__(self, x):
        return quantized_linear(x, self.levels, self.scales, self.zeros, self.block)


def check_product(gpu, name, m, n, k, block, dtype=np.float32):
    weights, x, bias = Weights(name, n, k, block), normal(m, k, dtype=dtype), normal(n, dtype=dtype)
    program = compile_function(lambda x: weights(x) + bias, [x], gpu)
    assert "quantized_mat_mul+add" in str(program) or " split " in str(program)
    assert_close(program(x), x.astype(np.float64) @ weights.values.T + bias)
    return program


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("m", "n", "k", "block"), [(1, 36, 640, 32), (9, 7, 77, 16)])
def test_every_format_by_a_row_and_by_tiles(gpu, name, m, n, k, block):
    check_product(gpu, name, m, n, k, block)


@without("", "subgroups,float16")
@pytest.mark.parametrize(
    ("name", "m", "n", "k", "block"),
    [("uint4 with zeros", 3, 5, 1501, 48), ("int8", 1, 3, 13, 13), ("int4", 40, 36, 96, 32)],
)
def test_float16_activations_and_sizes_off_the_block(gpu, name, m, n, k, block):
    check_product(gpu, name, m, n, k, block, np.float16)


def test_a_row_too_deep_for_one_team(gpu):
    assert "[rows " not in str(check_product(gpu, "int4", 1, 3, 70000, 128))


def test_rows_that_vary(gpu):
    weights = Weights("uint4 with zeros", 12, 80, 32)
    function = dmlx.jit(weights, device=gpu, dynamic=True)
    for rows in (7, 2, 4, 5, 70):
        x = normal(rows, 80)
        assert_close(function(x), x.astype(np.float64) @ weights.values.T)


@pytest.mark.parametrize("m", [1, 9])
def test_infinity_and_nan_reach_only_their_results(gpu, m):
    weights, x = Weights("uint4", 36, 640, 32), normal(m, 640)
    x[0, 5] = np.inf
    with np.errstate(invalid="ignore"):
        expected = (x[:, None] * weights.values).sum(-1)
    assert np.isnan(expected).any()
    np.testing.assert_allclose(compile_function(weights, [x], gpu)(x), expected, atol=1e-4)


@pytest.mark.parametrize(("name", "bits"), [("uint4", 4.5), ("uint4 with zeros", 5), ("int8", 8.5)])
def test_the_device_holds_only_the_packed_form(gpu, name, bits):
    program = compile_function(Weights(name, 36, 640, 32), [normal(1, 640)], gpu)
    assert program.memory.weights == 36 * 640 * bits / 8
    assert program.memory.arena == 0
