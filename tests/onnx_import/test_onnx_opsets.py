"""Older opsets' forms, and options that ONNX's node tests leave out."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from onnx.reference import ReferenceEvaluator

import dmlx
from dmlx.onnx import backend
from onnx_import import against_runtime
from onnx_import.onnx_text import load, normal, parse

X = normal(2, 3, 4)
ROW = np.float32([[[[0, 4]]]])
EXP = np.exp(X)
STATISTICS = [normal(3, 4, seed=seed) ** 2 for seed in range(4)]

# opset, operator, attributes, inputs, expected
OLD_FORMS = [
    (7, "Clip", {"max": 0.5}, [X], np.minimum(X, 0.5)),
    (7, "Clip", {"min": 0.0}, [X.astype("f2")], np.maximum(X, 0).astype("f2")),
    (7, "Pad", {"pads": [0, 0, 1, 0, 0, -3], "value": 2.0}, [X], np.insert(X[..., :1], 0, 2, 2)),
    (7, "Slice", {"starts": [1], "ends": [2**63 - 1], "axes": [2]}, [X], X[..., 1:]),
    (7, "Split", {"split": [3], "axis": 1}, [X], X),
    (7, "Squeeze", {"axes": [0]}, [X[None, None]], X[None]),
    (7, "Unsqueeze", {"axes": [4, 0]}, [X], X[None, ..., None]),
    (7, "ReduceSum", {"axes": [0, 2], "keepdims": 0}, [X], X.sum((0, 2))),
    (7, "ReduceMean", {}, [X], X.mean(keepdims=True)),
    (7, "Softmax", {}, [X], EXP / EXP.sum((1, 2), keepdims=True)),
    (7, "TopK", {"k": 2}, [X], -np.sort(-X)[..., :2]),
    (7, "Dropout", {"ratio": 0.9}, [X], X),
    (7, "Upsample", {"scales": [1.0, 1.0, 2.0]}, [X], X.repeat(2, 2)),
    (
        7,
        "BatchNormalization",
        {"spatial": 0, "epsilon": 0.5},
        [X, *STATISTICS],
        (X - STATISTICS[2]) / np.sqrt(STATISTICS[3] + 0.5) * STATISTICS[0] + STATISTICS[1],
    ),
    (
        10,
        "Resize",
        {"mode": "linear"},
        [ROW, np.float32([1, 1, 1, 2])],
        np.float32([[[[0, 2, 4, 4]]]]),
    ),
    (
        19,  # the last window holds 3 and a place that only ceil_mode adds
        "AveragePool",
        {
            "kernel_shape": [2],
            "strides": [2],
            "dilations": [2],
            "ceil_mode": 1,
            "count_include_pad": 1,
        },
        [np.float32([[[1, 2, 3, 4]]])],
        np.float32([[[2, 3]]]),
    ),
    (10, "Resize", {}, [X, np.float32([1, 1.5, 0.6])], X[:, [0, 0, 1, 2]][..., [0, 2]]),
    (11, "MaxPool", {"kernel_shape": [4], "auto_pad": ""}, [X], X.max(2, keepdims=True)),
    (13, "Slice", {}, [X, [-9], [-9], [2], [-1]], X[..., :1]),
    (13, "Concat", {"axis": 1}, [np.float32([]), X], X),
    (13, "Div", {}, [np.int32([-7, 7, -6]), np.int32([2, -2, 2])], np.int32([-3, -3, -3])),
    (
        18,
        "GroupNormalization",
        {"num_groups": 1, "epsilon": 0.0},
        [X, np.float32([2]), np.float32([1])],
        (X - X.mean((1, 2), keepdims=True)) / X.std((1, 2), keepdims=True) * 2 + 1,
    ),
]


def node_of(op, attributes, inputs, outputs=1):
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    return helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)


@pytest.mark.parametrize(
    ("opset", "op", "attributes", "inputs", "expected"),
    OLD_FORMS,
    ids=[f"{op}-{opset}" for opset, op, *_ in OLD_FORMS],
)
def test_forms(opset, op, attributes, inputs, expected):
    [result] = backend.run_node(node_of(op, attributes, inputs), inputs, opset_version=opset)
    assert_allclose(result, expected, atol=1e-5, strict=True)


def test_shape_arithmetic_agrees_with_the_device():
    """Constants are worked out by NumPy while importing, and inputs by the backend."""
    a, b = np.int64([-7, 7, -6, 5, 0, -(2**63)]), np.int64([2, -2, 2, 0, 3, -1])
    for op in ("Div", "Mod", "Mod <fmod = 1>", "Max", "Sub", "Clip"):
        node = f"y = {op}(a, b)" if op != "Clip" else "c = ReduceMin(b) y = Clip(a, c)"
        folded = load(f"g () => (int64[6] y) {{ {node} }}", a=a, b=b)()
        computed = load(f"g (int64[6] a, int64[6] b) => (int64[6] y) {{ {node} }}")(a, b)
        assert_array_equal(folded, computed, op, strict=True)


@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize(("parts", "length", "axis"), [(2, None, 1), (1, 9, 2), (2, 4, -2)])
def test_two_sided_fourier_transforms(device, inverse, parts, length, axis):
    x = normal(2, 10, 7, parts)
    inputs = [x, length, axis]
    node = node_of("DFT", {"inverse": inverse}, inputs)
    [y] = backend.run_node(node, [value for value in inputs if value is not None], device)
    transform = np.fft.ifft if inverse else np.fft.fft
    expected = transform(x @ np.array([1, 1j])[:parts], length, axis % x.ndim)
    assert_allclose(y, np.stack([expected.real, expected.imag], -1), atol=1e-5)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("length", [1 << 16, 44_100, 10_007])
def test_a_long_fourier_transform_needs_no_square_table(device, length):
    x = normal(1, length, 1)
    [y] = backend.run_node(node_of("DFT", {"onesided": 1}, [x]), [x], device)
    expected = np.fft.rfft(x[..., 0].astype(float))
    assert_allclose(y @ np.array([1, 1j]), expected, rtol=0, atol=1e-6 * abs(expected).max())


def random_window(rng, op):
    rank = rng.integers(1, 4)
    kernel = rng.integers(1, 4, rank)
    attributes = {"kernel_shape": kernel, "strides": rng.integers(1, 4, rank)}
    if op == "Conv" and rng.random() < 0.5:
        attributes["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER"]))
    else:
        attributes["pads"] = rng.integers(0, np.tile(kernel, 2))
    if op.startswith("Conv"):
        attributes["dilations"] = rng.integers(1, 3, rank)
    weights = [normal(2, 2, *kernel), normal(2)] if op.startswith("Conv") else []
    return attributes, [normal(1, 2, *rng.integers(5, 8, rank)), *weights]


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "AveragePool"])
def test_random_windows_match_onnxs_reference(op):
    rng = np.random.default_rng(0)
    for _ in range(12):
        attributes, inputs = random_window(rng, op)
        node = node_of(op, attributes, inputs)
        [expected] = ReferenceEvaluator(node).run(None, dict(zip(node.input, inputs, strict=True)))
        assert_allclose(backend.run_node(node, inputs)[0], expected, atol=1e-4, err_msg=str(node))


def test_a_recurrent_layers_activations_clip_and_lengths():
    x, w, r = normal(3, 2, 4), normal(2, 5, 4), normal(2, 5, 5)
    lengths = np.int32([3, 2])
    attributes = {
        "direction": "bidirectional",
        "activations": ["LeakyRelu", "Affine"],
        "activation_alpha": [0.1, 2.0],
        "activation_beta": [0.5],
        "clip": 1.5,
    }
    node = node_of("RNN", attributes, [x, w, r, None, lengths], outputs=2)
    y, last = backend.run_node(node, [x, w, r, lengths])
    expected = np.zeros((3, 2, 2, 5))
    for way, activation in enumerate([lambda v: np.maximum(v, 0.1 * v), lambda v: 2 * v + 0.5]):
        for row, length in enumerate(lengths):
            h = np.zeros(5)
            for t in range(length)[:: 1 - 2 * way]:
                h = activation(np.clip(w[way] @ x[t, row] + r[way] @ h, -1.5, 1.5))
                expected[t, way, row] = h
            assert_allclose(last[way, row], h, atol=1e-5)
    assert_allclose(y, expected, atol=1e-5)


def test_an_lstms_clip_spares_its_memory_as_in_onnx_runtime(device):
    inputs = [abs(normal(30, 2, 2)), 2 * abs(normal(1, 12, 2)), normal(1, 12, 3)]
    against_runtime.check(device, "LSTM", inputs, 3, "", hidden_size=3, clip=0.6)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn])
def test_narrow_weights_dequantize_and_do_nothing_else(dtype):
    levels = np.arange(8).reshape(2, 4) - (0 if dtype is ml_dtypes.uint4 else 4)
    scales = np.float32([[1, 2], [4, 8]])
    text = "g () => (float[2, 4] y) {{ y = {} }}"
    blocked = text.format("DequantizeLinear <block_size = 2> (w, scales)")
    result = load(blocked, 21, w=levels.astype(dtype), scales=scales)()
    assert_array_equal(result, levels * scales.repeat(2, 1))
    with pytest.raises(dmlx.UnsupportedError, match="only DequantizeLinear can read"):
        load(text.format("Cast <to = 1> (w)"), 21, w=levels.astype(dtype))()


@pytest.mark.parametrize("domain", ["", "com.microsoft."])
@pytest.mark.parametrize(("dtype", "low"), [(ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)])
def test_activations_saturate_at_four_bits(device, domain, dtype, low):
    text = f"""g (float[41] x) => (float[41] y) {{
        levels = {domain}QuantizeLinear(x, scale, zero)
        y = {domain}DequantizeLinear(levels, scale, zero)
    }}"""
    model = parse(text, 21, scale=np.float32(0.5), zero=np.array(3, dtype))
    model.opset_import.add(domain="com.microsoft", version=1)
    x = np.linspace(-10, 10, 41, dtype=np.float32)
    assert_array_equal(dmlx.from_onnx(model, device)(x), x.clip((low - 3) / 2, (low + 12) / 2))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_an_onnx_that_cannot_decode_a_type_is_not_asked_to(dtype, monkeypatch):
    monkeypatch.setattr("dmlx.onnx._types._DECODES_NARROW_FLOATS", False)
    with pytest.raises(dmlx.UnsupportedError, match=r"'w': .* needs onnx 1\.19 or later"):
        load("g () => (float[2] y) { y = Cast <to = 1> (w) }", 21, w=np.ones(2, dtype))
