"""The products of packed weights, on each instruction set and its extensions."""

import functools
import os
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from cpu_support import IS_X86, assert_close, compile_on, needs_amx, normal, open_cpu, step_names
from numpy.testing import assert_array_equal

import dmlx
from dmlx._ops.quantization import quantized_linear

WITH_INTEGERS = [(isa, vnni) for isa in ("avx2", "avx512") for vnni in "01"] if IS_X86 else []
WITHOUT_INTEGERS = [("baseline" if IS_X86 else "neon", "0")]
SHAPES = [(1, 64, 64), (2, 7, 1), (5, 200, 70), (13, 33, 130), (70, 1000, 17)]


@functools.cache
def cpu(isa, vnni, amx="0"):
    with mock.patch.dict(os.environ, DMLX_CPU_VNNI=vnni, DMLX_CPU_AMX=amx):
        return open_cpu.__wrapped__(isa)


def levels_of(dtype, *shape, low=None, high=None):
    """Half of them are extreme, where a sum of two products no longer fits 16 bits."""
    low = np.iinfo(dtype).min if low is None else low
    high = np.iinfo(dtype).max if high is None else high
    generator = np.random.default_rng([*shape, high])
    extremes = generator.choice([low, high], shape)
    others = generator.integers(low, high + 1, shape)
    return np.where(generator.random(shape) < 0.5, extremes, others).astype(dtype)


def spread(grid, block, depth):
    return np.repeat(grid.astype(np.float64), block, -1)[..., :depth]


def rounded_by_blocks(x, block):
    padded = np.pad(abs(x), [(0, 0), (0, -x.shape[1] % block)])
    peaks = spread(padded.reshape(len(x), -1, block).max(-1), block, x.shape[1])
    return np.rint(x * (np.float32(127) / peaks.astype("f")).astype(np.float64)) * peaks / 127


every_form = pytest.mark.parametrize(
    ("dtype", "low", "high", "block", "has_zeros"),
    [
        (np.uint8, 0, 15, 32, False),
        (np.uint8, 0, 15, 16, True),
        (np.int8, -8, 7, 128, True),
        (np.uint8, 0, 255, 32, True),
        (np.int8, -128, 127, 4096, False),
    ],
)


@pytest.mark.parametrize("kernels", WITH_INTEGERS + WITHOUT_INTEGERS, ids="-".join)
@pytest.mark.parametrize("rounds", [False, True])
@every_form
def test_blocks_of_weights(kernels, rounds, dtype, low, high, block, has_zeros):
    for rows, depth, columns in SHAPES:
        grid = (columns, -(-depth // block))
        levels = levels_of(dtype, columns, depth, low=low, high=high)
        zeros = (low + high + 1) // 2 + (normal(*grid) if has_zeros else np.zeros(grid, "f"))
        scales, bias, x = normal(*grid, seed=1), normal(columns), normal(rows, depth)

        def layer(x, parts=(levels, scales, zeros), bias=bias):
            return dmlx.relu(quantized_linear(x, *parts, block, rounds) + bias)

        program = compile_on(cpu(*kernels), layer, x)
        uses_bytes = rounds and kernels in WITH_INTEGERS
        method = "8-bit" if uses_bytes else "widened"
        assert step_names(program, x) == [f"quantized_mat_mul+add+maximum ({method})"]
        weights = (levels - spread(zeros, block, depth)) * spread(scales, block, depth)
        sums = (rounded_by_blocks(x, block) if uses_bytes else x) @ weights.T + bias
        assert np.abs(program(x) - np.maximum(sums, 0)).max() <= 4e-6 * np.abs(sums).max()


@needs_amx
@every_form
def test_amx_rounds_both_operands_to_bfloat16(dtype, low, high, block, has_zeros):
    def rounded(x):
        return x.astype("f").astype(ml_dtypes.bfloat16).astype(np.float64)

    for rows, depth, columns in [(32, 64, 64), (33, 7, 1), (49, 2100, 70), (301, 33, 130)]:
        grid = (columns, -(-depth // block))
        levels = levels_of(dtype, columns, depth, low=low, high=high)
        zeros = (low + high + 1) // 2 + np.rint(normal(*grid)) * has_zeros
        scales, bias, x = normal(*grid, seed=1), normal(columns), normal(rows, depth)
        residual = normal(rows, columns)

        def layer(x, residual, parts=(levels, scales, zeros), bias=bias):
            return dmlx.relu(quantized_linear(x, *parts, block, True) + bias + residual)

        program = compile_on(cpu("avx512", "1", "1"), layer, x, residual)
        assert step_names(program, x, residual)[-1].endswith("(AMX)")
        weights = (levels - spread(zeros, block, depth)) * spread(scales, block, depth)
        sums = rounded(x) @ rounded(weights).T + bias + residual
        assert np.abs(program(x, residual) - np.maximum(sums, 0)).max() <= 4e-6 * np.abs(sums).max()


@pytest.mark.parametrize("kernels", WITH_INTEGERS + WITHOUT_INTEGERS, ids="-".join)
@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize(("scale", "size"), [(2.0**-40, 2), (1025.0, 2), (np.pi, 4)])
@pytest.mark.parametrize("grids", [1, 2])
def test_scales_and_zeros_take_two_bytes_if_all_fit_them(kernels, rounds, scale, size, grids):
    levels, x = levels_of(np.uint8, 192, 512, high=15), np.sign(normal(2, 512))
    scales = np.exp2(np.rint(normal(192, 16)))
    scales[-1] = scale
    zeros = np.full(scales.shape, 8) if grids == 1 else levels[:, :16].astype(int)
    parts = levels, scales, zeros
    program = compile_on(cpu(*kernels), lambda x: quantized_linear(x, *parts, 32, rounds), x)
    units = scales.max(1)
    weights = (levels - spread(zeros, 32, 512)) * spread(scales, 32, 512)
    assert_close(program(x) / units, x @ weights.T / units)
    assert 0 <= program.memory.weights - levels.size // 2 - grids * size * scales.size < 100


@pytest.mark.parametrize(
    "kernels", [*WITH_INTEGERS, pytest.param(("avx512", "1", "1"), marks=needs_amx)], ids="-".join
)
def test_rounding_keeps_zeros_and_spreads_nan_only_along_its_row(kernels):
    x = normal(34, 64)
    x[0], x[1, 40], x[2, 3] = 0, np.nan, np.inf
    parts = levels_of(np.uint8, 20, 64, high=15), normal(20, 2), np.full((20, 2), 8)
    y = compile_on(cpu(*kernels), lambda x: quantized_linear(x, *parts, 32, True), x)(x)
    assert not y[0].any()
    assert not np.isfinite(y[1:3]).any()
    assert np.isfinite(y[3:]).all()


def test_four_bit_weights_stay_packed_for_every_size():
    levels, scales = levels_of(np.uint8, 512, 1024, high=15), normal(512, 32)
    zeros = np.full((512, 32), 8)
    model = dmlx.jit(
        lambda x: quantized_linear(x, levels, scales, zeros, 32), device="cpu", dynamic=True
    )
    weights = (levels - 8.0) * spread(scales, 32, 1024)
    for rows in (3, 1, 0, 40):
        x = normal(rows, 1024)
        assert_close(model(x), x @ weights.T) if rows else assert_array_equal(model(x), x[:, :512])
    assert model.specialize(x).memory.weights < 1.01 * (levels.size / 2 + scales.nbytes)


def test_weights_that_are_inputs_are_widened_in_the_run():
    x, levels, scales = normal(3, 48), levels_of(np.uint8, 5, 48), normal(5, 3)

    def layer(x, levels):
        return quantized_linear(x, levels, scales, np.zeros((5, 3)), 16, True)

    y = compile_on(dmlx.Device("cpu"), layer, x, levels)(x, levels)
    assert_close(y, x @ (levels * spread(scales, 16, 48)).T)
