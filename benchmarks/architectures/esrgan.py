"""ESRGAN's generator: 23 residual-in-residual dense blocks that enlarge a picture four times."""

import torch
from torch import nn
from torch.nn import functional

from .common import Inputs, pictures

SIDE, BLOCKS, WIDTH, GROWTH = 128, 23, 64, 32
SLOPE = RESIDUAL_SCALE = 0.2


def _convolution(inputs: int = WIDTH, outputs: int = WIDTH) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class _Dense(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.grow = nn.ModuleList(_convolution(WIDTH + i * GROWTH, GROWTH) for i in range(4))
        self.merge = _convolution(WIDTH + 4 * GROWTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = [x, functional.leaky_relu(self.grow[0](x), SLOPE)]
        for layer in self.grow[1:]:
            features.append(functional.leaky_relu(layer(torch.cat(features, 1)), SLOPE))
        return self.merge(torch.cat(features, 1)) * RESIDUAL_SCALE + x


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Sequential(_Dense(), _Dense(), _Dense())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.dense(x) * RESIDUAL_SCALE + x


class Upscaler(nn.Module):
    samples = 1

    def __init__(self) -> None:
        super().__init__()
        self.stem = _convolution(3)
        self.body = nn.Sequential(*(_Block() for _ in range(BLOCKS)), _convolution())
        self.tail = nn.Sequential()
        for _ in range(2):
            self.tail.extend([nn.Upsample(scale_factor=2.0), _convolution(), nn.LeakyReLU(SLOPE)])
        self.tail.extend([_convolution(), nn.LeakyReLU(SLOPE), _convolution(outputs=3)])

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        x = self.stem(pixel_values)
        return self.tail(x + self.body(x))

    def sample(self, batch: int) -> Inputs:
        return {"pixel_values": pictures(batch, SIDE)}
