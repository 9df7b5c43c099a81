"""One token of a Llama, over a cache of fixed size, as a CUDA graph needs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional


class _Layer:
    """Products that share an input are one, which saves launches."""

    def __init__(self, weights: Mapping[str, torch.Tensor], prefix: str) -> None:
        def joined(*names: str) -> torch.Tensor:
            return torch.cat([weights[f"{prefix}.{name}.weight"] for name in names])

        self.attention_norm = joined("input_layernorm")
        self.qkv = joined("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
        self.out = joined("self_attn.o_proj")
        self.mlp_norm = joined("post_attention_layernorm")
        self.gate_up = joined("mlp.gate_proj", "mlp.up_proj")
        self.down = joined("mlp.down_proj")


class Step(nn.Module):
    """Takes [token, position], and gives the likeliest next token. It leaves `logits` behind.

    `config` and `weights` have the names that `transformers` gives them.
    """

    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, torch.Tensor], context: int
    ) -> None:
        super().__init__()
        self.embeddings = like = weights["model.embed_tokens.weight"]
        self.head = like if config["tie_word_embeddings"] else weights["lm_head.weight"]
        self.norm, self.epsilon = weights["model.norm.weight"], config["rms_norm_eps"]
        self.layers = [
            _Layer(weights, f"model.layers.{index}") for index in range(config["num_hidden_layers"])
        ]
        self.heads = [config["num_attention_heads"], *[config["num_key_value_heads"]] * 2]
        self.head_size = config["hidden_size"] // self.heads[0]
        shape = (1, self.heads[1], context, self.head_size)
        self.keys, self.values = ([like.new_zeros(shape) for _ in self.layers] for _ in range(2))
        self.places = torch.arange(context, device=like.device)
        base = (config.get("rope_parameters") or config)["rope_theta"]
        pairs = torch.arange(0, self.head_size, 2, dtype=torch.float64, device=like.device)
        angles = (self.places[:, None] * base ** -(pairs / self.head_size)).repeat(1, 2)
        self.turns = [angles.cos().to(like.dtype), angles.sin().to(like.dtype)]
        self.logits = like.new_zeros(config["vocab_size"])

    def forward(self, pair: torch.Tensor) -> torch.Tensor:
        token, position = pair[:1], pair[1:]
        cos, sin = (table[position] for table in self.turns)
        visible = (self.places <= position).reshape(1, 1, 1, -1)

        def project(x: torch.Tensor, gains: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
            normed = functional.rms_norm(x, x.shape[-1:], gains, self.epsilon)
            return functional.linear(normed, matrix)

        def turned(x: torch.Tensor) -> torch.Tensor:
            first, second = x.chunk(2, -1)
            return x * cos + torch.cat([-second, first], -1) * sin

        x = functional.embedding(token, self.embeddings)
        for layer, keys, values in zip(self.layers, self.keys, self.values, strict=True):
            heads = project(x, layer.attention_norm, layer.qkv).reshape(1, -1, 1, self.head_size)
            query, key, value = heads.split(self.heads, 1)
            keys[:, :, position], values[:, :, position] = turned(key), value
            # The heads that share a key go in as its queries, which every fused kernel accepts.
            grouped = turned(query).reshape(1, keys.shape[1], -1, self.head_size)
            mixed = functional.scaled_dot_product_attention(grouped, keys, values, visible)
            x = x + functional.linear(mixed.reshape(1, -1), layer.out)
            gate, up = project(x, layer.mlp_norm, layer.gate_up).chunk(2, -1)
            x = x + functional.linear(functional.silu(gate) * up, layer.down)
        self.logits.copy_(project(x, self.norm, self.head)[0])
        return self.logits.argmax()
