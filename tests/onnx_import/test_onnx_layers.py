"""The converters of layers and reductions, at sizes that change and at legal extremes."""

import functools
import os
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

import dmlx
from onnx_import.onnx_text import load, normal, parse

OPSET = 24
IMAGE, TOKENS, HEADS = "float[n, 4, h, w] x", "float[n, h, 8] x", "float[n, 2, h, 4] x"
BYTES = "uint8[n, 4, h, w] x"
WEIGHTS = {
    "filters": normal(4, 4, 3, 3),
    "line": normal(4, 4, 3),
    "cube": normal(2, 4, 2, 2, 2),
    "channels": normal(4),
    "positive": normal(4) ** 2 + 1,
    "features": normal(8),
    "matrix": normal(8, 8),
    "angles": normal(64, 2),
    "levels": (normal(4, 4, 3, 3) * 9).astype(np.int8),
    "table": (normal(8, 8) * 9).astype(np.int8),
    "scale": np.float32(0.25),
    "coarse": np.float32(64),
    "zero": np.uint8(3),
    "signed": np.int8(0),
    "one": np.int64([1]),
    "second": np.int64(1),
    "planes": np.int64([2, 3]),
    "double": np.float32([1, 1, 2, 2]),
    "half": np.float32([1, 1, 0.5, 0.5]),
    "uneven": np.float32([1, 1, 1.5, 0.75]),
    "target": np.int64([4, 8]),
}
WINDOW = "kernel_shape = [3, 3], strides = [2, 2]"
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp"

# (inputs, the nodes that give y). The sizes n, h and w change.
LAYERS = [
    (IMAGE, "y = Conv <pads = [1, 1, 1, 1]> (x, filters, channels)"),
    (IMAGE, 'y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, filters)'),
    (IMAGE, 'y = Conv <auto_pad = "SAME_LOWER", strides = [1, 3]> (x, filters)'),
    ("float[n, 4, h] x", "y = Conv <dilations = [2], pads = [2, 2]> (x, line)"),
    ("float[n, 4, h, 2, w] x", "y = Conv (x, cube)"),
    (IMAGE, "y = ConvTranspose <strides = [2, 2], pads = [1, 0, 1, 0]> (x, filters, channels)"),
    (IMAGE, 'y = ConvTranspose <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, filters)'),
    (IMAGE, f"y = MaxPool <{WINDOW}, ceil_mode = 1> (x)"),
    (IMAGE, f'y = MaxPool <{WINDOW}, auto_pad = "SAME_UPPER"> (x)'),
    (IMAGE, f"m, y = MaxPool <{WINDOW}> (x)"),
    (IMAGE, f"y = AveragePool <{WINDOW}, pads = [1, 1, 1, 1], ceil_mode = 1> (x)"),
    (IMAGE, f'y = AveragePool <{WINDOW}, auto_pad = "SAME_UPPER"> (x)'),
    (IMAGE, f"y = LpPool <{WINDOW}> (x)"),
    (IMAGE, "y = GlobalAveragePool (x)"),
    (IMAGE, "y = GlobalMaxPool (x)"),
    (
        IMAGE,
        f"shape = Shape (x) m, i = MaxPool <{WINDOW}> (x) y = MaxUnpool <{WINDOW}> (m, i, shape)",
    ),
    (IMAGE, "y = Resize (x, , double)"),
    (IMAGE, 'y = Resize <mode = "linear"> (x, , double)'),
    (IMAGE, 'y = Resize <mode = "cubic"> (x, , uneven)'),
    (IMAGE, 'y = Resize <mode = "linear", antialias = 1> (x, , half)'),
    (IMAGE, 'y = Resize <mode = "linear", axes = [2, 3]> (x, , , target)'),
    (IMAGE, "y = Resize <axes = [2, 3]> (x, , , target)"),
    (f"{IMAGE}, float[n, w, 3, 2] grid", "y = GridSample (x, grid)"),
    (IMAGE, "y = BatchNormalization (x, channels, channels, channels, positive)"),
    (IMAGE, "y = InstanceNormalization (x, channels, channels)"),
    (IMAGE, "y = GroupNormalization <num_groups = 2> (x, channels, channels)"),
    (IMAGE, "y = LpNormalization <axis = 2> (x)"),
    (TOKENS, "y = LayerNormalization (x, features, features)"),
    (TOKENS, "z, mean, y = LayerNormalization (x, features)"),
    (TOKENS, "y = RMSNormalization (x, features)"),
    (TOKENS, "y = MatMul (x, matrix)"),
    ("float[n, 8] x", "y = Gemm <alpha = 0.5, transB = 1> (x, matrix, features)"),
    (TOKENS, 'y = Einsum <equation = "nia,nja->nij"> (x, x)'),
    ("float[n, h, 3, 3] x", "y = Det (x)"),
    (HEADS, "y = Attention <is_causal = 1> (x, x, x)"),
    (TOKENS, "y = Attention <q_num_heads = 2, kv_num_heads = 2> (x, x, x)"),
    (f"{HEADS}, float[n, 1, h, h] mask", "y = Attention (x, x, x, mask)"),
    (
        f"{HEADS}, float[n, 2, w, 4] past",
        "y, k, v = Attention <is_causal = 1> (x, x, x, , past, past)",
    ),
    (f"{HEADS}, int64[n, h] at", "y = RotaryEmbedding (x, angles, angles, at)"),
    *[(IMAGE, f"y = Reduce{name} (x, planes)") for name in REDUCTIONS.split()],
    *[(TOKENS, f"y = {op} <axis = 1> (x)") for op in ("Softmax", "LogSoftmax", "Hardmax")],
    (TOKENS, "y = ArgMax <axis = 1, select_last_index = 1> (x)"),
    (TOKENS, "y = CumSum <exclusive = 1, reverse = 1> (x, second)"),
    (TOKENS, "y, i = TopK <axis = 1> (x, one)"),
    (IMAGE, "y = QuantizeLinear (x, scale, zero)"),
    (BYTES, "y = DequantizeLinear (x, positive)"),
    (TOKENS, "y, s, z = DynamicQuantizeLinear (x)"),
    ("uint8[n, h, 8] x", "y = MatMulInteger (x, table, zero)"),
    (BYTES, "y = ConvInteger <pads = [1, 1, 1, 1]> (x, levels, zero)"),
    (BYTES, "y = QLinearConv (x, scale, zero, levels, scale, signed, coarse, zero)"),
]


def model_of(inputs, nodes):
    used = {name: x for name, x in WEIGHTS.items() if re.search(rf"\b{name}\b[,)]", nodes)}
    return parse(f"g ({inputs}) => (y) {{ {nodes} }}", OPSET, **used)


def arrays_of(inputs, **sizes):
    arrays = {}
    for kind, axes, name in re.findall(r"(\w+)\[(.*?)\] (\w+)", inputs):
        x = normal(
            *[sizes[a] if a in sizes else int(a) for a in axes.split(", ")], seed=len(arrays)
        )
        arrays[name] = x if kind == "float" else abs(x * 9).astype(kind)
    return arrays


@functools.cache
def expected(inputs, nodes, n, h, w):
    evaluator = ReferenceEvaluator(model_of(inputs, nodes))
    return evaluator.run(None, arrays_of(inputs, n=n, h=h, w=w))[0]


def test_a_batch_of_none(device):
    for inputs, nodes in LAYERS:
        one, model = expected(inputs, nodes, 1, 5, 4), model_of(inputs, nodes)
        result = dmlx.from_onnx(model, device=device)(**arrays_of(inputs, n=0, h=5, w=4))
        assert (result.shape, result.dtype) == ((0, *one.shape[1:]), one.dtype), nodes


# The first call's sizes are equal by chance.
SIZES = [(4, 4, 4), (1, 7, 6), (2, 8, 3), (3, 5, 9), (2, 4, 4)]


def test_one_translation_serves_every_size(device):
    """Every layer on the CPU. The other devices take a share, or all with DMLX_TEST_ALL=1."""
    one_in = {"cpu": 1, "directml": 4, "vulkan": 18}[device.info.backend]
    one_in = 1 if os.environ.get("DMLX_TEST_ALL") == "1" else one_in
    first, faults = int(device.info.id.partition(":")[2] or 1) % one_in, []
    for inputs, nodes in LAYERS[first::one_in]:
        model = dmlx.from_onnx(model_of(inputs, nodes), device=device)
        for n, h, w in SIZES:
            result, wanted = (
                model(**arrays_of(inputs, n=n, h=h, w=w)),
                expected(inputs, nodes, n, h, w),
            )
            if result.shape != wanted.shape or not np.allclose(result, wanted, 1e-5, 1e-5):
                faults.append(f"{nodes} is wrong at {n, h, w}")
        if model.statistics.translations != 1:
            faults.append(f"{nodes}: {model.statistics.reasons[1]}")
    assert not faults, "\n".join(faults)


LARGE = 2**62 + 1


@pytest.mark.parametrize(
    ("node", "x", "expected"),
    [
        ("ReduceMean <keepdims = 0> (x)", np.int64([LARGE, -4]), 2**61 - 2),
        ("ReduceMean <keepdims = 0> (x)", np.int32([-(2**31), -(2**31) + 1]), -(2**31) + 1),
        ("Gemm <alpha = -1.0> (x, one)", np.int64([[LARGE]]), [[-LARGE]]),
    ],
)
def test_integers_keep_every_digit(device, node, x, expected):
    text = f"g ({x.dtype}{list(x.shape)} x) => (y) {{ y = {node} }}"
    result = load(text, device=device, one=np.int64([[1]]))(x)
    assert_array_equal(result, np.array(expected, x.dtype), strict=True)


def test_resizing_to_nothing(device):
    text = "g (float[2, 3] x) => (y) { y = Resize (x, , scales) }"
    assert load(text, device=device, scales=np.float32([1, 0.25]))(normal(2, 3)).shape == (2, 0)


@pytest.mark.parametrize(
    ("node", "empty"),
    [("Conv (x, filters)", "kernel_shape"), ("Resize (x, , double)", "axes")],
)
def test_an_empty_attribute_is_an_absent_one(device, node, empty):
    model, x = model_of(IMAGE, f"y = {node}"), normal(1, 4, 3, 3)
    [expected] = ReferenceEvaluator(model).run(None, {"x": x})
    model.graph.node[0].attribute.add(name=empty, type="INTS")
    assert_allclose(dmlx.from_onnx(model, device=device)(x), expected, atol=1e-5)
