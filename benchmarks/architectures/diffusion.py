"""Stable Diffusion 1.5 at 512²: its image decoder, and the U-Net that each step runs."""

import torch
from torch import nn
from torch.nn import functional

from .common import Attention, Inputs, pictures

LATENT_SIDE, LATENT_CHANNELS, GROUPS = 64, 4, 32
DECODER_WIDTHS = (512, 512, 256, 128)
UNET_WIDTHS, HEADS, TIME_WIDTH = (320, 640, 1280, 1280), 8, 1280
PROMPT_TOKENS, PROMPT_WIDTH = 77, 768


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, stride, 1)


def _normed_convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(GROUPS, inputs), nn.SiLU(), _convolution(inputs, outputs))


def _enlarging(width: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2.0), _convolution(width, width))


def _tokens(x: torch.Tensor) -> torch.Tensor:
    return x.flatten(2).transpose(1, 2)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = _normed_convolution(inputs, outputs)
        self.second = _normed_convolution(outputs, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: torch.Tensor, shift: torch.Tensor | None = None) -> torch.Tensor:
        y = self.first(x)
        return self.skip(x) + self.second(y if shift is None else y + shift[:, :, None, None])


class _PixelAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.GroupNorm(GROUPS, width), Attention(width, 1, "qkv")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.attention(_tokens(self.norm(x))).transpose(1, 2).reshape(x.shape)


class Decoder(nn.Module):
    samples = 1

    def __init__(self) -> None:
        super().__init__()
        width = DECODER_WIDTHS[0]
        self.layers = nn.Sequential(
            nn.Conv2d(LATENT_CHANNELS, LATENT_CHANNELS, 1),
            _convolution(LATENT_CHANNELS, width),
            _Residual(width, width),
            _PixelAttention(width),
            _Residual(width, width),
        )
        for level, outputs in enumerate(DECODER_WIDTHS):
            if level:
                self.layers.append(_enlarging(width))
            self.layers.extend(_Residual(inputs, outputs) for inputs in (width, outputs, outputs))
            width = outputs
        self.layers.append(_normed_convolution(width, 3))

    def forward(self, latents: torch.Tensor) -> torch.Tensor:
        return self.layers(latents)

    def sample(self, batch: int) -> Inputs:
        return {"latents": pictures(batch, LATENT_SIDE, LATENT_CHANNELS)}


class _Transformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.enter = nn.Sequential(nn.GroupNorm(GROUPS, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.to_pixels = Attention(width, HEADS, "")
        self.to_prompt = Attention(width, HEADS, "", PROMPT_WIDTH)
        self.up, self.down = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, x: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        y = _tokens(self.enter(x))
        y = y + self.to_pixels(self.norms[0](y))
        y = y + self.to_prompt(self.norms[1](y), prompt)
        value, gate = self.up(self.norms[2](y)).split([4 * self.width] * 2, 2)
        y = y + self.down(value * functional.gelu(gate))
        return x + self.leave(y.transpose(1, 2).reshape(x.shape))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, attends: bool) -> None:
        super().__init__()
        self.shift, self.residual = nn.Linear(TIME_WIDTH, outputs), _Residual(inputs, outputs)
        self.transformer = _Transformer(outputs) if attends else None

    def forward(self, x: torch.Tensor, time: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        x = self.residual(x, self.shift(time))
        return x if self.transformer is None else self.transformer(x, prompt)


class UNet(nn.Module):
    samples = 2

    def __init__(self) -> None:
        super().__init__()
        width, deepest = UNET_WIDTHS[0], len(UNET_WIDTHS) - 1
        self.time = nn.Sequential(
            nn.Linear(width, TIME_WIDTH), nn.SiLU(), nn.Linear(TIME_WIDTH, TIME_WIDTH), nn.SiLU()
        )
        self.down, skips = nn.ModuleList([_convolution(LATENT_CHANNELS, width)]), [width]
        for level, outputs in enumerate(UNET_WIDTHS):
            self.down.extend(_Block(x, outputs, level < deepest) for x in (width, outputs))
            if level < deepest:
                self.down.append(_convolution(outputs, outputs, stride=2))
            width = outputs
            skips += [width] * (len(self.down) - len(skips))
        self.middle = nn.ModuleList(_Block(width, width, attends) for attends in (True, False))
        self.up = nn.ModuleList()
        for level, outputs in reversed(list(enumerate(UNET_WIDTHS))):
            for _ in range(3):
                self.up.append(_Block(width + skips.pop(), outputs, level < deepest))
                width = outputs
            self.up.append(
                _enlarging(width) if level else _normed_convolution(width, LATENT_CHANNELS)
            )

    def forward(
        self, latents: torch.Tensor, step: torch.Tensor, prompt: torch.Tensor
    ) -> torch.Tensor:
        count = UNET_WIDTHS[0] // 2
        angles = step[:, None].float() * 1e-4 ** (torch.arange(count, device=step.device) / count)
        time = self.time(torch.cat([angles.cos(), angles.sin()], 1).to(latents.dtype))
        x, skips = latents, []
        for layer in self.down:
            x = layer(x, time, prompt) if isinstance(layer, _Block) else layer(x)
            skips.append(x)
        for layer in self.middle:
            x = layer(x, time, prompt)
        for layer in self.up:
            if isinstance(layer, _Block):
                x = layer(torch.cat([x, skips.pop()], 1), time, prompt)
            else:
                x = layer(x)
        return x

    def sample(self, batch: int) -> Inputs:
        return {
            "latents": pictures(batch, LATENT_SIDE, LATENT_CHANNELS),
            "step": torch.randint(1000, (batch,)),
            "prompt": torch.randn(batch, PROMPT_TOKENS, PROMPT_WIDTH),
        }
