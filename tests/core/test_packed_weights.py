"""Weights that `weights=` rounds, or that come quantised, stay small and give the product."""

import pickle

import numpy as np
import pytest

import dmlx

# The root-mean-square error of a product, over its size: a step is about 1/8 or 1/127 of a block's
# peak, which is about 2.3 deviations, and rounding errs by a step over the root of 12.
ERRORS = {"int4": 0.1, "int8": 0.01}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def error_of(actual, expected):
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected)


def has_packed_kernels(device):
    return device.info.backend != "directml"


@pytest.mark.parametrize("weights", ERRORS)
def test_rounded_weights_give_nearly_the_product(device, weights):
    x, w = normal(2, 3, 200), normal(130, 200)
    layer = dmlx.jit(lambda x: dmlx.linear(x, w), device=device, weights=weights)
    assert ERRORS[weights] / 4 < error_of(layer(x), x.astype(float) @ w.T) < ERRORS[weights]


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "product",
    [lambda x, w: x @ w, lambda x, w: x @ w.T, lambda x, w: (w @ x.T).T, lambda x, w: x @ (w + w)],
)
def test_every_spelling_of_a_product_is_rounded(device, weights, dtype, product):
    x, w = normal(5, 256).astype(dtype), normal(256, 256).astype(dtype)
    graph = dmlx.Graph()
    y = product(graph.input("x", ("rows", 256), dtype), graph.constant(w))
    program = graph.compile(y, device, weights=weights)
    assert error_of(program(x), product(x.astype(float), w.astype(float))) < ERRORS[weights]
    assert program.memory.weights < w.size * {"int4": 0.65, "int8": 1.15}[weights]


@pytest.mark.backends("cpu")
def test_four_bits_err_less_than_scaling_each_block_by_its_peak(device):
    w = normal(128, 128)
    rounded = dmlx.jit(lambda x: dmlx.linear(x, w), device=device, weights="int4")(
        np.eye(128, dtype="f")
    ).T
    blocks = w.reshape(-1, 32)
    steps = np.take_along_axis(blocks, abs(blocks).argmax(1, keepdims=True), 1) / -8
    plain = np.clip(np.rint(blocks / steps), -8, 7) * steps
    assert error_of(rounded, w) < 0.97 * error_of(plain, blocks)


@pytest.mark.backends("cpu")
def test_weights_of_any_size_are_rounded_but_not_infinite_ones(device):
    sizes = np.float32([0, 1e-30, 1, 1e30]).repeat(32)[:, None]
    x, w = normal(3, 128), normal(128, 128) * sizes

    def run():
        return dmlx.jit(lambda x: dmlx.linear(x, w), device=device, weights="int4")(x)

    y = run()
    assert not y[:, :32].any()
    assert error_of((y / sizes.T.clip(1e-30))[:, 32:], x @ (w[32:] / sizes[32:]).T) < 0.11
    w[70, 3] = np.inf
    with pytest.raises(dmlx.ArgumentError, match="cannot be rounded to 4 bits"):
        run()


def test_a_tied_table_keeps_eight_bits(device):
    table, tokens = normal(300, 64), np.int32([299, 0, 7])

    def model(tokens):
        rows = dmlx.take(table, tokens, axis=0)
        return rows, dmlx.linear(rows, table)

    compiled = dmlx.jit(model, device=device, weights="int4")
    rows, logits = compiled(tokens)
    assert 0 < error_of(rows, table[tokens]) < ERRORS["int8"]
    assert error_of(logits, table[tokens] @ table.T) < 2 * ERRORS["int8"]
    if has_packed_kernels(device):
        assert compiled.specialize(tokens).memory.weights < 2.4 * table.size


@pytest.mark.backends("cpu")
def test_small_weights_and_tables_of_rotations_are_left_alone(device):
    small, rotations, places = normal(64, 64), normal(1 << 14, 64), np.int32([3, 9])

    def model(places):
        return dmlx.take(rotations, places, axis=0) @ small

    y = dmlx.jit(model, device=device, weights="int4")(places)
    assert error_of(y, rotations[places] @ small) < 1e-6


@pytest.mark.backends("cpu")
def test_a_pickle_keeps_the_choice_and_a_wrong_one_is_refused(device, monkeypatch):
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    graph, x = dmlx.Graph(), normal(1, 128)
    y = graph.input("x", x.shape) @ normal(128, 128)
    program = graph.compile(y, device, weights="int4")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(program))(x), program(x))
    with pytest.raises(dmlx.ArgumentError, match="weights must be 'int8', 'int4' or None"):
        graph.compile(y, device, weights="int3")


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("grid", ["whole", "columns", "blocks", "rows"])
def test_dequantized_weights_stay_packed(device, transposes, has_zeros, grid):
    depth, columns, block = 200, 192, 32
    shape = {"whole": (), "columns": (columns,), "blocks": (7, columns), "rows": (depth,)}[grid]
    generator = np.random.default_rng(0)
    levels, zeros = (generator.integers(-128, 128, x, np.int8) for x in [(depth, columns), shape])
    scales, x = normal(*shape), normal(3, depth)

    def spread(values):
        values = values.astype(float)
        return (
            values.repeat(block, 0)[:depth]
            if grid == "blocks"
            else values[:, None]
            if grid == "rows"
            else values
        )

    graph = dmlx.Graph()
    parts = [graph.constant(a.T if transposes else a) for a in (levels, scales, zeros)]
    axis = (grid == "columns") ^ transposes
    w = dmlx.dequantize(
        *parts[: 2 + has_zeros], axis=int(axis), block_size=block * (grid == "blocks")
    )
    places = graph.input("places", 2, np.int32)
    outputs = [graph.input("x", x.shape) @ (w.T if transposes else w)]
    program = graph.compile(outputs + [dmlx.take(w, places, axis=0)] * transposes, device)
    y, *rows = program.run([np.int32([5, -1]), x])
    expected = (levels - spread(zeros) * has_zeros) * spread(scales)
    assert error_of(y, x @ expected) < 1e-6
    assert all(error_of(found, expected.T[[5, -1]]) < 1e-6 for found in rows)
    assert (program.memory.weights < 1.5 * len(outputs + rows) * levels.size) == (grid != "rows")
