"""Arithmetic, activations, views and data movement, against NumPy."""

import numpy as np
import pytest
from pydirectml_harness import assert_close, assert_same, described, run, uniform

import dmlx.pydirectml as dml

FLOAT32 = dml.TensorDataType.FLOAT32


def test_operators_between_expressions_and_numbers(device):
    def formulas(a, b):
        total = a
        total += b
        total *= 2.0
        pairs = [a + b, a - b, a * b, a / b, -a, total]
        return [*pairs, a + 2, a - 2, a * 2, a / 2, 2 + a, 2 - a, np.float32(2) * a, 2 / b]

    a, b = uniform(2, 5), uniform(2, 5, seed=1) + 2
    expected = [a + b, a - b, a * b, a / b, -a, (a + b) * 2, a + 2, a - 2, a * 2, a / 2]
    expected += [2 + a, 2 - a, 2 * a, 2 / b]
    for actual, wanted in zip(run(device, formulas, a, b), expected, strict=True):
        assert_close(actual, wanted)


def test_arithmetic_functions(device):
    a, b = uniform(1, 2, 3, 4), uniform(1, 2, 3, 4, seed=1) + 2
    functions = (dml.add, dml.subtract, dml.multiply, dml.divide)
    results = run(device, lambda x, y: [function(x, y) for function in functions], a, b)
    for actual, wanted in zip(results, [a + b, a - b, a * b, a / b], strict=True):
        assert_close(actual, wanted)


def test_integer_division_and_remainder_go_toward_zero(device):
    a, b = np.int32([7, -7, 7, -7]), np.int32([2, 2, -2, -2])
    quotient, remainder = run(device, lambda x, y: [x / y, x % y], a, b)
    assert_same(quotient, np.int32([3, -3, -3, 3]))
    assert_same(remainder, np.int32([1, -1, 1, -1]))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_activation_functions(device):
    x = 3 * uniform(1, 1, 4, 6)
    cases = {
        dml.activation_identity: x,
        dml.activation_relu: np.maximum(x, 0),
        dml.activation_sigmoid: 1 / (1 + np.exp(-x)),
        dml.activation_tanh: np.tanh(x),
        dml.activation_soft_max: softmax(x),
        lambda v: dml.activation_linear(v, 2, -1): 2 * x - 1,
    }
    results = run(device, lambda v: [function(v) for function in cases], x)
    for actual, wanted in zip(results, cases.values(), strict=True):
        assert_close(actual, wanted)


def test_fused_activations(device):
    x, a, b = 3 * uniform(3, 8), 0.75, 1.5
    cases = {
        "ELU": np.where(x >= 0, x, a * np.expm1(x)),
        "HARD_SIGMOID": np.clip(a * x + b, 0, 1),
        "IDENTITY": x,
        "LEAKY_RELU": np.where(x >= 0, x, a * x),
        "LINEAR": a * x + b,
        "PARAMETRIC_SOFTPLUS": a * np.log1p(np.exp(b * x)),
        "RELU": np.maximum(x, 0),
        "SCALED_ELU": b * np.where(x > 0, x, a * np.expm1(x)),
        "SCALED_TANH": a * np.tanh(b * x),
        "SHRINK": np.select([x < -b, x > b], [x + a, x - a]),
        "SIGMOID": 1 / (1 + np.exp(-x)),
        "SOFTMAX": softmax(x),
        "SOFTPLUS": np.log1p(np.exp(a * x)) / a,
        "SOFTSIGN": x / (1 + abs(x)),
        "TANH": np.tanh(x),
        "THRESHOLDED_RELU": np.where(x > a, x, 0),
    }
    fused = [dml.FusedActivation(dml.OperatorType[f"ACTIVATION_{name}"], a, b) for name in cases]
    results = run(device, lambda u, v: [dml.add(u, v, each) for each in fused], x / 2, x / 2)
    for actual, wanted in zip(results, cases.values(), strict=True):
        assert_close(actual, wanted)


def test_value_scale_2d(device):
    x = uniform(2, 3, 2, 2)
    actual = run(device, lambda v: dml.value_scale_2d(v, 2, [1, 2, 3]), x)
    assert_close(actual, 2 * x + np.reshape([1, 2, 3], (3, 1, 1)))


@pytest.mark.parametrize(
    ("sizes", "strides"),
    [([2, 3, 4], [0, 1, 0]), ([4, 3], [1, 4]), ([3, 2], [5, 2]), ([4, 3], [1, 1])],
    ids=["broadcast", "transposed", "gaps", "overlapping"],
)
def test_an_input_is_read_through_its_strides(device, sizes, strides):
    desc = dml.TensorDesc(FLOAT32, sizes, strides)
    buffer = uniform(desc.total_tensor_size_in_bytes // 4)
    expected = np.lib.stride_tricks.as_strided(buffer, sizes, np.multiply(strides, 4))
    assert_same(run(device, dml.activation_identity, (desc, buffer)), expected)


def test_an_interleaved_input_is_nhwc_in_memory(device):
    image = uniform(2, 4, 5, 3)
    desc = dml.TensorDesc(FLOAT32, [2, 3, 4, 5], dml.TensorPolicy.interleaved_channel)
    assert_same(run(device, dml.activation_identity, (desc, image)), image.transpose(0, 3, 1, 2))


def test_reinterpret_sees_the_buffer_and_not_the_previous_view(device):
    def views(x):
        transposed = dml.reinterpret(-x, FLOAT32, [4, 3], [1, 4])
        again = dml.reinterpret(transposed, FLOAT32, [2, 5], None)
        copied = dml.reinterpret(dml.activation_identity(transposed), FLOAT32, [12], None)
        return [transposed, again, again * 2, copied]

    x = uniform(3, 4)
    first_ten = -x.ravel()[:10].reshape(2, 5)
    expected = [-x.T, first_ten, 2 * first_ten, -x.T.ravel()]
    for actual, wanted in zip(run(device, views, x), expected, strict=True):
        assert_same(actual, wanted)


@pytest.mark.parametrize(
    ("old", "new"), [("f4", "u4"), ("f4", "u1"), ("u1", "i4"), ("i2", "u4"), ("i4", "i2")]
)
def test_reinterpret_keeps_the_bytes(device, old, new):
    x = uniform(6).view(old)
    desc = described(x.view(new))

    def retyped(v):
        view = dml.reinterpret(v, desc.data_type, desc.sizes, None)
        return [view, dml.activation_identity(view)]

    for actual in run(device, retyped, x):
        assert_same(actual, x.view(new))


def test_slice_with_negative_strides_starts_at_the_far_end(device):
    x = uniform(1, 4, 6)
    actual = run(device, lambda v: dml.slice(v, [0, 0, 1], [1, 4, 4], [1, -2, 3]), x)
    assert_same(actual, x[:, [3, 1]][:, :, [1, 4]])


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        (dml.PaddingMode.CONSTANT, {"constant_values": 2.5}),
        (dml.PaddingMode.EDGE, {"mode": "edge"}),
        (dml.PaddingMode.REFLECTION, {"mode": "reflect"}),
    ],
)
def test_padding(device, mode, options):
    x = uniform(1, 2, 3, 4)
    actual = run(device, lambda v: dml.padding(v, mode, 2.5, [0, 0, 2, 0], [0, 1, 1, 3]), x)
    assert_same(actual, np.pad(x, [(0, 0), (0, 1), (2, 1), (0, 3)], **options))


def test_join(device):
    parts = [uniform(2, size, 3) for size in (1, 4, 2)]
    assert_same(run(device, lambda *v: dml.join(v, 1), *parts), np.concatenate(parts, 1))


@pytest.mark.parametrize(
    ("sizes", "indices", "axis", "dimensions", "result"),
    [
        ((3, 2), np.uint32([[0, 1, 1, 2]]), 0, 1, (4, 2)),
        ((1, 3, 3), np.int32([[[0, -1]]]), 2, 2, (3, 1, 2)),
        ((1, 3, 2), np.int64([[[0, 1], [1, 2]]]), 1, 2, (2, 2, 2)),
        ((2, 3, 4), np.uint32([[[2]]]), 1, 0, (1, 2, 4)),
    ],
)
def test_gather(device, sizes, indices, axis, dimensions, result):
    x = uniform(*sizes)
    bound = (described(indices), indices)
    actual = run(device, lambda v, i: dml.gather(v, i, axis, dimensions), x, bound)
    assert_same(actual, np.take(x, indices.ravel(), axis).reshape(result))


@pytest.mark.parametrize("shape", [(1, 2, 3, 4), (1, 2, 2, 3, 4)])
def test_up_sample_2d(device, shape):
    def stretched(row, factor):
        centres = (np.arange(len(row) * factor) + 0.5) / factor - 0.5
        return np.interp(centres, np.arange(len(row)), row)

    x, scale = uniform(*shape), dml.Size2D(3, 2)
    nearest, linear = run(
        device, lambda v: [dml.up_sample_2d(v, scale, mode) for mode in dml.InterpolationMode], x
    )
    assert_same(nearest, x.repeat(2, -2).repeat(3, -1))
    taller = np.apply_along_axis(stretched, -2, x, 2)
    assert_close(linear, np.apply_along_axis(stretched, -1, taller, 3))
