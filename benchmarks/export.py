"""Writes one folder of the model cache: `python -m benchmarks.export MODEL EXPORTER FOLDER`."""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from . import models
from .jobs import catalogue, files

SAMPLES = 3  # larger batches repeat them; an odd period shows up a slip by a power of two
DECODED_TOKENS = 8


def _write_onnx(model: torch.nn.Module, inputs: models.Inputs, exporter: str, path: Path) -> None:
    axes = {0: "batch", 1: "sequence"} if "input_ids" in inputs else {0: "batch"}
    dynamic = dict.fromkeys(inputs, axes)
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": dynamic}
    else:
        options = {"dynamo": False, "dynamic_axes": dynamic | {"output": axes}, "opset_version": 17}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            str(path),  # given a Path, it cannot write more than 2 GB
            input_names=list(inputs),
            output_names=["output"],
            verbose=False,
            **options,
        )


def _write_checkpoint(model: models.TextModel, folder: Path) -> None:
    """The layout that examples/llama.py reads, as a model hub has it."""
    model.model.config.to_json_file(folder / "config.json", use_diff=False)
    safetensors.torch.save_file(dict(model.model.named_parameters()), folder / "model.safetensors")


def _write_answers(model: torch.nn.Module, inputs: models.Inputs, folder: Path) -> None:
    # The counter does not see inside the fused attention kernel for the CPU.
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        output = model(**inputs)
    np.savez(folder / "inputs.npz", **{name: value.numpy() for name, value in inputs.items()})
    np.save(folder / "output.npy", output.numpy())
    (folder / "flops.json").write_text(json.dumps(counter.get_total_flops() // len(output)))


def _write(model: torch.nn.Module, exporter: str, folder: Path) -> None:
    if exporter == "checkpoint":
        inputs = {"input_ids": model.sample(1)["input_ids"][:, :DECODED_TOKENS]}
        _write_checkpoint(model, folder)
    else:
        inputs = model.sample(getattr(model, "samples", SAMPLES))  # large models ask for fewer
        _write_onnx(model, inputs, exporter, folder / "model.onnx")
    _write_answers(model, inputs, folder)


@torch.no_grad()
def export(name: str, exporter: str, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")  # the folder appears whole or not at all
        draft.mkdir()
        if exporter == catalogue.EXPORTER:
            files.write(name, draft / "model.onnx")
        else:
            _write(models.build(name), exporter, draft)
        draft.rename(folder)


if __name__ == "__main__":
    export(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
