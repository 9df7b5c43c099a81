"""Products that share an input become one, with their weights held once."""

import numpy as np
import pytest

import dmlx
from dmlx._ops.quantization import quantized_linear


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def products_in(program, *inputs):
    return sum("mat_mul" in step.name for step in program.profile(*inputs).steps)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())


def gated(x, linear):
    return linear(x, 0) * np.tanh(linear(x, 1)) + linear(x, 2)


@pytest.mark.backends("cpu", "vulkan")
def test_weights_and_biases_are_joined(device):
    x, w, b = normal(2, 5, 48), normal(3, 40, 48) / 7, normal(3, 40)

    def model(x):
        return gated(x, lambda x, i: x @ w[i].T if i == 1 else x @ w[i].T + b[i])

    program = dmlx.jit(model, device=device).specialize(x)
    assert products_in(program, x) == 1
    assert_close(program(x), model(x.astype(float)))


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("transposes", [False, True])
def test_the_parts_keep_their_bits_and_are_held_once(device, transposes):
    graph, x, values = dmlx.Graph(), normal(3, 128), normal(3, 128, 128) / 11
    weights = [graph.constant(part) for part in values]
    y = gated(
        graph.input("x", ("rows", 128)),
        lambda x, i: x @ (weights[i].T if transposes else weights[i]),
    )
    program = graph.compile(y, device)
    for rows in (x, x[:1]):
        assert_close(
            program(rows), gated(rows, lambda x, i: x @ (values[i].T if transposes else values[i]))
        )
        assert products_in(program, rows) == 1
        assert program.memory.weights == values.nbytes
    np.testing.assert_array_equal(graph.compile(weights, device)(x), values)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("shares_zero", [False, True])
def test_packed_weights_are_joined(device, shares_zero):
    levels = np.random.default_rng(0).integers(0, 16, (3, 70, 64), np.uint8)
    x, scales, bias = normal(2, 3, 64), normal(3, 70, 2) / 30, normal(3, 70)
    zeros = np.full_like(scales, 8) if shares_zero else 8 + normal(3, 70, 2, seed=1)
    w = (levels - zeros.repeat(32, -1)) * scales.repeat(32, -1)

    def model(x):
        return gated(
            x, lambda x, i: quantized_linear(x, levels[i], scales[i], zeros[i], 32) + bias[i]
        )

    program = dmlx.jit(model, device=device).specialize(x)
    assert len(program.profile(x).steps) == 2
    assert_close(program(x), gated(x.astype(float), lambda x, i: x @ w[i].T + bias[i]))


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(
    ("model", "products"),
    [
        (lambda x, w: (np.tanh(x @ w[0]), np.exp(x @ w[1])), 2),  # each would lose its epilogue
        (lambda x, w: ((x @ w[0]) * (x @ w[1]) @ w[0],), 3),  # a weight would be held twice
        (lambda x, w: (((y := (x @ w[0]) * (x @ w[1])) @ w[0]) * (y @ w[1]),), 2),  # but not here
    ],
)
def test_merging_costs_no_step_and_no_memory(device, model, products):
    x, w = normal(4, 64), normal(2, 64, 64) / 8
    program = dmlx.jit(lambda x: model(x, w), device=device).specialize(x)
    assert products_in(program, x) == products
    assert program.memory.weights == w.nbytes
    for actual, expected in zip(program.run([x]), model(x.astype(float), w), strict=True):
        assert_close(actual, expected)
