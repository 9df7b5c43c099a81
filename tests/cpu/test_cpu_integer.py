"""The 8-bit kernels against NumPy's integers, on each instruction set and its extensions."""

import functools
import itertools
import os
from unittest import mock

import numpy as np
import pytest
from cpu_support import (
    INSTRUCTION_SETS,
    compile_on,
    conv2d,
    needs_amx,
    normal,
    open_cpu,
    step_names,
    windows,
)
from numpy.testing import assert_array_equal

import dmlx

U8, I8 = np.uint8, np.int8
KINDS = list(itertools.product([U8, I8], repeat=2))


@functools.cache
def open_with(isa, dots, amx):
    with mock.patch.dict(os.environ, DMLX_CPU_VNNI=dots, DMLX_CPU_AMX=amx):
        return open_cpu.__wrapped__(isa)


@pytest.fixture(
    params=[
        *((isa, "0", "0") for isa in INSTRUCTION_SETS),
        *((isa, "1", "0") for isa in INSTRUCTION_SETS if isa != "baseline"),
        pytest.param(("avx512", "1", "1"), marks=needs_amx),
    ],
    ids="-".join,
)
def cpu(request):
    return open_with(*request.param)


def levels(dtype, *shape):
    """Half of them are extreme, where a sum of two products no longer fits 16 bits."""
    limits, generator = np.iinfo(dtype), np.random.default_rng(shape)
    extremes = generator.choice([limits.min, limits.max], shape)
    others = generator.integers(limits.min, limits.max + 1, shape)
    return np.where(generator.random(shape) < 0.5, extremes, others).astype(dtype)


def zero_points(dtype, columns, turn):
    """Those that need no correction, one for all, and one for each."""
    centre = np.array([128 if dtype is U8 else 0], dtype)
    return [centre, levels(dtype, 1), levels(dtype, columns)][turn % 3]


@pytest.mark.parametrize(("left", "right"), KINDS)
def test_products(cpu, left, right):
    shapes = [(1, 64, 64), (2, 7, 1), (5, 200, 70), (13, 33, 130), (70, 1000, 17), (131, 16, 40)]
    for turn, (rows, depth, columns) in enumerate(shapes, KINDS.index((left, right))):
        a, b = levels(left, 2, rows, depth), levels(right, depth, columns)
        a[0, 0], b[:, 0] = np.iinfo(left).max, np.iinfo(right).max
        a_zero, b_zero = levels(left, 9)[turn], zero_points(right, columns, turn)
        product = functools.partial(dmlx.matmul_integer, b_zero_point=b_zero)
        program = compile_on(cpu, lambda a, z, f=product, b=b: f(a, b, z), a, a_zero)
        assert step_names(program, a, a_zero) in (["integer_mat_mul"], ["integer_mat_mul (AMX)"])
        assert_array_equal(program(a, a_zero), (a.astype(int) - a_zero) @ (b.astype(int) - b_zero))


@needs_amx
def test_amx_takes_sizes_off_its_registers():
    device, random = open_with("avx512", "1", "1"), np.random.default_rng(0)
    for turn in range(60):
        rows, depth, columns = random.integers([7, 1, 1], [100, 400, 200]).tolist()
        a, b, r = levels(U8, rows, depth), levels(I8, depth, columns), levels(U8, rows, columns)
        zero = zero_points(I8, columns, turn)

        def layer(a, r, b=b, zero=zero):
            return dmlx.matmul_integer(a, b, 3, zero).astype("f") + r.astype("f")

        program = compile_on(device, layer, a, r)
        assert step_names(program, a, r)[-1].endswith("(AMX)")
        sums = (a.astype(int) - 3) @ (b.astype(int) - zero)
        assert_array_equal(program(a, r), sums.astype("f") + r.astype("f"))


# The input, the filters, and the stride, padding, dilation and groups.
CONVOLUTIONS = [
    ((2, 24, 5, 7), (70, 24, 1, 1), (1, 0, 1, 1)),
    ((1, 13, 9, 9), (17, 13, 1, 1), (2, 0, 1, 1)),
    ((2, 3, 19, 23), (20, 3, 7, 7), (2, 3, 1, 1)),
    ((1, 70, 6, 11), (33, 70, 3, 3), (1, 1, 1, 1)),
    ((1, 5, 1, 300), (9, 5, 1, 5), (1, (0, 7), (1, 3), 1)),
    ((1, 6, 4, 4), (3, 6, 3, 2), ((1, 3), 5, (4, 2), 1)),
    ((1, 24, 7, 6), (18, 4, 3, 3), (1, 1, 1, 6)),
    ((1, 40, 5, 5), (40, 20, 1, 1), (1, 0, 1, 2)),
    ((1, 9, 6, 6), (18, 1, 3, 3), (1, 1, 1, 9)),
    ((1, 4, 3, 40), (4, 1, 2, 2), ((1, 9), 0, 1, 4)),
]
DEPTHWISE = [
    ((2, 96, 7, 9), (96, 1, 3, 3), (1, 1, 1, 96)),
    ((1, 37, 12, 61), (37, 1, 3, 3), (2, 1, 1, 37)),
    ((1, 20, 9, 8), (20, 1, 7, 5), (1, 3, 1, 20)),
    ((1, 600, 3, 37), (600, 1, 1, 4), (1, (2, 30), (1, 3), 600)),
    ((1, 1, 5, 5), (1, 1, 2, 3), (1, 4, 2, 1)),
]


@pytest.mark.parametrize(("left", "right"), KINDS)
def test_convolutions(cpu, left, right):
    for turn, case in enumerate(CONVOLUTIONS + DEPTHWISE, KINDS.index((left, right))):
        image, filters, geometry = case
        x, w = levels(left, *image), levels(right, *filters)
        x_zero, w_zero = levels(left, 20)[turn], zero_points(right, len(w), turn)

        def layer(x, x_zero, w=w, w_zero=w_zero, geometry=geometry):
            return dmlx.conv_integer(x, w, x_zero, w_zero, *geometry)

        program = compile_on(cpu, layer, x, x_zero)
        [name] = (name for name in step_names(program, x, x_zero) if "integer_conv2d" in name)
        assert name.endswith("(depthwise)") == (case in DEPTHWISE)
        centred = w.astype(int) - w_zero.reshape(-1, 1, 1, 1)
        assert_array_equal(program(x, x_zero), conv2d(x.astype(int) - x_zero, centred, *geometry))


def quantized(x, scale, zero):
    if isinstance(x, dmlx.Expression):
        return dmlx.quantize(x, scale, zero)
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(x / np.float32(scale)) + zero, limits.min, limits.max).astype(zero.dtype)


def dequantized(x, scale, zero):
    return (x.astype("f") - np.float32(zero)) * np.float32(scale)


def regridded(x, scale, zero):
    return dequantized(quantized(x, scale, zero), scale, zero)


# What follows the sums `s`, given factors `f` for each column, and a residual `r` of bytes.
ENDINGS = {
    "integers": lambda s, f, r: s + (f * 1e6).astype(np.int32),
    "other integers": lambda s, f, r: s >> 3,
    "floats": lambda s, f, r: s.astype("f") * f + f,
    "one factor": lambda s, f, r: np.maximum(s.astype("f") * f.max() + r.astype("f"), 0),
    "a factor for each element": lambda s, f, r: s.astype("f") * r.astype("f"),
    "ties": lambda s, f, r: quantized((s % 1000).astype("f") * 0.5, 1, I8(-127)),
    "bytes": lambda s, f, r: quantized((s + (f * 1e6).astype(np.int32)).astype("f") * f, 1, U8(77)),
    "signed bytes": lambda s, f, r: quantized(s.astype("f") * 2**-9, 1, I8(-3)),
    "overflow": lambda s, f, r: quantized(s.astype("f") * 1e9, 1, U8(3)),
    "clamped": lambda s, f, r: quantized(np.clip(s.astype("f") * f + f, -7.3, 60), 0.7, U8(20)),
    "residual": lambda s, f, r: quantized(
        regridded(s.astype("f") * f, 1.5, U8(131)) + dequantized(r, 0.3, 100), 0.9, U8(0)
    ),
    "signed residual": lambda s, f, r: quantized(
        np.maximum(dequantized(r.view(I8), 0.3, -5) + regridded(s.astype("f") * f, 1, I8(3)), 0),
        0.9,
        I8(-100),
    ),
    "more": lambda s, f, r: quantized(abs(regridded(s.astype("f") * f, 1, U8(99))), 0.6, I8(-90)),
    "after bytes": lambda s, f, r: quantized(s.astype("f") * f, 1, U8(99)).astype(np.int64) * 3,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_requantization_rounds_as_its_graph_does(cpu, ending):
    for rows, columns in [(29, 100), (3, 21)]:
        a, b, r = levels(U8, rows, 40), levels(I8, 40, columns), levels(U8, rows, columns)
        f = 1e-3 * normal(columns)

        def layer(a, f, r, b=b):
            return ENDINGS[ending](dmlx.matmul_integer(a, b, 120), f, r)

        expected = ENDINGS[ending]((a.astype(np.int32) - 120) @ b, f, r)
        assert_array_equal(compile_on(cpu, layer, a, f, r)(a, f, r), expected, strict=True)


def hard_swish(x, zero):
    x = dequantized(x, 0.05, zero)
    return quantized(x * regridded(np.clip(x + 3, 0, 6), 0.03, U8(7)), 0.17, I8(-100))


# Of bytes `x` and `y`. Some parts follow from one byte alone, and some do not.
BYTE_FUNCTIONS = {
    "activation": lambda x, y: hard_swish(x, 99),
    "signed": lambda x, y: hard_swish(x.view(I8), -20),
    "shuffle": lambda x, y: (x * U8(167) + U8(13)) ^ (x >> U8(3)),
    "two tables": lambda x, y: hard_swish(x, 99) - hard_swish(y, 120),
    "two bytes": lambda x, y: quantized(dequantized(x, 0.3, 9) - dequantized(y, 0.2, 0), 1, U8(50)),
    "of a sum": lambda x, y: hard_swish(x + y, 99),
    "and its byte": lambda x, y: dequantized(hard_swish(x, 99), 0.5, 3) * x + y,
    "wide": lambda x, y: np.where(x > 9, x.astype(np.int64) ** 5 % 251, 7).astype(U8),
    "one element": lambda x, y: hard_swish(x, 99) + hard_swish(y[:1, :1], 0),
}


@pytest.mark.parametrize("name", BYTE_FUNCTIONS)
def test_functions_of_a_byte_round_as_their_graphs_do(cpu, name):
    for shape in [(5, 411), (257, 1), (2, 3)]:
        x, y = np.arange(np.prod(shape)).astype(U8).reshape(shape), levels(U8, *shape)
        program = compile_on(cpu, BYTE_FUNCTIONS[name], x, y)
        assert_array_equal(program(x, y), BYTE_FUNCTIONS[name](x, y), strict=True)


@pytest.mark.parametrize("zero", [U8(131), I8(-128), np.float32(2.5), np.float32(300)])
@pytest.mark.parametrize("dtype", [U8, I8])
def test_quantizing_sends_ties_to_even_and_saturates(cpu, zero, dtype):
    x = np.append(np.float32([np.inf, -np.inf, 3e9, -3e9]), np.arange(-700, 701, dtype="f") / 4)
    scale, limits = np.float32(0.5), np.iinfo(dtype)
    program = compile_on(
        cpu, functools.partial(dmlx.quantize, dtype=dtype), x, scale, np.float32(0)
    )
    expected = np.clip(np.rint(x / scale) + np.float32(zero), limits.min, limits.max)
    assert_array_equal(program(x, scale, np.float32(zero)), expected.astype(dtype), strict=True)


def test_quantizing_divides_exactly_beside_every_tie(cpu):
    ties = np.arange(-130, 130, dtype="f") + np.float32(0.5)
    nudges = np.arange(-3, 4, dtype=np.int32)[:, None]
    quantize = functools.partial(dmlx.quantize, dtype=I8)
    program = compile_on(cpu, quantize, normal(7, 260), np.float32(1), np.float32(0))
    all_ones = np.nextafter(np.exp2(np.arange(-8, 2, dtype="f")), np.float32(0))
    for scale in np.float32([*np.exp(3 * normal(300)), *all_ones, -0.3, 1e-40, 1e-30, 1e35]):
        x = ((ties * scale).view(np.int32) + nudges).view("f")
        assert_array_equal(program(x, scale, np.float32(0)), quantized(x, scale, I8(0)))


@pytest.mark.parametrize("dtype", [U8, I8])
def test_max_pooling(cpu, dtype):
    for channels, geometry in [
        (64, (3, 2, 1, 1)),
        (77, ((2, 4), (1, 3), (1, 2), (5, 2))),
        (3, (2, 2, 0, 1)),
    ]:
        x = np.random.default_rng(0).integers(0, 256, (2, channels, 7, 11)).astype(dtype)
        y = compile_on(cpu, lambda x, geometry=geometry: dmlx.max_pool2d(x, *geometry), x)(x)
        assert_array_equal(y, windows(x, *geometry, fill=np.iinfo(dtype).min).max((4, 5)))


def test_one_program_takes_every_size():
    w, depthwise = levels(I8, 24, 5, 3, 3), levels(I8, 24, 1, 3, 3)

    def block(x, convolve):
        y = quantized(convolve(x, w, 2, 1).astype("f") * 0.001, 1, U8(9))
        return convolve(y, depthwise, 1, 24)

    def convolve(x, w, stride, groups):
        return dmlx.conv_integer(x, w, 9, None, stride, 1, 1, groups)

    def reference(x, w, stride, groups):
        return conv2d(x.astype(int) - 9, w, stride, 1, 1, groups)

    model = dmlx.jit(lambda x: block(x, convolve), device="cpu", dynamic=True)
    for shape in [(2, 5, 9, 12), (3, 5, 30, 7), (2, 5, 4, 4)]:
        x = levels(U8, *shape)
        assert_array_equal(model(x), block(x, reference))
    assert model.statistics.compiles == 1
