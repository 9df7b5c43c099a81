"""Each kernel variant and fallback tier, against float64."""

import contextlib
import math

import numpy as np
import pytest
from vulkan_support import (
    assert_close,
    compile_function,
    convolve,
    disabled,
    gpu,
    normal,
    run,
    softmax,
    widened,
    without,
)

import dmlx

__all__ = ["disabled", "gpu"]
pytestmark = pytest.mark.backends("vulkan")


def uses_matrix_units(gpu, disabled, dtype):
    return dtype == np.float16 and gpu.info.supports_matrix_units and not disabled


@without("", "cooperative_matrix", "float16")
def test_float16_product_takes_the_best_tier_that_is_left(gpu, disabled):
    arrays = normal(70, 48, dtype=np.float16), normal(48, 40, dtype=np.float16)
    program = compile_function(lambda a, b: a @ b, arrays, gpu)
    tier = "cooperative" if uses_matrix_units(gpu, disabled, np.float16) else "registers"
    assert f"[{tier} " in str(program)
    assert_close(program(*arrays), np.matmul(*widened(*arrays)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("m", "n", "k", "weights"),
    [
        (5, 3, 7, "input"),
        (5, 3, 7, "constant"),
        (37, 52, 44, "input"),
        (130, 136, 72, "constant"),
        (16, 24, 3000, "input"),
        (300, 8, 16, "constant"),
    ],
)
def test_product_with_epilogue(gpu, dtype, m, n, k, weights):
    a, b, c = normal(m, k, dtype=dtype), normal(k, n, dtype=dtype), normal(m, n, dtype=dtype)
    if weights == "input":
        actual = run(lambda a, b, c: dmlx.relu(a @ b + c), a, b, c, device=gpu)
    else:
        actual = run(lambda a, c: dmlx.relu(a @ b + c), a, c, device=gpu)
    assert_close(actual, np.maximum(np.matmul(*widened(a, b)) + c, 0))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_product_of_views_with_broadcast_batches(gpu, dtype):
    a, b = normal(2, 1, 24, 19, dtype=dtype), normal(3, 21, 25, dtype=dtype)

    def product(a, b):
        return np.swapaxes(a, 2, 3)[:, :, ::-1] @ np.swapaxes(b, 1, 2)[:, 1:]

    assert_close(run(product, a, b, device=gpu), product(*widened(a, b)))


def test_deep_product_is_split_among_work_groups(gpu):
    arrays = normal(8, 60000), normal(60000, 8)
    program = compile_function(lambda a, b: a @ b, arrays, gpu)
    assert " split " in str(program)
    assert_close(program(*arrays), np.matmul(*widened(*arrays)))


@without("", "subgroups")
@pytest.mark.parametrize(("m", "n", "k"), [(1, 70, 576), (3, 5, 1501)])
def test_few_rows_take_a_kernel_of_their_own(gpu, m, n, k):
    x, weights, bias = normal(m, k), normal(k, n), normal(n)
    program = compile_function(lambda x: x @ weights + bias, [x], gpu)
    assert "[rows " in str(program)
    assert_close(program(x), np.matmul(*widened(x, weights)) + bias)
    program = compile_function(lambda x, w: x @ w.T + bias, [x, weights.T], gpu)
    assert "[vector " in str(program)
    assert_close(program(x, weights.T), np.matmul(*widened(x, weights)) + bias)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "stride", "padding", "dilation", "groups"),
    [
        ((2, 3, 17, 15), (16, 3, 7, 7), 2, 3, 1, 1),
        ((2, 16, 9, 11), (24, 16, 3, 3), 1, 2, 2, 1),
        ((1, 24, 9, 8), (12, 12, 1, 1), 1, 0, 1, 2),
        ((2, 32, 37, 35), (32, 1, 3, 3), 1, 1, 1, 32),
        ((2, 32, 37, 35), (32, 1, 3, 3), 2, 1, 1, 32),
        ((1, 3, 12, 12), (6, 1, 8, 8), 1, 2, 1, 3),
    ],
)
def test_convolution(gpu, dtype, x_shape, w_shape, stride, padding, dilation, groups):
    x, w = normal(*x_shape, dtype=dtype), normal(*w_shape, dtype=dtype)
    bias = normal(w_shape[0], dtype=dtype)
    actual = run(
        lambda x: dmlx.conv2d(x, w, bias, stride, padding, dilation, groups), x, device=gpu
    )
    expected = convolve(*widened(x, w), stride, padding, dilation, groups) + bias[:, None, None]
    assert_close(actual, expected)


@pytest.mark.parametrize(
    ("disabled", "dtype", "queries", "causal"),
    [
        ("", np.float16, 37, False),
        ("", np.float16, 150, True),
        ("", np.float32, 1, False),
        ("cooperative_matrix", np.float16, 5, True),
        ("subgroups", np.float32, 3, False),
    ],
    indirect=["disabled"],
)
def test_attention(gpu, disabled, dtype, queries, causal):
    q = normal(1, 2, queries, 16, dtype=dtype)
    k, v = normal(1, 1, 150, 16, dtype=dtype), normal(1, 1, 150, 32, dtype=dtype)
    mask = np.where(np.tri(queries, 150), 0, -np.inf) if causal else normal(queries, 150)
    mask = mask.astype(dtype)

    def attend(q, k, v):
        given = None if causal else mask
        return dmlx.scaled_dot_product_attention(q, k, v, given, is_causal=causal, enable_gqa=True)

    program = compile_function(attend, [q, k, v], gpu)
    assert ("cooperative" in str(program)) == uses_matrix_units(gpu, disabled, dtype)
    expected = softmax(q.astype(np.float64) @ k.swapaxes(2, 3) / 4 + mask) @ v
    assert_close(program(q, k, v), expected)


@without("", "fragment_layout", "fragment_layout,cooperative_matrix2")
@pytest.mark.parametrize(("head", "hiding"), [(40, None), (16, "causal"), (72, "mask")])
def test_attention_whose_scores_keep_rising(gpu, disabled, head, hiding):
    """On matrix units, a row's weights are relative to a score that lags behind its largest."""
    q, k, v = (normal(1, 3, 139, head, seed=seed) for seed in range(3))
    q[..., 0] = np.linspace(-2, 6, 139)
    k[..., 0] = np.arange(139) / 3
    arrays = [x.astype(np.float16) for x in (q, k, v)]
    seen = np.tri(139, dtype=bool) if hiding == "causal" else np.ones((139, 139), bool)
    if hiding == "mask":
        seen = np.tri(139, k=5, dtype=bool).T

    def attend(q, k, v):
        mask = seen if hiding == "mask" else None
        return dmlx.scaled_dot_product_attention(q, k, v, mask, is_causal=hiding == "causal")

    program = compile_function(attend, arrays, gpu)
    assert ("cooperative" in str(program)) == gpu.info.supports_matrix_units
    q, k, v = widened(*arrays)
    scores = np.where(seen, q @ k.swapaxes(2, 3) / np.sqrt(head), -np.inf)
    assert_close(program(*arrays), softmax(scores) @ v)


def test_attention_with_a_large_head_keeps_scores_beyond_float16(gpu):
    q, k, v = (normal(1, 1, 70, 192, seed=seed) for seed in range(3))
    q[..., 0], k[..., 0] = 300, 300
    arrays = [x.astype(np.float16) for x in (q, k, v)]
    program = compile_function(dmlx.scaled_dot_product_attention, arrays, gpu)
    assert ("softmax" in str(program)) == gpu.info.supports_matrix_units
    q, k, v = widened(*arrays)
    expected = softmax(q @ k.swapaxes(2, 3) / np.sqrt(192)) @ v
    # Float32 rounds such a score by about 0.003 at each of its terms.
    np.testing.assert_allclose(program(*arrays), expected, atol=0.01)


@without("", "subgroups")
@pytest.mark.parametrize(
    ("shape", "axis"), [((9, 768), 1), ((3, 20001), 1), ((2, 50, 7), 1), ((300000,), 0)]
)
def test_softmax_of_any_length(gpu, shape, axis):
    x = normal(*shape) * 3
    actual = run(lambda x: dmlx.softmax(x, axis=axis), x, device=gpu)
    assert_close(actual, softmax(*widened(x), axis))


@without("", "subgroups")
def test_layer_norm_far_from_zero(gpu):
    x, weight = normal(5, 1000, dtype=np.float16) + 100, normal(1000, dtype=np.float16)
    actual = run(lambda x: dmlx.layer_norm(x, (1000,), weight), x, device=gpu)
    centred = x - x.mean(1, keepdims=True, dtype=np.float64)
    assert_close(actual, centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * weight)


@pytest.mark.parametrize(("shape", "axis"), [((3_000_001,), 0), ((70001, 3), 0), ((2, 40000), 1)])
def test_reductions_in_several_passes(gpu, shape, axis):
    x = np.round(normal(*shape) * 2) + 5  # with many ties
    mean, first = run(lambda x: [x.mean(axis), np.argmax(x, axis)], x, device=gpu)
    assert_close(mean, x.mean(axis, dtype=np.float64))
    np.testing.assert_array_equal(first, x.argmax(axis))


def test_scan_and_sort_in_several_passes(gpu):
    x = (normal(2, 5001, 3) * 50).astype(np.int32)
    sums, order = run(lambda x: [np.cumsum(x, 1), np.argsort(x, 1)], x, device=gpu)
    np.testing.assert_array_equal(sums, np.cumsum(x, 1))
    np.testing.assert_array_equal(order, np.argsort(x, 1, kind="stable"))


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.int64])
def test_contended_scatter_loses_no_update(gpu, dtype):
    x, indices, ones = np.zeros(7, dtype), np.arange(700) % 7, np.ones(700, dtype)
    actual = run(lambda x, i, u: dmlx.index_add(x, 0, i, u), x, indices, ones, device=gpu)
    np.testing.assert_array_equal(actual, np.full(7, 100, dtype))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_sign_tests_of_whole_vectors_and_reversed_views(gpu, dtype):
    """Both have tripped NVIDIA's shader compiler."""
    x = (normal(6, 8) * 9).astype(dtype)

    def function(x):
        return [x < 0, np.signbit(x), x % 3, x[::-1, ::-1] + x]

    for actual, expected in zip(run(function, x, device=gpu), function(x), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "is_set",
    [
        lambda x, flags: x != 0,
        lambda x, flags: ~(x == 0),
        lambda x, flags: flags & (x != 0),
        lambda x, flags: flags | x[None].any(0),
    ],
)
def test_costly_work_on_a_comparison_with_zero(gpu, is_set):
    """NVIDIA's shader compiler has taken the comparison as always false."""
    x, flags, scale = normal(16, 48).round(), normal(16, 1) > 0, np.array(1.75, np.float32)

    def function(x, flags, scale):
        return is_set(x, flags).astype(np.float32) / scale

    assert_close(run(function, x, flags, scale, device=gpu), function(x, flags, scale))


@without("", "float16")
def test_gelu_of_every_float16(gpu):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        exact = wide * np.vectorize(math.erfc)(-wide / math.sqrt(2)) / 2
        allowed = 0.6 * np.spacing(abs(exact).astype(np.float16)).astype(np.float64)
    actual, finite = run(dmlx.gelu, x, device=gpu), np.isfinite(x)
    np.testing.assert_array_equal(actual[~finite], exact[~finite])
    assert (abs(actual[finite] - exact[finite]) <= allowed[finite]).all()


def test_float16_conversions_are_exact(gpu):
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16)
    halves = np.concatenate([halves, -halves])
    widened_halves = run(lambda x: x.astype(np.float32), halves, device=gpu)
    np.testing.assert_array_equal(widened_halves, halves.astype(np.float32))

    ties = (widened_halves[:0x7BFF] + widened_halves[1:0x7C00]) / 2
    extremes = np.float32([65519.9, 65520, 1e38, np.inf, np.nan])
    x = np.concatenate([ties, -np.nextafter(ties, 0), np.nextafter(ties, 1e9), extremes])
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16)
    np.testing.assert_array_equal(run(lambda x: x.astype(np.float16), x, device=gpu), expected)


@pytest.mark.parametrize(
    ("disabled", "dtype", "cause"),
    [("float64", np.float64, "no float64"), ("atomics64", np.int64, "64-bit atomic")],
    indirect=["disabled"],
)
def test_missing_capability_is_named(gpu, dtype, cause):
    x = np.zeros(3, dtype)
    with pytest.raises(dmlx.UnsupportedError, match=cause):
        run(lambda x, i: dmlx.index_add(x, 0, i, x), x, np.zeros(3, np.int32), device=gpu)


def test_tuning_keeps_the_result(gpu):
    x, weights = normal(2, 300), normal(300, 40)
    programs = [compile_function(lambda x: x @ weights, [x], gpu, tune=True) for _ in range(2)]
    assert str(programs[0]) == str(programs[1])
    assert_close(programs[0](x), np.matmul(*widened(x, weights)))


@pytest.mark.parametrize("seed", range(4))
def test_products_of_random_sizes(gpu, seed):
    """The sizes decide the tiles. A real GPU has more of them to choose from, and more time."""
    random = np.random.default_rng(seed)
    is_software = gpu.info.type == "software"
    for _ in range(1 if is_software else 8):
        m, n, k = np.exp2(random.uniform(2, 7.5 if is_software else 11.5, 3)).astype(int).tolist()
        n, k = (size + -size % int(random.choice([1, 4, 8, 8])) for size in (n, k))
        dtype = [np.float16, np.float32][seed % 2]
        a, b = normal(m, k, dtype=dtype), normal(n, k, dtype=dtype)
        assert_close(run(lambda a, b: a @ b.T, a, b, device=gpu), np.matmul(*widened(a, b.T)))


@without("", "fragment_layout")
def test_largest_tiles_with_a_long_epilogue(gpu):
    """Registers run out here, which is where drivers go wrong."""
    sizes = [(25088, 512, 128), (6272, 1024, 512), (25088, 128, 512)]
    for m, n, k in [(392, 512, 128)] if gpu.info.type == "software" else sizes:
        a, b, c = (normal(*shape, dtype=np.float16) for shape in [(m, k), (k, n), (m, n)])

        def layer(a, c, b=b, n=n):
            return np.maximum((a @ b + normal(n)) + (c + normal(n, seed=1)), 0)

        actual = run(lambda a, c: layer(a, c).astype(np.float16), a, c, device=gpu)
        assert_close(actual, layer(*widened(a, c)))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_the_parts_of_a_wide_concatenation_share_pipelines(device, dtype, monkeypatch):
    totals = []

    @contextlib.contextmanager
    def count_compiles():
        yield lambda done, total: totals.append(total)

    def join(x):
        return np.concatenate([x[:, : 3 + 4 * (i % 5)] - (i << 30) for i in range(1, 201)], 1)

    monkeypatch.setattr("dmlx._runtime.program.compile_progress", count_compiles)
    x = np.arange(2 * 21).reshape(2, 21).astype(dtype)
    np.testing.assert_array_equal(dmlx.jit(join, device=device)(x), join(x), strict=True)
    assert 0 < max(totals) < 10
