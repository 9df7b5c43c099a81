"""Names what a photo shows, with ResNet-50 written in dmlx operators.

The first run downloads microsoft/resnet-50 (100 MB) from huggingface.co.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import safetensors.numpy
import skimage.data
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import dmlx

MODEL = "microsoft/resnet-50"
BLOCKS_PER_STAGE = (3, 4, 6, 3)
RESIZED, CROPPED = 256, 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def resnet50(x: dmlx.Expression, weights: dict[str, np.ndarray]) -> dmlx.Expression:
    """Logits [N, 1000] for images [N, 3, H, W]."""

    def convolve(x: dmlx.Expression, name: str, stride: int = 1) -> dmlx.Expression:
        kernel = weights[f"{name}.convolution.weight"]
        x = dmlx.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return dmlx.batch_norm(x, *(weights[f"{name}.normalization.{part}"] for part in parts))

    x = dmlx.relu(convolve(x, "resnet.embedder.embedder", stride=2))
    x = dmlx.max_pool2d(x, 3, stride=2, padding=1)
    for stage, blocks in enumerate(BLOCKS_PER_STAGE):
        for block in range(blocks):
            name = f"resnet.encoder.stages.{stage}.layers.{block}"
            stride = 2 if stage > 0 and block == 0 else 1
            shortcut = convolve(x, f"{name}.shortcut", stride) if block == 0 else x
            x = dmlx.relu(convolve(x, f"{name}.layer.0"))
            x = dmlx.relu(convolve(x, f"{name}.layer.1", stride))
            x = dmlx.relu(convolve(x, f"{name}.layer.2") + shortcut)
    features = x.mean(axis=(2, 3))
    return dmlx.linear(features, weights["classifier.1.weight"], weights["classifier.1.bias"])


def load_pixels(photo: Path | None) -> np.ndarray:
    """The middle of the photo, or of scikit-image's cat, as the network expects it."""
    image = Image.open(photo) if photo else Image.fromarray(skimage.data.chelsea())
    upright = ImageOps.exif_transpose(image).convert("RGB")
    square = np.asarray(ImageOps.fit(upright, (RESIZED, RESIZED)), np.float32)
    margin = (RESIZED - CROPPED) // 2
    pixels = (square[margin:-margin, margin:-margin] / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[np.newaxis]


def compute_logits(pixels: np.ndarray, device: dmlx.Device, precision: str) -> np.ndarray:
    weights = safetensors.numpy.load_file(hf_hub_download(MODEL, "model.safetensors"))
    graph = dmlx.Graph()
    logits = resnet50(graph.input("pixels", pixels.shape, np.float32), weights)
    return graph.compile(logits, device=device, precision=precision)(pixels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: scikit-image's cat")
    parser.add_argument("--device", help="such as cpu, vulkan or directml:1 (default: the best)")
    parser.add_argument("--precision", choices=["float32", "float16"], default="float32")
    arguments = parser.parse_args()
    try:
        pixels = load_pixels(arguments.photo)
    except OSError as error:
        parser.error(str(error))

    [logits] = compute_logits(pixels, dmlx.Device(arguments.device), arguments.precision)
    powers = np.exp(logits - logits.max())
    labels = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())["id2label"]
    for index in np.argsort(-logits)[:5]:
        print(f"{powers[index] / powers.sum():6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
