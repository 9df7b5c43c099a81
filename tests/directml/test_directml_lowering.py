"""What the lowering fuses, and its formulas on arbitrary bit patterns."""

import re

import ml_dtypes
import numpy as np
import pytest

import dmlx

# The two memory models lower alike.
pytestmark = pytest.mark.backends("directml:0", "directml:1")

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32]


def compile_for(device, function, *arrays, precision="float32"):
    graph = dmlx.Graph()
    inputs = [graph.input(f"x{i}", a.shape, a.dtype) for i, a in enumerate(arrays)]
    return graph.compile(function(*inputs), device, precision=precision)


def run(device, function, *arrays):
    return compile_for(device, function, *arrays)(*arrays)


def operators(program):
    return re.findall(r"= ([A-Z0-9_+]+)\(", str(program))


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def any_bits(dtype, count=400, seed=0):
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(seed).bytes(size), dtype)


def any_integers(dtype, seed):
    """Of every magnitude, and the limits."""
    limits = np.iinfo(dtype)
    values = any_bits(dtype, seed=seed) >> (any_bits(np.uint8, seed=seed + 9) % limits.bits).astype(
        dtype
    )
    values[:3] = limits.min, limits.max, 0
    return values


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(~np.isnan(actual), numbers)
    word = f"u{expected.itemsize}"
    np.testing.assert_array_equal(actual.view(word)[numbers], expected.view(word)[numbers])


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_common_layers_are_one_native_operator_each(device, precision):
    w1, w2, bias = random(4, 4, 3, 3) / 6, random(4, 4, 1, 1) / 2, random(4)

    def block(x):
        stem = dmlx.max_pool2d(dmlx.relu(dmlx.conv2d(x, w1, bias, padding=1)), 3, 2, 1)
        hidden = np.minimum(dmlx.relu(dmlx.conv2d(stem, w1, bias, padding=1)), 3)
        return dmlx.relu(dmlx.conv2d(hidden, w2, bias) + stem)

    x = random(1, 4, 6, 6)
    program = compile_for(device, block, x, precision=precision)
    assert [name for name in operators(program) if name != "CAST"] == [
        "CONVOLUTION+ACTIVATION_RELU",
        "MAX_POOLING2",
        "CONVOLUTION+ACTIVATION_RELU",
        "ELEMENT_WISE_MIN",
        "CONVOLUTION",
        "ELEMENT_WISE_ADD1+ACTIVATION_RELU",
    ]
    tolerance = 1e-4 if precision == "float32" else 2e-2
    np.testing.assert_allclose(program(x), run(dmlx.Device("cpu"), block, x), atol=tolerance)


def test_a_maximum_outside_a_layer_keeps_nan(device):
    x = np.array([np.nan, -1, 2], np.float32)
    program = compile_for(device, lambda x: np.maximum(x + x, 0), x)
    assert operators(program) == ["ELEMENT_WISE_ADD1+ACTIVATION_ELU"]
    assert_same_bits(program(x), np.array([np.nan, 0, 4], np.float32))


def test_half_precision_is_not_allowed_beside_float32_operators(device):
    x = random(4, 4)
    program = compile_for(device, lambda x: np.exp(x @ x), x, precision="float16")
    np.testing.assert_allclose(program(x), np.exp(x @ x), rtol=2e-2)  # the stand-in has rule 104


def test_float32_rounds_to_the_nearest_even_float16(device):
    with np.errstate(all="ignore"):
        low = any_bits(np.float16, 2000)
        ties = (low.astype(np.float32) + np.nextafter(low, np.float16(np.inf))) / 2
        specials = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 65519.9, 65520, -1e9, -(2**-25)])
        near = [np.nextafter(ties, np.float32(limit)) for limit in (0, np.inf)]
        values = np.concatenate([ties, *near, any_bits(np.float32), specials])
        expected = values.astype(np.float16)
    assert_same_bits(run(device, lambda x: x.astype(np.float16), values), expected)


@pytest.mark.parametrize("function", [np.sinh, np.cosh, np.arcsinh, np.arccosh, np.arctanh])
def test_hyperbolic_functions_are_accurate_everywhere(device, function):
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 500), np.linspace(0, 2, 500), [89.4, np.inf]])
    x = np.concatenate([sizes, -sizes, 1 + np.geomspace(1e-7, 1, 50)]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(run(device, function, x), expected, rtol=5e-7)


def test_views_bias_and_activation_cost_a_gemm_nothing(device):
    a, b, bias = random(5, 3), random(2, 4, 5), random(4)
    program = compile_for(device, lambda a, b: dmlx.sigmoid(a.T @ b.mT + bias), a, b)
    assert operators(program) == ["GEMM+ACTIVATION_SIGMOID"]
    np.testing.assert_allclose(program(a, b), 1 / (1 + np.exp(-a.T @ b.mT - bias)), atol=1e-6)


def test_half_precision_casts_only_at_the_ends(device):
    w, bias = random(8, 8) / 3, random(8)

    def layers(x):
        return np.maximum(x @ w + bias, 0) @ w + bias

    x = random(4, 8, seed=1)
    program = compile_for(device, layers, x, precision="float16")
    assert operators(program) == ["CAST", "GEMM+ACTIVATION_RELU", "GEMM", "CAST"]
    np.testing.assert_allclose(program(x), layers(x), atol=1e-2)


def test_half_precision_leaves_a_huge_addend_in_float32(device):
    x, mask = random(2, 2), np.array([0, -1e9], np.float32)
    program = compile_for(device, lambda x: x @ x + mask, x, precision="float16")
    np.testing.assert_allclose(program(x), x @ x + mask, rtol=1e-2, atol=1e-2)


def test_a_result_that_is_needed_twice_is_not_fused(device):
    def both(a):
        product = a @ a
        return [product, dmlx.tanh(product)]

    assert operators(compile_for(device, both, random(3, 3))) == ["GEMM", "ACTIVATION_TANH"]


def test_an_addend_that_varies_in_space_is_no_bias(device):
    def shifted(x):
        return dmlx.conv2d(x, np.ones((2, 1, 1, 1), np.float32)) + np.arange(2, dtype=np.float32)

    x = random(1, 1, 2, 2)
    program = compile_for(device, shifted, x)
    assert operators(program) == ["CONVOLUTION", "ELEMENT_WISE_ADD"]
    np.testing.assert_allclose(program(x), x.repeat(2, axis=1) + np.arange(2), atol=1e-6)


def test_gelu_is_native_only_where_the_level_has_it(device):
    names = operators(compile_for(device, dmlx.gelu, random(3)))
    assert (names == ["ACTIVATION_GELU"]) == (device.info.feature_level == "6_4")


def test_float64_arithmetic_is_refused_by_node_type_and_level(device):
    with pytest.raises(dmlx.UnsupportedError) as refusal:
        compile_for(device, lambda x: dmlx.sin(x) * x, np.ones(3))
    for part in ("sin float64(3,)", "multiply float64(3,)", f"level {device.info.feature_level}"):
        assert part in str(refusal.value)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_is_exact(device, dtype):
    a, b = any_integers(dtype, 1), any_integers(dtype, 2)
    b[0] = ~dtype(0)
    results = run(device, lambda a, b: [a // b, a % b, dmlx.fmod(a, b)], a, b)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(results, [a // b, a % b, np.fmod(a, b)], strict=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_powers_wrap_around(device, dtype):
    a, b = any_integers(dtype, 3), any_integers(dtype, 4) & np.iinfo(dtype).max
    results = run(device, lambda a, b: [a**b, a**7], a, b)
    np.testing.assert_array_equal(results, [a**b, a**7], strict=True)


@pytest.mark.parametrize("function", [np.fmod, np.remainder])
def test_float_remainders_are_exact_at_any_ratio(device, function):
    a, b = any_bits(np.float32, seed=5), any_bits(np.float32, seed=6)
    with np.errstate(all="ignore"):
        normal = ~(np.minimum(np.minimum(abs(a), abs(b)), abs(np.fmod(a, b))) < 2.0**-100)
        a, b = a[normal], b[normal]
        expected = function(a, b)
    assert_same_bits(run(device, function, a, b), expected)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_every_type_converts_to_float64(device, dtype):
    values = any_integers(dtype, 7) if dtype in INTEGERS else any_bits(dtype, 2000)
    with np.errstate(invalid="ignore"):
        expected = values.astype(np.float64)
    assert_same_bits(run(device, lambda x: x.astype(np.float64), values), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_float64_rounds_to_the_nearest_even(device, dtype):
    with np.errstate(all="ignore"):
        low = any_bits(dtype, 1000)
        ties = (low.astype(np.float64) + np.nextafter(low, dtype(np.inf))) / 2
        specials = [0.0, -0.0, np.inf, -np.inf, np.nan, 65520.0]
        values = np.concatenate([ties, np.nextafter(ties, 0), any_bits(np.float64), specials])
        expected = values.astype(dtype)
    assert_same_bits(run(device, lambda x: x.astype(dtype), values), expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_float64_truncates_to_integers(device, dtype):
    values = any_integers(dtype, 8) * 0.99
    assert_same_bits(run(device, lambda x: x.astype(dtype), values), values.astype(dtype))


@pytest.mark.parametrize("count", [1, 2, 37])
def test_a_scatter_combines_repeated_indices(device, count):
    rng = np.random.default_rng(count)
    x, updates = rng.integers(-9, 9, (2, 5, 3)), rng.integers(-9, 9, (2, count, 3))
    indices = rng.integers(-5, 5, count)
    expected = x.copy()
    np.add.at(expected, (slice(None), indices), updates)
    result = run(device, lambda x, i, u: dmlx.index_add(x, 1, i, u), x, indices, updates)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.transpose(x, (9, 1, 7, 3, 5, 4, 6, 2, 8, 0)) + 1,
        lambda x: x[:1, :, :1, :, :1, :, :1, :, :1] * x,
        lambda x: x[::-1, 1:, :, ::-1, :, :1, :, :, ::-1, 1:],
        lambda x: np.sum(x, axis=(0, 2, 4, 6, 8), dtype=np.int32),
        lambda x: np.pad(x, [(1, 0), *[(0, 0)] * 8, (0, 2)], constant_values=7),
        lambda x: np.concatenate([x, -x], axis=8),
        lambda x: x @ x,
    ],
    ids=["transpose", "broadcast", "slice", "sum", "pad", "concatenate", "matmul"],
)
def test_ranks_above_eight(device, function):
    x = np.arange(2**10, dtype=np.int32).reshape((2,) * 10)
    np.testing.assert_array_equal(run(device, function, x), function(x), strict=True)


def test_an_integer_matmul_is_summed_in_parts_that_fit(device, monkeypatch):
    monkeypatch.setenv("DMLX_DIRECTML_MAX_BUFFER", str(2**16))
    small = dmlx.Device(device.info.id, min_feature_level="3_0")  # not the shared handle
    a = any_bits(np.int32, 20 * 50).reshape(20, 50)
    program = compile_for(small, lambda a: a @ a.T, a)
    assert operators(program).count("REDUCE") == 2
    np.testing.assert_array_equal(program(a), a @ a.T)


@pytest.mark.backends("directml:0")
def test_weights_repeated_past_the_element_limit_make_one_product(device):
    x, w, bias = random(4096, 1, 1024), random(1024, 1024, seed=1) / 32, random(1024)
    program = compile_for(device, lambda x: x @ w + bias, x)
    assert operators(program) == ["GEMM"]
    np.testing.assert_allclose(program(x)[:, 0], x[:, 0] @ w + bias, atol=2e-5)
