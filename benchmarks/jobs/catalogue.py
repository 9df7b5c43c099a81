"""The jobs: which file each one loads, and the calls it makes."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ..cache import Exported

Arrays = dict[str, np.ndarray]
Calls = Generator[Arrays, Arrays, None]  # yields each call's inputs, and is sent its outputs

EXPORTER = "job"
FEATURES = 128  # of each step of the recurrent network
KOKORO_FEATURES = "/decoder/decoder/generator/ups.0/ConvTranspose_output_0"
LAYERS, KEY_HEADS, HEAD_SIZE = 30, 3, 64  # SmolLM2-135M's
QUANTIZED_CLASSIFIERS = list(product(("resnet50", "mobilenetv2"), ("QDQ", "QOperator")))
CACHE = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


def _first(outputs: Arrays) -> np.ndarray:
    return np.array(next(iter(outputs.values())))


@dataclass(frozen=True)
class Job:
    name: str
    model: Exported
    calls: Callable[[], Calls]
    answer: Callable[[Arrays], np.ndarray] = _first  # a copy of what is checked
    tolerance: float = 1e-4  # on the relative norm of each call's error
    error_of_all: Callable[[list[float]], Any] = np.max
    precision: str = "float32"


def _sizes(generator: np.random.Generator, count: int, low: int, high: int) -> list[int]:
    return generator.choice(np.arange(low, high + 1), count, replace=False).tolist()


def _sentences() -> Calls:
    generator = np.random.default_rng(0)
    for length in _sizes(generator, 42, 6, 96):
        ids = generator.integers(1000, 30000, (1, length))
        yield {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def _chat(prompt: int = 24, tokens: int = 80) -> Calls:
    """The tokens are fixed, so that every engine has the same conversation."""
    ids = np.random.default_rng(0).integers(1000, 30000, (1, prompt + tokens + 1))
    cache = dict.fromkeys(CACHE, np.zeros((1, KEY_HEADS, 0, HEAD_SIZE), np.float32))
    start = 0
    for end in range(prompt, ids.size + 1):
        outputs = yield {
            "input_ids": ids[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
            **{f"past_key_values.{name}": value for name, value in cache.items()},
        }
        cache = {name: outputs[f"present.{name}"] for name in CACHE}
        start = end


def _images(count: int, low: int, high: int, multiple: int = 1) -> Calls:
    generator = np.random.default_rng(0)
    heights, widths = (_sizes(generator, count, low // multiple, high // multiple) for _ in "hw")
    for height, width in zip(heights, widths, strict=True):
        shape = (1, 3, height * multiple, width * multiple)
        # White noise alone pools to the same features in every image, which would hide errors.
        coarse = generator.standard_normal((1, 3, high // 32, high // 32), np.float32)
        blocks = coarse.repeat(32, 2).repeat(32, 3)[..., : shape[2], : shape[3]]
        yield {"pixel_values": blocks + 0.5 * generator.standard_normal(shape, np.float32)}


def _detections(outputs: Arrays) -> np.ndarray:
    """Rounding decides the order of boxes whose scores are all but equal."""
    return np.sort(outputs["detections"], axis=0)


def _sequences(batch: int = 4) -> Calls:
    generator = np.random.default_rng(0)
    for steps in _sizes(generator, 18, 100, 500):
        lengths = np.sort([steps, *generator.integers(steps // 2, steps, batch - 1)])[::-1].copy()
        frames = generator.standard_normal((steps, batch, FEATURES), np.float32)
        yield {"frames": frames, "lengths": lengths}


def _phonemes(count: int) -> Iterator[np.ndarray]:
    generator = np.random.default_rng(0)
    for length in _sizes(generator, count, 12, 48):
        yield generator.integers(43, 69, length)


def _piper() -> Calls:
    """Without noise, so that the engines' answers can be compared. It is still drawn."""
    for phonemes in _phonemes(12):
        ids = np.stack([phonemes - 29, phonemes * 0], 1).ravel()  # each is followed by a blank
        ids = np.concatenate([[1, 0], ids, [2]])
        scales = np.array([0, 1, 0], np.float32)
        yield {"input": ids[None], "input_lengths": np.array([ids.size]), "scales": scales}


def _kokoro() -> Calls:
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    for phonemes in _phonemes(8):
        ids = np.pad(phonemes, 1)[None]
        yield {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def _vocoder_features(outputs: Arrays) -> np.ndarray:
    """Kokoro next takes the phase of rounding errors, so no two engines' waveforms are alike."""
    return np.array(outputs[KOKORO_FEATURES])


def _vocoder_outline(outputs: Arrays) -> np.ndarray:
    """The mean of each feature over each quarter of the sentence.

    In the quantised file a last bit can change a phoneme's duration. ONNX Runtime with one norm's
    gain moved by a last bit then differs from itself by 0.04 to 0.06 here, and another text by 0.24
    to 0.79.
    """
    return np.stack([part.mean(-1) for part in np.array_split(outputs[KOKORO_FEATURES], 4, -1)])


def _file(name: str) -> Exported:
    return Exported(name, EXPORTER)


photos = partial(_images, 22, 160, 320)
# Where activations are rounded to 8 bits, a last bit can move one to the next level, which later
# layers magnify. ONNX Runtime then differs from itself by up to 0.15, between optimisation levels.
_ROUNDED: dict[str, Any] = {"tolerance": 5e-2, "error_of_all": np.median}

ON_CPU = [
    Job("sentences", _file("minilm"), _sentences),
    Job("chat", _file("smollm2"), _chat),
    Job("images", _file("resnet50"), photos),
    Job("detection", _file("detector"), partial(_images, 14, 256, 704, 32), _detections),
    Job("lstm", _file("bilstm"), _sequences),
    Job("sentences-optimized", _file("minilm-optimized"), _sentences),
    Job("chat-genai", _file("smollm2-genai"), _chat),
    Job("sentences-int8", _file("minilm-quantized"), _sentences, **_ROUNDED),
    Job("chat-int4", _file("smollm2-genai-int4"), _chat, **_ROUNDED),
    Job("speech-piper", _file("piper"), _piper, tolerance=1e-3),
    Job("speech-kokoro", _file("kokoro"), _kokoro, _vocoder_features),
    Job("speech-kokoro-int8", _file("kokoro-int8"), _kokoro, _vocoder_outline, 0.1, np.median),
    *[
        Job(name, _file(name), photos, **_ROUNDED)
        for name in (f"{model}-{form.lower()}" for model, form in QUANTIZED_CLASSIFIERS)
    ],
]

# These download nothing.
ON_GPU = [
    Job(f"{name}-{precision}", model, calls, tolerance=tolerance, precision=precision)
    for name, model, calls in [
        ("sentences", Exported("minilm"), _sentences),
        ("images", _file("resnet50"), photos),
    ]
    for precision, tolerance in [("float32", 1e-4), ("float16", 2e-2)]
]
