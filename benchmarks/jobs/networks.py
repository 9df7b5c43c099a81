"""The jobs' networks that no library has ready for export."""

import torch
import transformers as hf
from torch import nn
from torch.nn.utils import rnn

from ..architectures.yolo import convolution
from .catalogue import FEATURES

CLASSES = 80
SCORE_THRESHOLD, OVERLAP_THRESHOLD, BOXES_PER_CLASS = 0.25, 0.45, 100
PASSING = 0.001  # of all scores: some hundreds, as in a busy photo


class CachedDecoder(nn.Module):
    """A language model whose keys and values go in and out as plain tensors."""

    def __init__(self, model: hf.PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache = hf.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
            cache.layers[layer].keys, cache.layers[layer].values = pair  # not their copies
        logits = self.model(ids, mask, positions, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


class PackedLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(FEATURES, 256, num_layers=2, bidirectional=True)

    def forward(self, frames: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return rnn.pad_packed_sequence(self.lstm(rnn.pack_padded_sequence(frames, lengths))[0])[0]


class _Suppression(torch.autograd.Function):
    """Exports as NonMaxSuppression. Tracing needs only a result of the right kind."""

    @staticmethod
    def forward(_: object, boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return torch.zeros((2, 3), dtype=torch.int64)

    @staticmethod
    def symbolic(graph: torch.Graph, boxes: torch.Value, scores: torch.Value) -> torch.Value:
        limits = (BOXES_PER_CLASS, OVERLAP_THRESHOLD, SCORE_THRESHOLD)
        constants = [graph.op("Constant", value_t=torch.tensor([limit])) for limit in limits]
        return graph.op("NonMaxSuppression", boxes, scores, *constants, center_point_box_i=1)


class _Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = nn.Sequential(
            convolution(inputs, outputs, stride=2), convolution(outputs, outputs, 1)
        )
        self.block = nn.Sequential(convolution(half, half), convolution(half, half))
        self.leave = convolution(3 * half, outputs, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        a, b = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([a, b, b + self.block(b)], 1))


class Detector(nn.Module):
    """In the manner of the small YOLOs: a box for each cell at three scales, 8,400 at 640²."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 16, stride=2), _Stage(16, 32))
        self.stages = nn.ModuleList(_Stage(width, 2 * width) for width in (32, 64, 128))
        self.necks = nn.ModuleList(convolution(width, 64, 1) for width in (256, 192, 128))
        self.heads = nn.ModuleList(
            nn.Sequential(convolution(64, 64), nn.Conv2d(64, 4 + CLASSES, 1)) for _ in range(3)
        )

    def sample(self, batch: int) -> dict[str, torch.Tensor]:
        blocks = nn.functional.interpolate(torch.randn(batch, 3, 10, 10), 320)
        return {"pixel_values": blocks + 0.5 * torch.randn_like(blocks)}

    def candidates(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The boxes, as centres and sizes, and each class's logits."""
        x = self.stem(x)
        maps = [x := stage(x) for stage in self.stages]
        boxes, logits = [], []
        for level, (neck, head) in enumerate(zip(self.necks, self.heads, strict=True)):
            if level:
                x = torch.cat([nn.functional.interpolate(x, scale_factor=2.0), maps[2 - level]], 1)
            x = neck(x)
            offset, size, logit = head(x).split([2, 2, CLASSES], 1)
            cells = torch.meshgrid(*map(torch.arange, x.shape[2:]), indexing="ij")
            centre = offset.sigmoid() + torch.stack(cells[::-1]).float()
            boxes.append((torch.cat([centre, 12 * size.sigmoid()], 1) * (32 >> level)).flatten(2))
            logits.append(logit.flatten(2))
        return torch.cat(boxes, 2).transpose(1, 2), torch.cat(logits, 2)

    def calibrate_scores(self) -> None:
        logits = self.candidates(self.sample(4)["pixel_values"])[1]
        shift = torch.tensor(SCORE_THRESHOLD).logit() - logits.quantile(1 - PASSING)
        for head in self.heads:
            head[-1].bias[4:] += shift

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        boxes, logits = self.candidates(pixel_values)
        scores = logits.sigmoid()
        _, kind, box = _Suppression.apply(boxes, scores).unbind(1)
        return torch.cat([boxes[0][box], scores[0][kind, box, None], kind[:, None].float()], 1)
