"""One layer of each kind of model, as PyTorch's exporters spell it, against onnx's evaluator."""

import functools
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import dmlx
from onnx_import.onnx_text import normal

FOLDER = Path(__file__).parent / "exported"
LAYER = {"attention", "layer_norm"}
STEPS = {"resnet": set(), "vit": LAYER | {"gelu"}, "bert": LAYER | {"gelu"}, "gpt2": LAYER}
FILES = [f"{name}-{exporter}" for name in STEPS for exporter in ("dynamo", "torchscript")]
# Each shader takes a while to compile.
ON_VULKAN = ["resnet-dynamo", "bert-dynamo"]


def inputs_of(file, batch, length):
    if file.startswith(("resnet", "vit")):
        size = (16, 16) if file.startswith("vit") else (length, length + 3)
        return {"pixel_values": normal(batch, 3, *size)}
    mask = np.ones((batch, length), np.int64)
    mask[-1, length // 2 + 1 :] = 0
    ids = np.random.default_rng(length).integers(0, 20, mask.shape)
    return {"input_ids": ids, "attention_mask": mask}


@functools.cache
def expected(file, batch, length):
    evaluator = ReferenceEvaluator(str(FOLDER / f"{file}.onnx"))
    return evaluator.run(None, inputs_of(file, batch, length))[0]


@pytest.mark.parametrize(
    "file",
    [
        pytest.param(
            file, marks=[] if file in ON_VULKAN else pytest.mark.backends("cpu", "directml")
        )
        for file in FILES
    ],
)
def test_small_exported_models(device, file):
    model = dmlx.from_onnx(FOLDER / f"{file}.onnx", device=device)
    for sizes in [(2, 11)] if device.info.backend == "vulkan" else [(2, 11), (3, 18)]:
        result, wanted = model(**inputs_of(file, *sizes)), expected(file, *sizes)
        assert result.shape == wanted.shape
        assert np.linalg.norm(result - wanted) < 1e-5 * np.linalg.norm(wanted)
    if device.info.backend == "cpu":
        profile = model.profile(**inputs_of(file, 2, 11))
        steps = {op for step in profile.steps for op in step.name.split()[0].split("+")}
        assert steps >= STEPS[file.partition("-")[0]]
