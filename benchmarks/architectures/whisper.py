"""Whisper-small's encoder: 30 seconds of mel spectrogram in, 1,500 states out."""

import torch
from torch import nn

from .common import Attention, Inputs

BANDS, FRAMES = 80, 3000
LAYERS, WIDTH, HEADS = 12, 768, 12


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(WIDTH), Attention(WIDTH, HEADS, "qv"))
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(x)
        return x + self.mlp(x)


class Encoder(nn.Module):
    samples = 1

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv1d(BANDS, WIDTH, 3, 1, 1), nn.GELU(), nn.Conv1d(WIDTH, WIDTH, 3, 2, 1), nn.GELU()
        )
        angles = torch.arange(FRAMES // 2)[:, None] * 10_000 ** -torch.linspace(0, 1, WIDTH // 2)
        self.register_buffer("places", torch.cat([angles.sin(), angles.cos()], 1))
        self.layers = nn.Sequential(*(_Layer() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))

    def forward(self, spectrogram: torch.Tensor) -> torch.Tensor:
        return self.layers(self.stem(spectrogram).transpose(1, 2).contiguous() + self.places)

    def sample(self, batch: int) -> Inputs:
        return {"spectrogram": torch.randn(batch, BANDS, FRAMES)}
