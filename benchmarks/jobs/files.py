"""Makes each job's ONNX file, with the tools that its users would use."""

import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import torch
import transformers as hf
from huggingface_hub import hf_hub_download, snapshot_download

from .. import models
from . import networks
from .catalogue import CACHE, FEATURES, HEAD_SIZE, KEY_HEADS, KOKORO_FEATURES, QUANTIZED_CLASSIFIERS
from .quantize import write_quantized

MINILM = "Xenova/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
IMAGE_AXES = {"pixel_values": {2: "height", 3: "width"}}

Axes = dict[str, dict[int, str]]


def _export(model: torch.nn.Module, sample: list, inputs: Axes, outputs: Axes, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(),
            tuple(sample),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            dynamo=False,
            opset_version=17,
        )


def _download(repository: str, name: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, name), path)


def _smollm2(path: Path) -> None:
    model = hf.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    new, past = 3, 5
    ids, mask = (torch.ones((1, length), dtype=torch.int64) for length in (new, past + new))
    cache = [torch.randn(1, KEY_HEADS, past, HEAD_SIZE) for _ in CACHE]
    tokens = {0: "batch", 1: "sequence"}
    inputs = {"input_ids": tokens, "attention_mask": {0: "batch", 1: "total"}}
    inputs["position_ids"] = tokens
    inputs |= {f"past_key_values.{name}": {0: "batch", 2: "past"} for name in CACHE}
    outputs = {"logits": tokens} | {f"present.{name}": {0: "batch", 2: "total"} for name in CACHE}
    sample = [ids, mask, torch.arange(past, past + new)[None], *cache]
    _export(networks.CachedDecoder(model), sample, inputs, outputs, path)


def _classifier(name: str, path: Path) -> None:
    model = models.build(name)
    _export(model, list(model.sample(1).values()), IMAGE_AXES, {"logits": {}}, path)


def _detector(path: Path) -> None:
    model = networks.Detector().eval()
    models.calibrate_batch_norms(model)
    model.calibrate_scores()
    _export(model, list(model.sample(1).values()), IMAGE_AXES, {"detections": {0: "found"}}, path)


def _bilstm(path: Path) -> None:
    axes = {0: "steps", 1: "batch"}
    sample = [torch.randn(5, 1, FEATURES), torch.tensor([5])]
    inputs = {"frames": axes, "lengths": {0: "batch"}}
    _export(networks.PackedLstm(), sample, inputs, {"states": axes}, path)


def _optimized_minilm(path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    source = hf_hub_download(MINILM, "onnx/model.onnx")
    optimize_model(source, "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))


def _kokoro(name: str, path: Path) -> None:
    model = onnx.load(hf_hub_download(KOKORO, name))
    model.graph.output.add(name=KOKORO_FEATURES).type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(model, path)


def _genai_smollm2(precision: str, path: Path) -> None:
    source = snapshot_download(SMOLLM2, allow_patterns=["*.json", "model.safetensors"])
    options = ["-i", source, "-o", path.parent, "-c", path.parent / "cache", "-p", precision]
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
    subprocess.run([*builder, *options], stdout=sys.stderr, check=True)


_WRITERS: dict[str, Callable[[Path], None]] = {
    "minilm": partial(_download, MINILM, "onnx/model.onnx"),
    "minilm-quantized": partial(_download, MINILM, "onnx/model_quantized.onnx"),
    "minilm-optimized": _optimized_minilm,
    "smollm2-genai": partial(_genai_smollm2, "fp32"),
    "smollm2-genai-int4": partial(_genai_smollm2, "int4"),
    "piper": partial(_download, "rhasspy/piper-voices", PIPER_VOICE),
    "kokoro": partial(_kokoro, "onnx/model.onnx"),
    "kokoro-int8": partial(_kokoro, "onnx/model_quantized.onnx"),
    "smollm2": _smollm2,
    "resnet50": partial(_classifier, "resnet50"),
    **{
        f"{name}-{form.lower()}": partial(write_quantized, partial(_classifier, name), form)
        for name, form in QUANTIZED_CLASSIFIERS
    },
    "detector": _detector,
    "bilstm": _bilstm,
}


def write(name: str, path: Path) -> None:
    torch.manual_seed(0)
    _WRITERS[name](path)
