"""Small models from ONNX Runtime's optimisers, quantiser and GenAI builder agree with it."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from against_runtime import assert_agree, session, with_float_activations
from onnx_text import normal, parse
from onnxruntime import quantization

import dmlx
from examples import chat

pytestmark = pytest.mark.backends("cpu", "vulkan", "directml:0")

MODELS = Path(__file__).with_name("models")
CACHE = {f"past_key_values.0.{part}": f"present.0.{part}" for part in ("key", "value")}


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def sentences(batch, length):
    ids = np.random.default_rng(length).integers(0, 32, (batch, length))
    mask = np.arange(length) < length - np.arange(batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": ids % 2}


def check_sentences(device, path, tolerance=2e-5):
    model, reference = dmlx.from_onnx(path, device), session(path)
    for feed in (sentences(2, 7), sentences(3, 12), sentences(4, 9)):
        assert_agree(model.run(feed), reference.run(None, feed), tolerance)
    return model


def test_the_transformer_optimiser(device):
    path = MODELS / "bert-optimized.onnx"
    assert {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization"} < operators(path)
    assert check_sentences(device, path).statistics.translations == 1


@pytest.mark.backends("cpu")
def test_a_model_saved_at_the_extended_level(device, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = path = str(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(MODELS / "bert.onnx", options, ["CPUExecutionProvider"])
    assert "LayerNormalization" in operators(path)  # in a model of opset 14
    check_sentences(device, path)


@pytest.mark.backends("cpu", "directml:0")
def test_dynamic_quantisation(device, tmp_path):
    path = tmp_path / "quantized.onnx"
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    source = MODELS / "bert-optimized.onnx"
    quantization.quantize_dynamic(source, path, reduce_range=True, extra_options=options)
    assert "QAttention" in operators(path)
    check_sentences(device, path)


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("QOperator", {"QLinearConv", "QLinearAdd", "QLinearGlobalAveragePool", "QGemm"}),
        ("QDQ", {"Conv", "Gemm", "DequantizeLinear"}),
    ],
)
def test_static_quantisation(device, tmp_path, form, expected):
    network = parse(
        """g (float[1, 4, 8, 8] x) => (float[1, 5] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, filters)
            b = Add(a, x)
            c = Relu(b)
            d = GlobalAveragePool(c)
            e = Flatten(d)
            y = Gemm(e, weights, bias)
        }""",
        filters=normal(4, 4, 3, 3) / 4,
        weights=normal(4, 5),
        bias=normal(5),
    )
    del network.opset_import[1]
    path, feeds = tmp_path / "quantized.onnx", [{"x": normal(1, 4, 8, 8, seed=i)} for i in range(4)]
    samples = iter(feeds)
    quantization.quantize_static(
        network,
        path,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        quantization.QuantFormat[form],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,
    )
    assert expected < operators(path)
    model, reference = dmlx.from_onnx(path, device), session(path)
    for feed in feeds:
        assert_agree(model.run(feed), reference.run(None, feed))
    if device.info.backend == "cpu":
        kernels = [step.name.replace("+", " ").split()[0] for step in model.profile(feeds[0]["x"])]
        assert {"integer_conv2d", "integer_mat_mul"} <= set(kernels)


@pytest.mark.backends("cpu")
def test_a_dequantised_padding_value_is_a_constant(device):
    network = parse(
        """g (float[1, 4, 8, 8] x) => (float[1, 4, 7, 7] y) {
            value = DequantizeLinear(level, scale, level)
            padded = Pad(x, pads, value)
            y = Conv(padded, filters)
        }""",
        level=np.array(3, np.uint8),
        scale=np.array(0.5, np.float32),
        pads=np.array([0, 0, 0, 0, 0, 0, 1, 1]),
        filters=normal(4, 4, 3, 3),
    )
    model, feed = dmlx.from_onnx(network, device), {"x": normal(1, 4, 8, 8)}
    assert_agree(model.run(feed), session(network).run(None, feed))
    assert {step.name.split()[0] for step in model.profile(feed["x"])} <= {"conv2d", "copy"}


@pytest.mark.backends("cpu")
def test_an_exported_angle_is_pi_at_a_negative_mean(device):
    """PyTorch's export of `angle` asks whether the imaginary part is above 0."""
    text = """g (float[1, 40, 1] x) => (bool[1, 5, 11, 2] above) {
        spectra = STFT(x, step, "", length)
        above = Greater(spectra, zero)
    }"""
    model = parse(text, step=5, length=20, zero=np.float32(0))
    feed = {"x": np.full((1, 40, 1), -0.03, np.float32)}
    assert dmlx.from_onnx(model, device).run(feed)[0][0, :, 0].tolist() == [[False, True]] * 5


def conversation(path):
    """The inputs of each step, and ONNX Runtime's outputs."""
    reference, start = session(with_float_activations(path)), 0
    past = dict.fromkeys(CACHE, np.zeros((1, 1, 0, 16), np.float32))
    for end in (5, 6, 7, 8, 9):
        feed = {"input_ids": np.arange(start, end)[None], "attention_mask": np.ones((1, end), int)}
        outputs = reference.run(None, feed | past)
        yield feed, past, outputs
        past, start = dict(zip(CACHE, outputs[1:], strict=True)), end


@pytest.mark.parametrize("precision", ["fp32", "int4"])
def test_the_genai_builder(device, precision):
    path = MODELS / f"llama-{precision}.onnx"
    model = dmlx.from_onnx(with_float_activations(path), device)
    for feed, past, expected in conversation(path):
        assert_agree(model.run(feed | past), expected)
    assert model.statistics.translations <= 2  # for the prompt, and for single tokens


def test_a_cache_of_fixed_capacity_is_updated_in_place(device):
    path = MODELS / "llama-fp32.onnx"
    model = dmlx.from_onnx(path, device)
    cache = {name: device.tensor(np.zeros((1, 1, 12, 16), np.float32)) for name in CACHE}
    for feed, _, (logits, keys, _) in conversation(path):
        results = model.run(feed | cache, out={CACHE[name]: cache[name] for name in cache})
        filled = cache["past_key_values.0.key"].numpy()[:, :, : keys.shape[2]]
        assert_agree([results[0].numpy(), filled], [logits, keys])


@pytest.mark.backends("cpu")
def test_the_chat_example_decodes_as_onnx_runtime_does(device, tmp_path):
    decoder = {"filename": str(MODELS / "llama-fp32.onnx"), "num_key_value_heads": 1}
    config = {"model": {"decoder": decoder | {"head_size": 16}}}
    (tmp_path / "genai_config.json").write_text(json.dumps(config))
    answer = list(chat.Conversation(tmp_path, 9, device).continue_from([3, 1, 4], 0, seed=0))

    ids = np.array([[3, 1, 4, *answer[:-1]]])
    feed = dict.fromkeys(CACHE, np.zeros((1, 1, 0, 16), np.float32))
    feed |= {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    assert len(answer) == 7
    assert answer == session(decoder["filename"]).run(None, feed)[0][0, 2:].argmax(-1).tolist()
