"""The kernels of a language model's token: attention over a cache, and joined products."""

import numpy as np
import pytest
from vulkan_support import (
    assert_close,
    compile_function,
    disabled,
    gpu,
    normal,
    softmax,
    widened,
)

import dmlx
from dmlx._ops.quantization import quantized_linear

__all__ = ["disabled", "gpu"]

pytestmark = pytest.mark.backends("vulkan")


def attend(q, k, v, mask=None, causal=False):
    return dmlx.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True)


def attention(q, k, v, mask):
    q, k, v = widened(q, k, v)
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT / np.sqrt(q.shape[-1])
    return softmax(np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask) @ v


def heads(batch, count, shared, queries, keys, key_size, value_size, dtype=np.float32):
    shapes = (count, queries, key_size), (shared, keys, key_size), (shared, keys, value_size)
    return [normal(batch, *shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("disabled", "sizes", "dtype", "is_split"),
    [
        ("", (1, 4, 1, 1, 701, 64, 64), np.float16, True),
        ("subgroups", (1, 2, 1, 1, 701, 16, 16), np.float16, True),
        ("", (2, 6, 2, 3, 37, 24, 136), np.float32, False),
    ],
    indirect=["disabled"],
)
def test_few_queries_with_an_added_mask(gpu, sizes, dtype, is_split):
    arrays = [*heads(*sizes, dtype), normal(*sizes[:2], *sizes[3:5], dtype=dtype)]
    program = compile_function(attend, arrays, gpu)
    assert "[decoding by " in str(program)
    assert ("[merge splits" in str(program)) == is_split
    assert_close(program(*arrays), attention(*arrays))


def test_few_causal_queries(gpu):
    arrays = heads(1, 2, 2, 3, 300, 8, 8)
    program = compile_function(lambda *x: attend(*x, causal=True), arrays, gpu)
    assert_close(program(*arrays), attention(*arrays, np.tri(3, 300, dtype=bool)))


def test_keys_outside_the_visible_span_are_never_read(gpu):
    q, k, v = heads(2, 2, 1, 1, 600, 16, 16)
    places = np.arange(600)
    program = compile_function(
        lambda q, k, v, mask: attend(attend(q, k, v, mask), k, v, mask),
        [q, k, v, np.zeros((2, 1, 1, 600), bool)],
        gpu,
    )
    assert str(program).count("[visible keys") == 1
    for spans in [((0, 1), (0, 600)), ((599, 600), (17, 430))]:
        inside = np.array([(first <= places) & (places < end) for first, end in spans])
        mask = (inside & (places % 7 != 2))[:, None, None]
        stale = [np.where(inside[:, None, :, None], x, np.float32(np.nan)) for x in (k, v)]
        expected = attention(attention(q, k, v, mask), k, v, mask)
        assert_close(program(q, *stale, mask), expected)
    assert not program(q, k, v, np.zeros_like(mask)).any()


def test_a_cache_that_grows(gpu):
    graph = dmlx.Graph()
    q = graph.input("q", (1, 2, 1, 16))
    k, v = (graph.input(name, (1, 1, "keys", 16)) for name in "kv")
    program = graph.compile(attend(q, k, v), device=gpu)
    for keys in (5, 256, 257, 9000, 2):
        arrays = heads(1, 2, 1, 1, keys, 16, 16)
        assert_close(program(*arrays), attention(*arrays, np.ones(keys, bool)))


WIDTH, HEAD, CONTEXT = 72, 16, 5
GAINS, BIAS = normal(WIDTH), normal(8 * HEAD)
LEVELS = np.random.default_rng(0).integers(0, 16, (8 * HEAD, WIDTH), np.uint8)
SCALES = normal(8 * HEAD, 3) / 32
WEIGHTS = (LEVELS - np.float32(8)) * SCALES.repeat(32, 1)[:, :WIDTH]


def project(x, quantized=False):
    if isinstance(x, np.ndarray):
        return x / np.sqrt(np.mean(x * x) + 0.25) * GAINS @ WEIGHTS.T + BIAS
    x = dmlx.rms_norm(x, WIDTH, GAINS, 0.25)
    if quantized:
        return quantized_linear(x, LEVELS, SCALES, np.full_like(SCALES, 8), 32) + BIAS
    return dmlx.linear(x, WEIGHTS, BIAS)


def rotate_by_reversal(x, cos, sin):
    halves = x.reshape(-1, 2, HEAD // 2)
    return (halves * cos + halves[:, ::-1] * np.float32([[-1], [1]]) * sin).reshape(x.shape)


def kernels(program):
    return [line for line in str(program).splitlines() if line.startswith("wave ")]


@pytest.mark.parametrize(
    ("rotate", "quantized"), [(rotate_by_reversal, False), (dmlx.rotary_embedding, True)]
)
def test_norm_rotation_and_cache_write_join_the_product(gpu, rotate, quantized):
    def step(x, cos, sin, position, keys, values):
        y = project(x, quantized).reshape(8, 1, HEAD)
        return [
            rotate(y[:4], cos, sin),
            dmlx.index_copy(keys, 1, position, rotate(y[4:6], cos, sin)),
            dmlx.index_copy(values, 1, position, y[6:]),
        ]

    x, cos, sin = normal(1, WIDTH), normal(HEAD // 2), normal(HEAD // 2, seed=1)
    caches = [normal(2, CONTEXT, HEAD, seed=seed) for seed in range(2)]
    program = compile_function(step, [x, cos, sin, np.int32([0]), *caches], gpu)
    assert [": rms_norm" in line for line in kernels(program) if ": copy" not in line] == [True] * 3
    y = project(x.astype(np.float64)).reshape(8, 1, HEAD)
    y[:6] = rotate_by_reversal(y[:6], cos, sin)
    for position, place in [(3, 3), (-1, 4), (99, 4)]:
        expected = [y[:4], *widened(*caches)]
        expected[1][:, place], expected[2][:, place] = y[4:6, 0], y[6:, 0]
        results = program(x, cos, sin, np.int32([position]), *caches)
        for actual, wanted in zip(results, expected, strict=True):
            assert_close(actual, wanted)


def gate(y):
    first = y[:, : 4 * HEAD]
    return first / (1 + np.exp(-first)) * y[:, 4 * HEAD :]


def test_a_gate_joins_the_product(gpu):
    x = normal(1, WIDTH)
    program = compile_function(lambda x: gate(project(x)), [x], gpu)
    assert len(kernels(program)) == 1
    assert_close(program(x), gate(project(x.astype(np.float64))))


@pytest.mark.parametrize(
    "reader",
    [
        pytest.param(lambda y: y[:, :32] * y[:, 32:64] + y[:, 64:96], id="three views"),
        pytest.param(lambda y: y[:, 1:33] * y[:, 64:96], id="off the quads"),
        pytest.param(lambda y: y[:, :96] * y[:, 32:], id="more work"),
    ],
)
def test_readers_that_cannot_join_the_product(gpu, reader):
    x = normal(1, WIDTH)
    program = compile_function(lambda x: reader(project(x)), [x], gpu)
    assert len(kernels(program)) == 2
    assert_close(program(x), reader(project(x.astype(np.float64))))
