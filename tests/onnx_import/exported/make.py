"""Exports the one-layer models in this folder. It needs the `benchmarks` extra.

The weights are random. The files are kept because the tests' own environment has no PyTorch.
"""

from pathlib import Path

import onnx
import torch
import transformers as hf

ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
IMAGE = {"pixel_values": torch.randn(2, 3, 16, 16)}
TEXT = {
    "input_ids": torch.ones(2, 7, dtype=torch.int64),
    "attention_mask": torch.tril(torch.ones(2, 7, dtype=torch.int64), 5),
}
MODELS = {
    "resnet": (
        hf.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic"),
        IMAGE,
    ),
    "vit": (hf.ViTConfig(image_size=16, patch_size=4, **ENCODER), IMAGE),
    "bert": (hf.BertConfig(vocab_size=20, max_position_embeddings=24, **ENCODER), TEXT),
    "gpt2": (
        hf.GPT2Config(
            vocab_size=20,
            n_positions=24,
            n_embd=16,
            n_layer=1,
            n_head=2,
            n_inner=24,
            use_cache=False,
        ),
        TEXT,
    ),
}


class LastState(torch.nn.Module):
    def __init__(self, config, names):
        super().__init__()
        self.model, self.names = hf.AutoModel.from_config(config), names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).last_hidden_state


def export(name, exporter):
    torch.manual_seed(0)
    config, inputs = MODELS[name]
    module = LastState(config, list(inputs)).eval().requires_grad_(False)
    for key, value in module.state_dict().items():
        if value.is_floating_point():
            value += 0.3 * (torch.rand_like if "running_var" in key else torch.randn_like)(value)
    axes = {0: "batch"}
    if name != "vit":
        axes |= {2: "height", 3: "width"} if inputs is IMAGE else {1: "length"}
    options = {"dynamo": False, "dynamic_axes": dict.fromkeys(inputs, axes), "opset_version": 14}
    if exporter == "dynamo":
        options = {"dynamic_shapes": ((axes,) * len(inputs),), "external_data": False}
    path = Path(__file__).with_name(f"{name}-{exporter}.onnx")
    torch.onnx.export(module, tuple(inputs.values()), path, input_names=list(inputs), **options)
    # The exporters record their own source files.
    model = onnx.load(path)
    del model.graph.value_info[:]
    graph = model.graph
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
        part.doc_string = ""
    onnx.save(model, path)


if __name__ == "__main__":
    for name in MODELS:
        for exporter in ("dynamo", "torchscript"):
            export(name, exporter)
