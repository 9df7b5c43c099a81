"""A Llama-style language model in dmlx operators, with its key-value cache on the device."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy the checkpoint's bfloat16)
import numpy as np
import safetensors.numpy

import dmlx


class _StepBuilder:
    """Builds the graph that reads one token and predicts the next."""

    def __init__(self, config: dict, weights: dict[str, np.ndarray], context: int) -> None:
        self.config = config
        self.weights = weights
        self.context = context
        self.head_size = config["hidden_size"] // config["num_attention_heads"]
        self.graph = dmlx.Graph()
        self.outputs: dict[str, dmlx.Expression] = {}

        # The position is data, not a shape, so one program serves every step.
        step = self.graph.input("token_and_position", (2,), np.int32)
        token, self.position = step[:1], step[1:]
        places = self.graph.constant(np.arange(context, dtype=np.int32))
        self.visible = (places <= self.position)[None]
        self.cos, self.sin = (dmlx.take(table, self.position, axis=0) for table in self.rotations())

        embeddings = self.weight("model.embed_tokens")
        x = dmlx.take(embeddings, token, axis=0)
        for layer in range(config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            x = x + self.attention(self.norm(x, f"{name}.input_layernorm"), f"{name}.self_attn")
            x = x + self.mlp(self.norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp")
        head = embeddings if config["tie_word_embeddings"] else self.weight("lm_head")
        logits = dmlx.linear(self.norm(x, "model.norm"), head)[0]
        self.outputs |= {"logits": logits, "likeliest": dmlx.argmax(logits)}

    def weight(self, name: str) -> dmlx.Expression:
        return self.graph.constant(self.weights[f"{name}.weight"].astype(np.float32, copy=False))

    def norm(self, x: dmlx.Expression, name: str) -> dmlx.Expression:
        return dmlx.rms_norm(x, x.shape[-1:], self.weight(name), self.config["rms_norm_eps"])

    def rotations(self) -> list[dmlx.Expression]:
        """The cosines and sines of the rotary embedding, [context, head size / 2] each."""
        base = self.config.get("rope_parameters", self.config)["rope_theta"]
        frequencies = base ** -(np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.outer(np.arange(self.context), frequencies)
        return [self.graph.constant(f(angles).astype(np.float32)) for f in (np.cos, np.sin)]

    def rotate(self, x: dmlx.Expression) -> dmlx.Expression:
        """Turns each pair (x[i], x[i + half]) by the position's i-th angle."""
        halves = x.reshape(-1, 2, self.head_size // 2)
        signs = np.array([[-1], [1]], np.float32)
        return (halves * self.cos + halves[:, ::-1] * signs * self.sin).reshape(x.shape)

    def remember(self, x: dmlx.Expression, name: str) -> dmlx.Expression:
        """The cache with `x` at the current position.

        Nothing else reads the old cache, so one Tensor can be bound to both and updated in place.
        """
        cache = self.graph.input(name, (1, x.shape[1], self.context, self.head_size), np.float32)
        self.outputs[f"{name}.new"] = dmlx.index_copy(cache, 2, self.position, x)
        return self.outputs[f"{name}.new"]

    def attention(self, x: dmlx.Expression, name: str) -> dmlx.Expression:
        query, key, value = (
            dmlx.linear(x, self.weight(f"{name}.{part}_proj")).reshape(1, -1, 1, self.head_size)
            for part in "qkv"
        )
        keys = self.remember(self.rotate(key), f"{name}.keys")
        values = self.remember(value, f"{name}.values")
        mixed = dmlx.scaled_dot_product_attention(
            self.rotate(query), keys, values, attn_mask=self.visible, enable_gqa=True
        )
        return dmlx.linear(mixed.reshape(1, -1), self.weight(f"{name}.o_proj"))

    def mlp(self, x: dmlx.Expression, name: str) -> dmlx.Expression:
        gate = dmlx.silu(dmlx.linear(x, self.weight(f"{name}.gate_proj")))
        up = dmlx.linear(x, self.weight(f"{name}.up_proj"))
        return dmlx.linear(gate * up, self.weight(f"{name}.down_proj"))


class Decoder:
    """Decodes with the checkpoint in `folder`, for at most `context` tokens."""

    def __init__(
        self, folder: Path, context: int, device: dmlx.Device, precision: str = "float32"
    ) -> None:
        config = json.loads((folder / "config.json").read_text())
        weights = safetensors.numpy.load_file(folder / "model.safetensors")
        builder = _StepBuilder(config, weights, context)
        self.context = context
        self.program = builder.graph.compile(builder.outputs, device=device, precision=precision)

        tensors = {
            name: device.tensor(np.zeros(desc.shape, desc.dtype))
            for name, desc in self.program.inputs.items()
        }
        caches = {f"{name}.new": tensors[name] for name in tensors if name != "token_and_position"}
        self._table = self.program.bind(tensors | caches)
        self.logits = self._table["logits"]

    def step(self, token: int, position: int) -> int:
        """Reads `token` at `position`, after those before it; returns the likeliest next token."""
        if not 0 <= position < self.context:
            raise ValueError(f"position {position} is outside the context of {self.context} tokens")
        self._table["token_and_position"].write(np.array([token, position], np.int32))
        self._table.run()
        return int(self._table["likeliest"].numpy())

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """The greedy continuation of `prompt`, until the context is full."""
        for position, token in enumerate(prompt[:-1]):
            self.step(token, position)
        token = prompt[-1]
        for position in range(len(prompt) - 1, self.context):
            token = self.step(token, position)
            yield token
