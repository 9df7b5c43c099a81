"""Finds the sentences closest in meaning to a query, with an ONNX embedding model.

The first run downloads Xenova/all-MiniLM-L6-v2 (90 MB) from huggingface.co.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import dmlx

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH = 32
LONGEST = 256  # tokens; the model was not trained on more
SENTENCES = [
    "The cat sleeps on the warm windowsill.",
    "Knead the dough, then leave it to rise for an hour.",
    "The central bank raised interest rates again.",
    "Graphics cards multiply large matrices quickly.",
    "Heavy rain is expected along the coast tomorrow.",
    "She scored the winning goal in the last minute.",
]


class Embedder:
    def __init__(self, device: dmlx.Device) -> None:
        self._model = dmlx.from_onnx(hf_hub_download(MODEL, "onnx/model.onnx"), device=device)
        self._tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self._tokenizer.enable_truncation(LONGEST)
        # Each new shape is compiled once, so rounding the length up keeps the shapes few.
        self._tokenizer.enable_padding(pad_to_multiple_of=16)

    def __call__(self, sentences: list[str]) -> np.ndarray:
        """One unit vector for each sentence."""
        starts = range(0, len(sentences), BATCH)
        vectors = np.concatenate([self._pool(sentences[i : i + BATCH]) for i in starts])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def _pool(self, sentences: list[str]) -> np.ndarray:
        encodings = self._tokenizer.encode_batch(sentences)
        ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        states = self._model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
        return states.sum(axis=1, where=mask[..., np.newaxis] == 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("--file", type=Path, help="the sentences to search, one a line, in UTF-8")
    parser.add_argument("--device", help="such as cpu, vulkan or directml:1 (default: the best)")
    arguments = parser.parse_args()
    try:
        lines = arguments.file.read_text("utf-8-sig").splitlines() if arguments.file else SENTENCES
    except (OSError, UnicodeError) as error:
        parser.error(str(error))
    sentences = [line.strip() for line in lines if line.strip()]

    vectors = Embedder(dmlx.Device(arguments.device))([arguments.query, *sentences])
    scores = vectors[1:] @ vectors[0]
    for index in np.argsort(-scores)[:3]:
        print(f"{scores[index]:5.2f}  {sentences[index]}")


if __name__ == "__main__":
    main()
