"""Parts that several architectures share."""

import torch
from torch import nn
from torch.nn import functional

Inputs = dict[str, torch.Tensor]


def pictures(batch: int, side: int, channels: int = 3) -> torch.Tensor:
    """White noise alone pools to the same features in every image, which would hide errors."""
    coarse = functional.interpolate(torch.randn(batch, channels, 7, 7), side, mode="bilinear")
    return coarse + 0.5 * torch.randn_like(coarse)


class Attention(nn.Module):
    """Over [batch, tokens, width]. `biased` has the letters of the projections with a bias."""

    def __init__(self, width: int, heads: int, biased: str, context: int | None = None) -> None:
        super().__init__()
        self.heads, self.head_size = heads, width // heads
        self.query = nn.Linear(width, width, "q" in biased)
        self.key = nn.Linear(context or width, width, "k" in biased)
        self.value = nn.Linear(context or width, width, "v" in biased)
        self.out = nn.Linear(width, width)

    def forward(self, x: torch.Tensor, context: torch.Tensor | None = None) -> torch.Tensor:
        context = x if context is None else context
        parts = [
            part.reshape(part.shape[0], -1, self.heads, self.head_size).transpose(1, 2)
            for part in (self.query(x), self.key(context), self.value(context))
        ]
        mixed = functional.scaled_dot_product_attention(*parts, scale=self.head_size**-0.5)
        return self.out(mixed.transpose(1, 2).flatten(2))
