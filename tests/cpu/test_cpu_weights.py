"""A packed weight takes the place of its source, which is rebuilt when something needs it."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from cpu_support import assert_close, every_instruction_set, normal, open_cpu

import dmlx
from dmlx._ops.quantization import quantized_linear, unpacked
from fresh_process import run_python

pytestmark = pytest.mark.backends("cpu")


def convolution(channels, **geometry):
    return (1, channels, 6, 6), lambda x, w: dmlx.conv2d(x, w, stride=2, **geometry)


USES = {
    "matrix": ((150, 131), (3, 150), lambda x, w: x @ w),
    "transposed": ((131, 150), (3, 150), lambda x, w: x @ w.T),
    "batched linear": ((131, 150), (2, 3, 150), dmlx.linear),
    "batch": ((3, 140, 130), (3, 2, 140), lambda x, w: x @ w),
    "permuted batch": ((140, 3, 130), (3, 2, 140), lambda x, w: x @ w.transpose(1, 0, 2)),
    "reversed": ((150, 131), (3, 150), lambda x, w: x @ w[::-1]),
    "part": ((300, 131), (3, 150), lambda x, w: x @ w[:150]),
    "filters": ((70, 33, 3, 3), *convolution(33)),
    "small filters": ((140, 66, 1, 2), *convolution(66)),
    "grouped filters": ((210, 29, 3, 3), *convolution(87, groups=3)),
}


@every_instruction_set
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("holds", "precision"),
    [(np.float32, "float32"), (np.float16, "float32"), (np.float32, "float16")],
)
def test_a_constant_keeps_its_bits_after_a_compile(isa, use, holds, precision):
    shape, input_shape, function = USES[use]
    values = normal(*shape).astype(holds).astype(np.float32)
    graph = dmlx.Graph()
    x, w = graph.input("x", input_shape), graph.constant(values)
    graph.compile(function(x, w), open_cpu(isa), precision=precision)
    np.testing.assert_array_equal(graph.compile(w, "cpu")(normal(*input_shape)), values)


def random_bytes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype)


def every_finite_half(dtype, *shape):
    values = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    return np.resize(values[np.abs(values.astype(np.float32)) < np.inf], shape)


def blocks(dtype, bits, scale_type=np.float32):
    def product(x, levels, scales):
        scales = scales.astype(np.float32)
        return quantized_linear(x, unpacked(levels, bits), scales, dmlx.zeros_like(scales), 16)

    arrays = random_bytes(dtype, 301, 56 * bits), normal(301, 28).astype(scale_type)
    return arrays, normal(2, 448), product


def two_products(x, a, b):
    return dmlx.linear(x, a.astype(np.float32)) * dmlx.linear(x, b.astype(np.float32))


PACKED_FORMS = {
    "float16": ([every_finite_half(np.float16, 500, 131)], np.ones((2, 500), "e"), dmlx.matmul),
    "merged bfloat16": (
        [every_finite_half(ml_dtypes.bfloat16, 131, 500)[::step] for step in (1, -1)],
        normal(2, 500),
        two_products,
    ),
    "2 bits": blocks(np.uint8, 2),
    "4 bits": blocks(np.uint8, 4, np.float16),
    "4 signed bits": blocks(np.int8, 4),
    "8 signed bits": blocks(np.int8, 8),
    "by channel": (
        [random_bytes(np.uint8, 150, 4100), normal(4100)],
        normal(2, 150),
        lambda x, levels, scales: x @ dmlx.dequantize(levels, scales),
    ),
    "integer product": (
        [random_bytes(np.uint8, 150, 131)],
        random_bytes(np.uint8, 2, 150),
        dmlx.matmul_integer,
    ),
    "integer filters": (
        [random_bytes(np.int8, 70, 43, 3, 2)],
        random_bytes(np.uint8, 1, 43, 4, 4),
        dmlx.conv_integer,
    ),
}


@every_instruction_set
@pytest.mark.parametrize("form", PACKED_FORMS)
def test_what_a_packed_weight_was_made_from_keeps_its_bits(isa, form):
    arrays, x, function = PACKED_FORMS[form]
    graph = dmlx.Graph()
    constants = [graph.constant(array) for array in arrays]
    graph.compile(function(graph.input("x", x.shape, x.dtype), *constants), open_cpu(isa))
    for constant, array in zip(constants, arrays, strict=True):
        assert graph.compile(constant, "cpu")(x).tobytes() == array.tobytes()


@every_instruction_set
@pytest.mark.parametrize(
    ("dtype", "by_rows"), [(np.float32, True), (np.float32, False), (np.float16, True)]
)
def test_a_tied_table_is_held_once(isa, dtype, by_rows):
    values = normal(4099, 130).astype(dtype)
    graph = dmlx.Graph()
    table = graph.constant(values) if by_rows else graph.constant(values.T).T
    rows = dmlx.take(table, graph.input("tokens", ("count",), np.int32), axis=0)
    logits = dmlx.linear(rows[:2].astype(np.float32), table.astype(np.float32))
    program = graph.compile([rows, logits], open_cpu(isa))
    for tokens, copies in [(np.int32([4098, 0, -70, 64]), 1), (np.arange(4099, dtype=np.int32), 2)]:
        rows, logits = program(tokens)
        np.testing.assert_array_equal(rows, values[tokens])
        assert_close(logits, values[tokens[:2]].astype(float) @ values.T)
        assert program.memory.weights < (copies + 0.05) * values.nbytes


def test_a_tied_table_of_four_bits_is_held_once():
    packed, scales = random_bytes(np.uint8, 8200, 128), normal(8200, 8)
    values = (np.stack([packed & 15, packed >> 4], -1).reshape(-1, 256) - 8.0) * scales.repeat(
        32, 1
    )

    def model(x, tokens):
        levels = unpacked(x._graph.constant(packed), 4)
        logits = quantized_linear(x, levels, scales, dmlx.full_like(levels[:, :8], 8, "f"), 32)
        return logits, dmlx.take(packed, tokens, axis=0)

    x, tokens = normal(1, 256), np.int32([8199, 0, 77])
    program = dmlx.jit(model, device="cpu").specialize(x, tokens)
    logits, rows = program(x, tokens)
    assert_close(logits, x @ values.T)
    np.testing.assert_array_equal(rows, packed[tokens])
    assert program.memory.weights < 1.05 * (packed.nbytes + scales.nbytes)


def test_threads_compile_and_pickle_one_weight_at_once(monkeypatch):
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    a, w = normal(4, 200), normal(200, 200)
    graph = dmlx.Graph()
    y = graph.input("a", a.shape) @ w

    def work(turn):
        device = dmlx.Device("cpu", threads=1 + turn % 3)
        assert_close(pickle.loads(pickle.dumps(graph.compile(y, device)))(a), a.astype(float) @ w)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(24)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "layer",
    [
        "y @ values(np.float32, 1)",
        "dmlx.linear(y, values(np.float32, 1))",
        "y @ graph.constant(values(np.float16, 1)).astype(np.float32)",
        "y @ dmlx.dequantize(graph.constant(values(np.uint8, 256)), 0.5)",
        "dmlx.matmul_integer(y.astype(np.uint8), values(np.uint8, 256))",
    ],
)
def test_a_compile_leaves_memory_flat(layer):
    code = f"""
    def resident_pages():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1])
    generator = np.random.default_rng(0)
    def values(dtype, high):
        return (high * generator.random((1024, 1024), np.float32)).astype(dtype)
    graph = dmlx.Graph()
    y = graph.input("x", (1, 1, 1024))
    for _ in range(24):
        y = {layer}
    before = resident_pages()
    program = graph.compile(y, dmlx.Device("cpu", threads=2))
    print((resident_pages() - before) * os.sysconf("SC_PAGE_SIZE") / program.memory.weights)
    """
    assert float(run_python(code)) < 0.25
