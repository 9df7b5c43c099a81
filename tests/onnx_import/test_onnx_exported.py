"""Whole models from PyTorch's two exporters and from Hugging Face, against ONNX Runtime."""

import mmap
import sys
from pathlib import Path

import numpy as np
import pytest

import dmlx

pytestmark = [pytest.mark.models, pytest.mark.backends("cpu", "vulkan")]

# Measured errors reach 2.1e-6, which is the rounding of float32 sums.
MOST_ERROR = 1e-5
# The steps that each of the 12 layers must have, whichever way it was exported.
LAYER = {"attention": 1, "layer_norm": 2}
MODELS = {
    "resnet50": {},
    "mobilenetv2": {},
    "vit": LAYER | {"gelu": 1},
    "bert": LAYER | {"gelu": 1},
    "gpt2": LAYER,
}


def reference(path, inputs):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, inputs)[0]


def relative_error(result, expected):
    assert result.shape == expected.shape
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def minilm(file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")


def tokens(batch, length):
    """Random words, with the last sentence padded."""
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[-1, length // 2 + 1 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", MODELS)
def test_exported_models(device, name, exporter):
    from benchmarks import cache

    exported = cache.Exported(name, exporter)
    cache.fill([exported], 1)
    inputs = exported.inputs(1)
    if "input_ids" in inputs:
        inputs = {key: value[:, :24] for key, value in inputs.items()}
    model = dmlx.from_onnx(exported.onnx, device=device)
    error = relative_error(model.run(inputs)[0], reference(exported.onnx, inputs))
    print(f"relative error {error:.1e}")
    assert error < MOST_ERROR
    if device.info.backend == "cpu":
        steps = [
            op for step in model.profile(**inputs).steps for op in step.name.split()[0].split("+")
        ]
        assert all(steps.count(op) >= 12 * count for op, count in MODELS[name].items())


def test_minilm_at_several_shapes(device):
    path = minilm("model.onnx")
    model = dmlx.from_onnx(path, device=device)
    for shape in [(1, 1), (1, 19), (3, 8), (2, 40)]:
        error = relative_error(model(**tokens(*shape)), reference(path, tokens(*shape)))
        print(f"{shape}: relative error {error:.1e}")
        assert error < MOST_ERROR


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.backends("cpu")
def test_fifty_lengths_hold_one_copy_of_the_weights(device):
    model = dmlx.from_onnx(minilm("model.onnx"), device=device)
    first = model.specialize(**tokens(1, 16))
    before = resident_bytes()
    programs = [model.specialize(**tokens(1, length)) for length in range(16, 66)]
    assert programs[0] is first
    assert resident_bytes() - before < first.memory.weights / 2


def test_quantized_minilm(device):
    path, inputs = minilm("model_quantized.onnx"), tokens(2, 16)
    result = dmlx.from_onnx(path, device=device)(**inputs).ravel()
    expected = reference(path, inputs).ravel()
    cosine = result @ expected / np.linalg.norm(result) / np.linalg.norm(expected)
    print(f"cosine {cosine:.5f}")
    assert cosine > 0.9999
