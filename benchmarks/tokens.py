"""A token of a language model with seeded weights, at the last place of a full cache."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import engines
from .case import Runner, Settings

TOKEN = 17
BLOCK = 32  # the weights that share a scale
PERIOD = BLOCK * 100_003  # of the weights: a prime number of blocks, so that no rows repeat


@dataclass(frozen=True)
class Shape:
    """In the words of a `transformers` config."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    vocab_size: int
    tie_word_embeddings: bool
    rms_norm_eps: float = 1e-5
    rope_theta: float = 5e5

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads


LLAMA_1B = Shape(2048, 8192, 16, 32, 8, 128256, True)


def _matrix_shapes(shape: Shape) -> dict[str, tuple[int, int]]:
    width, inner = shape.hidden_size, shape.intermediate_size
    shared = shape.num_key_value_heads * shape.head_size
    attention = {"q": width, "k": shared, "v": shared, "o": width}
    layer = {f"self_attn.{name}_proj": (rows, width) for name, rows in attention.items()}
    layer |= {f"mlp.{name}_proj": (inner, width) for name in ("gate", "up")}
    layer["mlp.down_proj"] = (width, inner)
    found = {} if shape.tie_word_embeddings else {"lm_head": (shape.vocab_size, width)}
    for index in range(shape.num_hidden_layers):
        found |= {f"model.layers.{index}.{name}": size for name, size in layer.items()}
    return found


def _matrices(shapes: dict[str, tuple[int, int]], bits: int, dtype: type) -> dict[str, np.ndarray]:
    """Each is another part of one array, which takes only a moment to make."""
    rng, peak = np.random.default_rng(bits), {4: -8, 8: 127}[bits]
    levels = rng.integers(1 - abs(peak), abs(peak), (PERIOD // BLOCK, BLOCK))
    levels[:, 0] = peak
    unit = 2.0 ** -round(np.log2(4 * abs(peak) * min(n for _, n in shapes.values()) ** 0.5))
    period = levels * rng.choice([-7, -6, -5, 5, 6, 7], (len(levels), 1)) * unit
    repeats = max(m * n for m, n in shapes.values()) // PERIOD + 2
    pool = np.tile(period.astype(dtype).ravel(), repeats)
    starts = BLOCK * rng.choice(len(levels), len(shapes), replace=False)
    return {
        name: pool[start : start + m * n].reshape(m, n)
        for start, (name, (m, n)) in zip(starts, shapes.items(), strict=True)
    }


def weights(shape: Shape, dtype: type) -> dict[str, np.ndarray]:
    """`weights="int4"` holds them exactly, the table in 8 bits, so one answer serves all."""
    rng = np.random.default_rng(0)
    found = _matrices(_matrix_shapes(shape), 4, dtype)
    found |= _matrices({"model.embed_tokens": (shape.vocab_size, shape.hidden_size)}, 8, dtype)
    norms = ["model.norm"] + [
        f"model.layers.{index}.{name}_layernorm"
        for index in range(shape.num_hidden_layers)
        for name in ("input", "post_attention")
    ]
    found |= {name: (rng.integers(48, 80, shape.hidden_size) / 64).astype(dtype) for name in norms}
    return {f"{name}.weight": array for name, array in found.items()}


def caches(shape: Shape, context: int) -> np.ndarray:
    """[layers, keys and values, heads, context, head size]. Large keys make attention matter."""
    sizes = (shape.num_hidden_layers, 2, shape.num_key_value_heads, context, shape.head_size)
    period = 2 * np.random.default_rng(1).standard_normal(PERIOD + 1, np.float32)
    return np.resize(period.astype(np.float16), sizes)


def reference(shape: Shape, context: int) -> np.ndarray:
    """The logits, in float32."""
    arrays, half = weights(shape, np.float32), shape.head_size // 2
    angles = (context - 1) * shape.rope_theta ** -(np.arange(half) / half)
    cos, sin = np.float32(np.cos(angles)), np.float32(np.sin(angles))

    def project(name: str, x: np.ndarray) -> np.ndarray:
        return arrays[f"{name}.weight"] @ x

    def normed(name: str, x: np.ndarray) -> np.ndarray:
        return x / np.sqrt(np.mean(x * x) + shape.rms_norm_eps) * arrays[f"{name}.weight"]

    def turned(x: np.ndarray) -> np.ndarray:
        a, b = x[..., :half], x[..., half:]
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x = arrays["model.embed_tokens.weight"][TOKEN]
    for index, cache in enumerate(caches(shape, context)):
        layer = f"model.layers.{index}"
        y = normed(f"{layer}.input_layernorm", x)
        keys, values = cache.astype(np.float32)
        query, key, value = (
            project(f"{layer}.self_attn.{name}_proj", y).reshape(len(keys), -1, 2 * half)
            for name in "qkv"
        )
        keys[:, -1:], values[:, -1:] = turned(key), value
        scores = turned(query) @ keys.swapaxes(1, 2) / (2 * half) ** 0.5
        odds = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = odds @ values / odds.sum(-1, keepdims=True)
        x = x + project(f"{layer}.self_attn.o_proj", mixed.ravel())
        y = normed(f"{layer}.post_attention_layernorm", x)
        gate, up = (project(f"{layer}.mlp.{name}_proj", y) for name in ("gate", "up"))
        x = x + project(f"{layer}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    head = "model.embed_tokens" if shape.tie_word_embeddings else "lm_head"
    return project(head, normed("model.norm", x))


def dmlx_decoder(settings: Settings, shape: Shape, context: int, packing: str | None) -> Any:
    from examples.llama import Checkpoint, Decoder

    checkpoint = Checkpoint(vars(shape), weights(shape, np.float16))
    decoder = Decoder(checkpoint, context, engines.dmlx_device(settings), "float16", packing)
    for index, pair in enumerate(caches(shape, context)):
        for name, cache in zip(("keys", "values"), pair, strict=True):
            decoder.caches[f"model.layers.{index}.self_attn.{name}"].write(cache[None])
    return decoder


def dmlx_runner(settings: Settings, shape: Shape, context: int, packing: str | None) -> Runner:
    """`packing` is the `weights` option."""
    decoder = dmlx_decoder(settings, shape, context, packing)

    def answer() -> np.ndarray:
        decoder.read([TOKEN], context - 1)
        return decoder.logits.numpy()

    def profile() -> object:
        step, *names = decoder.program.inputs
        held = {name: decoder.caches[name].numpy() for name in names}
        return decoder.program.profile(**{step: np.int32([[TOKEN], [context - 1]])}, **held)

    return Runner(lambda: decoder.read([TOKEN], context - 1), answer, profile=profile)
