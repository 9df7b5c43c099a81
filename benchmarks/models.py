"""Well-known architectures in PyTorch, with seeded random weights so that nothing is downloaded."""

from __future__ import annotations  # naming a class of transformers takes seconds

from collections.abc import Callable

import torch
import transformers as hf
from torch import nn

from .architectures import diffusion, esrgan, whisper, yolo
from .architectures.common import Inputs, pictures

IMAGE_SIZE = 224
SEQUENCE_LENGTH = 128
FRAMES = 100
CLASSES = 1000
EFFICIENTNET_B0 = {
    "num_labels": CLASSES,
    "width_coefficient": 1.0,
    "depth_coefficient": 1.0,
    "image_size": IMAGE_SIZE,
    "hidden_dim": 1280,
}
REGNETY_400MF = {
    "num_labels": CLASSES,
    "depths": [1, 3, 6, 6],
    "hidden_sizes": [48, 104, 208, 440],
    "groups_width": 8,
}
SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100000,
    "tie_word_embeddings": True,
}


class ImageModel(nn.Module):
    """Pixels in, logits out."""

    def __init__(self, model: hf.PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=pixel_values).logits

    def sample(self, batch: int) -> Inputs:
        return {"pixel_values": pictures(batch, IMAGE_SIZE)}


class TextModel(nn.Module):
    """Tokens in; out come an encoder's last hidden state or a language model's logits."""

    def __init__(self, model: hf.PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]

    def sample(self, batch: int) -> Inputs:
        ids = torch.randint(self.model.config.vocab_size, (batch, SEQUENCE_LENGTH))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


class Vocoder(nn.Module):
    """A mel spectrogram in, a waveform out."""

    def __init__(self, model: hf.PreTrainedModel) -> None:
        super().__init__()
        self.model = model
        # The library's own initial weights are so small that the biases would drown the input.
        for module in model.modules():
            if isinstance(module, nn.Conv1d | nn.ConvTranspose1d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="linear")

    def forward(self, spectrogram: torch.Tensor) -> torch.Tensor:
        return self.model(spectrogram)

    def sample(self, batch: int) -> Inputs:
        return {"spectrogram": torch.randn(batch, FRAMES, self.model.config.model_in_dim)}


def _bert(**sizes: object) -> TextModel:
    return TextModel(hf.BertModel(hf.BertConfig(use_cache=False, **sizes), add_pooling_layer=False))


def _efficientnet() -> ImageModel:
    model = hf.EfficientNetForImageClassification(hf.EfficientNetConfig(**EFFICIENTNET_B0))
    # The same average as the library's window, which is larger than the image: OpenVINO refuses it.
    model.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)
    return ImageModel(model)


_ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "resnet50": lambda: ImageModel(
        hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=CLASSES))
    ),
    "mobilenetv2": lambda: ImageModel(
        hf.MobileNetV2ForImageClassification(
            hf.MobileNetV2Config(num_labels=CLASSES, tf_padding=False)
        )
    ),
    "efficientnet": _efficientnet,
    "regnet": lambda: ImageModel(hf.RegNetForImageClassification(hf.RegNetConfig(**REGNETY_400MF))),
    "convnext": lambda: ImageModel(
        hf.ConvNextForImageClassification(hf.ConvNextConfig(num_labels=CLASSES))
    ),
    "hifigan": lambda: Vocoder(
        hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(upsample_initial_channel=128))
    ),
    "vit": lambda: ImageModel(hf.ViTForImageClassification(hf.ViTConfig(num_labels=CLASSES))),
    "bert": _bert,
    # Attention is spelled out, as it is in the published ONNX files of all-MiniLM-L6-v2.
    "minilm": lambda: _bert(
        hidden_size=384, intermediate_size=1536, num_hidden_layers=6, attn_implementation="eager"
    ),
    "gpt2": lambda: TextModel(hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False))),
    "smollm2": lambda: TextModel(hf.LlamaForCausalLM(hf.LlamaConfig(**SMOLLM2_135M))),
    "whisper": whisper.Encoder,
    "sd-decoder": diffusion.Decoder,
    "sd-unet": diffusion.UNet,
    "esrgan": esrgan.Upscaler,
    "yolo": yolo.Detector,
}


@torch.no_grad()
def build(name: str) -> nn.Module:
    """The named model, ready for inference. Every call gives the same weights."""
    torch.manual_seed(0)
    model = _ARCHITECTURES[name]().eval()
    for parameter in model.parameters():
        if parameter.ndim == 1:  # biases of zero and scales of one could be optimized away
            parameter += 0.02 * torch.randn_like(parameter)
    calibrate_batch_norms(model)
    return model.requires_grad_(False)


def calibrate_batch_norms(model: nn.Module) -> None:
    """Gives each batch norm the statistics of its input, so activations stay near unit size."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    if not norms:
        return
    for norm in norms:
        # A rectifier cutting at the mean magnifies rounding errors layer by layer, far more than
        # in a trained network. A positive shift keeps the random one as well conditioned.
        norm.weight.uniform_(0.5, 1.0)
        norm.bias.uniform_(0.25, 1.0)
        norm.momentum = 1.0
        norm.train()
    model(**model.sample(4))
    model.eval()
