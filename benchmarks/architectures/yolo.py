"""A detector with the layers of YOLOv8s: 8,400 boxes and their scores, before suppression."""

import torch
from torch import nn
from torch.nn import functional

from .common import Inputs, pictures

SIDE, CLASSES, BINS = 640, 80, 16
WIDTHS, DEPTHS = (32, 64, 128, 256, 512), (1, 2, 2, 1)
STRIDES = (8, 16, 32)


def convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.SiLU())


class _CrossStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        self.half_width = half = outputs // 2
        self.residual = residual
        self.enter = convolution(inputs, outputs, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(convolution(half, half), convolution(half, half)) for _ in range(depth)
        )
        self.leave = convolution((2 + depth) * half, outputs, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.enter(x).split([self.half_width] * 2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.residual else block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class _Pyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = convolution(width, width // 2, 1), convolution(2 * width, width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.leave(torch.cat(parts, 1))


def _branch(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        convolution(inputs, width), convolution(width, width), nn.Conv2d(width, outputs, 1)
    )


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(3, WIDTHS[0], stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(convolution(w // 2, w, stride=2), _CrossStage(w, w, depth, True))
            for w, depth in zip(WIDTHS[1:], DEPTHS, strict=True)
        )
        self.stages[-1].append(_Pyramid(WIDTHS[-1]))
        small, medium, large = scales = WIDTHS[2:]
        self.up = nn.ModuleList(_CrossStage(3 * w, w) for w in (medium, small))
        self.shrink = nn.ModuleList(convolution(w, w, stride=2) for w in (small, medium))
        self.down = nn.ModuleList(_CrossStage(w + w // 2, w) for w in (medium, large))
        self.boxes = nn.ModuleList(_branch(w, 4 * BINS, 4 * BINS) for w in scales)
        self.scores = nn.ModuleList(_branch(w, small, CLASSES) for w in scales)

        cells = [torch.cartesian_prod(*[torch.arange(SIDE // s) + 0.5] * 2) for s in STRIDES]
        # Boxes are in fractions of the picture: in pixels, they would hide the scores' errors.
        units = [torch.full((len(c),), s / SIDE) for c, s in zip(cells, STRIDES, strict=True)]
        self.register_buffer("centres", torch.cat(cells).flip(1).T.contiguous())
        self.register_buffer("units", torch.cat(units))
        self.register_buffer("bins", torch.arange(float(BINS)).reshape(1, BINS, 1, 1))

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        x = self.stem(pixel_values)
        maps = [x := stage(x) for stage in self.stages][1:]
        for level, merge in zip((1, 0), self.up, strict=True):
            enlarged = functional.interpolate(maps[level + 1], scale_factor=2.0)
            maps[level] = merge(torch.cat([enlarged, maps[level]], 1))
        for level, shrink, merge in zip((1, 2), self.shrink, self.down, strict=True):
            maps[level] = merge(torch.cat([shrink(maps[level - 1]), maps[level]], 1))
        sides, scores = [
            torch.cat([head(x).flatten(2) for head, x in zip(heads, maps, strict=True)], 2)
            for heads in (self.boxes, self.scores)
        ]
        odds = sides.reshape(x.shape[0], 4, BINS, -1).transpose(1, 2).softmax(1)
        before, after = functional.conv2d(odds, self.bins).flatten(1, 2).split([2, 2], 1)
        boxes = torch.cat([self.centres + (after - before) / 2, before + after], 1) * self.units
        return torch.cat([boxes, scores.sigmoid()], 1)

    def sample(self, batch: int) -> Inputs:
        return {"pixel_values": pictures(batch, SIDE)}
