"""A Llama-style language model in dmlx operators, with its key-value cache on the device."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy the checkpoint's bfloat16)
import numpy as np

import dmlx

BATCH = 256  # tokens of a prompt that are read at once


class Checkpoint(NamedTuple):
    """A model's config.json and its arrays, both with the names that transformers gives them."""

    config: dict[str, Any]
    arrays: Mapping[str, Any]


def read_checkpoint(folder: Path) -> Checkpoint:
    """The weights stay in their files, and go from there to the device."""
    arrays = {}
    for path in sorted(folder.glob("*.safetensors")):
        arrays |= dmlx.read_safetensors(path)
    return Checkpoint(json.loads((folder / "config.json").read_text()), arrays)


class _StepBuilder:
    """Builds the graph that reads some tokens and predicts the next."""

    def __init__(
        self, checkpoint: Checkpoint, context: int, cache_type: type, every_logit: bool
    ) -> None:
        config = self.config = checkpoint.config
        self.arrays = checkpoint.arrays
        self.context = context
        self.cache_type = cache_type
        heads = config["num_attention_heads"]
        self.head_size = config.get("head_dim") or config["hidden_size"] // heads
        self.graph = dmlx.Graph()
        self.outputs: dict[str, dmlx.Expression] = {}

        # The positions are data, not shapes, so one recording serves every step.
        step = self.graph.input("tokens_and_positions", (2, "count"), np.int32)
        tokens, self.positions, self.count = step[0], step[1], step.shape[1]
        places = self.graph.constant(np.arange(context, dtype=np.int32))
        self.visible = places <= self.positions[:, None]
        self.cos, self.sin = (
            dmlx.take(table, self.positions, axis=0)[:, None, None] for table in self.rotations()
        )

        embeddings = self.graph.constant(self.arrays["model.embed_tokens.weight"])
        x = dmlx.take(embeddings, tokens, axis=0).astype(np.float32)
        for layer in range(config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            x = x + self.attention(self.norm(x, f"{name}.input_layernorm"), f"{name}.self_attn")
            x = x + self.mlp(self.norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp")
        tied = config["tie_word_embeddings"]
        head = embeddings.astype(np.float32) if tied else self.weight("lm_head")
        logits = dmlx.linear(self.norm(x if every_logit else x[-1:], "model.norm"), head)
        self.outputs["logits"] = logits if every_logit else logits[0]
        self.outputs["likeliest"] = dmlx.argmax(logits[-1])

    def weight(self, name: str) -> dmlx.Expression:
        return self.graph.constant(self.arrays[f"{name}.weight"]).astype(np.float32)

    def norm(self, x: dmlx.Expression, name: str) -> dmlx.Expression:
        return dmlx.rms_norm(x, x.shape[-1:], self.weight(name), self.config["rms_norm_eps"])

    def rotations(self) -> list[dmlx.Expression]:
        """The cosines and sines of the rotary embedding, [context, head size / 2] each."""
        rope = self.config.get("rope_parameters") or self.config.get("rope_scaling") or {}
        base = (self.config | rope)["rope_theta"]
        frequencies = base ** -(np.arange(0, self.head_size, 2) / self.head_size)
        kind = rope.get("rope_type", rope.get("type", "default"))
        if kind == "llama3":  # slows the pairs that turn only a few times over a long text
            turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
            bounds = rope["low_freq_factor"], rope["high_freq_factor"]
            frequencies *= np.interp(turns, bounds, (1 / rope["factor"], 1))
        elif kind != "default":
            raise ValueError(f"rotary embeddings of the type {kind!r} are not implemented")
        angles = np.outer(np.arange(self.context), frequencies)
        return [self.graph.constant(f(angles).astype(np.float32)) for f in (np.cos, np.sin)]

    def rotate(self, x: dmlx.Expression) -> dmlx.Expression:
        """Turns each pair (x[i], x[i + half]) of a head by its position's i-th angle."""
        halves = x.reshape(self.count, x.shape[1], 2, self.head_size // 2)
        signs = np.array([[-1], [1]], np.float32)
        turned = halves * self.cos + halves[:, :, ::-1] * (signs * self.sin)
        return turned.astype(self.cache_type).reshape(x.shape)

    def remember(self, x: dmlx.Expression, name: str) -> dmlx.Expression:
        """The cache [1, heads, context, head size], with `x` at the current positions.

        Nothing else reads the old cache, so one Tensor can be bound to both and updated in place.
        """
        cache = self.graph.input(name, (1, x.shape[1], self.context, self.head_size), x.dtype)
        updated = dmlx.index_copy(cache, 2, self.positions, x.swapaxes(0, 1)[None])
        self.outputs[f"{name}.new"] = updated
        return updated

    def heads(self, x: dmlx.Expression, name: str) -> dmlx.Expression:
        y = dmlx.linear(x, self.weight(name))
        return y.reshape(self.count, y.shape[1] // self.head_size, self.head_size)

    def attention(self, x: dmlx.Expression, name: str) -> dmlx.Expression:
        query, key, value = (self.heads(x, f"{name}.{part}_proj") for part in "qkv")
        keys = self.remember(self.rotate(key), f"{name}.keys")
        values = self.remember(value.astype(self.cache_type), f"{name}.values")
        queries = self.rotate(query).swapaxes(0, 1)[None]
        mixed = dmlx.scaled_dot_product_attention(
            queries, keys, values, attn_mask=self.visible, enable_gqa=True
        )
        mixed = mixed[0].swapaxes(0, 1).reshape(self.count, query.shape[1] * self.head_size)
        return dmlx.linear(mixed.astype(np.float32), self.weight(f"{name}.o_proj"))

    def mlp(self, x: dmlx.Expression, name: str) -> dmlx.Expression:
        gate = dmlx.silu(dmlx.linear(x, self.weight(f"{name}.gate_proj")))
        up = dmlx.linear(x, self.weight(f"{name}.up_proj"))
        return dmlx.linear(gate * up, self.weight(f"{name}.down_proj"))


class Decoder:
    """Decodes at most `context` tokens. Any loss of precision also makes the cache float16.

    `logits` is a Tensor of the last token that was read, or with `every_logit` of its whole batch.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        context: int,
        device: dmlx.Device,
        precision: str = "float32",
        weights: str | None = None,
        every_logit: bool = False,
    ) -> None:
        cache_type = np.float32 if precision == "float32" and weights is None else np.float16
        builder = _StepBuilder(checkpoint, context, cache_type, every_logit)
        self.context = context
        self.program = builder.graph.compile(
            builder.outputs, device=device, precision=precision, weights=weights
        )
        self.caches = {}
        for name, desc in self.program.inputs.items():
            if f"{name}.new" in builder.outputs:
                cache = device.tensor(np.zeros(desc.shape, desc.dtype))
                self.caches |= {name: cache, f"{name}.new": cache}
        self._one_token = self._bind(1)
        self.logits = self._one_token["logits"]

    def _bind(self, count: int) -> dmlx.BindingTable:
        return self.program.bind(self.caches, tokens_and_positions=np.zeros((2, count), np.int32))

    def read(self, tokens: Sequence[int], position: int) -> int:
        """Reads `tokens` from `position` on, after those before; returns the likeliest next one."""
        end = position + len(tokens)
        if not 0 <= position < end <= self.context:
            raise ValueError(
                f"{len(tokens)} tokens at {position} do not fit a context of {self.context}"
            )
        step = np.array([tokens, range(position, end)], np.int32)
        for start in range(0, len(tokens), BATCH):
            batch = step[:, start : start + BATCH]
            table = self._one_token if batch.shape[1] == 1 else self._bind(batch.shape[1])
            table["tokens_and_positions"].write(batch)
            table.run()
        self.logits = table["logits"]
        return int(table["likeliest"].numpy())

    def generate(
        self, prompt: Sequence[int], temperature: float = 0, seed: int | None = None
    ) -> Iterator[int]:
        """Continues `prompt` until the context is full. A temperature of 0 takes the likeliest."""
        if not temperature >= 0:
            raise ValueError(f"the temperature must be 0 or more, not {temperature}")
        generator = np.random.default_rng(seed)
        token = self.read(prompt, 0)
        for position in range(len(prompt), self.context + 1):
            if temperature > 0:
                logits = np.atleast_2d(self.logits.numpy())[-1].astype(float)
                odds = np.exp((logits - logits.max()) / temperature)
                token = int(generator.choice(len(odds), p=odds / odds.sum()))
            yield token
            if position < self.context:
                token = self.read([token], position)
