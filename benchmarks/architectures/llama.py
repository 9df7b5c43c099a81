"""One token of a Llama from `transformers`, over a cache of fixed size, as a CUDA graph needs."""

import torch
from torch import nn
from torch.nn import functional


class Step(nn.Module):
    """Takes [token, position], and gives the likeliest next token. It leaves `logits` behind."""

    def __init__(self, model: nn.Module, context: int) -> None:
        super().__init__()
        self.model, config, like = model, model.config, model.lm_head.weight
        self.head_size = config.head_dim
        shape = (1, config.num_key_value_heads, context, self.head_size)
        self.keys, self.values = (
            [like.new_zeros(shape) for _ in model.model.layers] for _ in range(2)
        )
        self.places = torch.arange(context, device=like.device)
        self.turns = [x[0] for x in model.model.rotary_emb(like, self.places[None])]
        self.logits = like.new_zeros(config.vocab_size)

    def forward(self, pair: torch.Tensor) -> torch.Tensor:
        token, position = pair[:1], pair[1:]
        cos, sin = (table[position] for table in self.turns)
        visible = (self.places <= position).reshape(1, 1, 1, -1)

        def normed(norm: nn.Module, x: torch.Tensor) -> torch.Tensor:
            return functional.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon)

        def turned(x: torch.Tensor) -> torch.Tensor:
            first, second = x.chunk(2, -1)
            return x * cos + torch.cat([-second, first], -1) * sin

        body = self.model.model
        x = body.embed_tokens(token)
        for layer, keys, values in zip(body.layers, self.keys, self.values, strict=True):
            attention, y = layer.self_attn, normed(layer.input_layernorm, x)
            query, key, value = (
                project(y).reshape(1, -1, 1, self.head_size)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            keys[:, :, position], values[:, :, position] = turned(key), value
            # The heads that share a key go in as its queries, which every fused kernel accepts.
            grouped = turned(query).reshape(1, keys.shape[1], -1, self.head_size)
            mixed = functional.scaled_dot_product_attention(grouped, keys, values, visible)
            x = x + attention.o_proj(mixed.reshape(1, -1))
            x = x + layer.mlp(normed(layer.post_attention_layernorm, x))
        self.logits.copy_(self.model.lm_head(normed(body.norm, x))[0])
        return self.logits.argmax()
