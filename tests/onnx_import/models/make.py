"""Makes the small models in this folder, whose tools need PyTorch. The weights are random.

It needs dmlx's `[benchmarks]` extra, and downloads nothing.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import tokenizers
import torch
import transformers as hf

FOLDER = Path(__file__).parent
SIZES = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "max_position_embeddings": 32, "initializer_range": 0.3}


def llama(scratch):
    config = hf.LlamaConfig(**SIZES, num_key_value_heads=1, tie_word_embeddings=True)
    hf.LlamaForCausalLM(config).save_pretrained(scratch)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(scratch)
    for precision in ("fp32", "int4"):
        options = ["-i", scratch, "-o", scratch / precision, "-c", scratch / "cache", "-e", "cpu"]
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", precision]
        subprocess.run([*builder, *options], check=True)
        onnx.save(onnx.load(scratch / precision / "model.onnx"), FOLDER / f"llama-{precision}.onnx")


class Bert(torch.nn.Module):
    """Spelled as in the published exports, which are what ONNX Runtime's optimiser looks for."""

    def __init__(self):
        super().__init__()
        self.model = hf.BertModel(hf.BertConfig(**SIZES), add_pooling_layer=False)
        for parameter in self.model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)

    def forward(self, ids, mask, types):
        layer, x = self.model.encoder.layer[0], self.model.embeddings(ids, types)
        own = layer.attention.self
        q, k, v = (f(x).view(*x.shape[:2], 2, 16) for f in (own.query, own.key, own.value))
        scores = q.permute(0, 2, 1, 3) @ k.permute(0, 2, 3, 1) / 4
        scores = scores + (1.0 - mask[:, None, None].float()) * -10000.0
        mixed = (scores.softmax(-1) @ v.permute(0, 2, 1, 3)).permute(0, 2, 1, 3)
        x = layer.attention.output(mixed.reshape(*mixed.shape[:2], 32), x)
        return layer.output(layer.intermediate(x), x)


def bert():
    names, path = ["input_ids", "attention_mask", "token_type_ids"], FOLDER / "bert.onnx"
    torch.onnx.export(
        Bert().eval(),
        tuple(torch.ones((2, 5), dtype=torch.int64) for _ in names),
        path,
        input_names=names,
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in names},
        dynamo=False,
        opset_version=14,
    )
    from onnxruntime.transformers.optimizer import optimize_model

    optimized = optimize_model(str(path), "bert", num_heads=2, hidden_size=32, opt_level=0)
    optimized.save_model_to_file(str(FOLDER / "bert-optimized.onnx"))


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        llama(Path(scratch))
    bert()
