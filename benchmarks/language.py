"""SmolLM2 with `weights="int4"` against llama.cpp's Q4_0: the CPU suite's cases, and perplexity.

`python -m benchmarks.language TEXT_FILE` prints the perplexities.
"""

import argparse
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dmlx

from . import cache
from .case import DMLX, Case, Runner, Settings, Workload

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEERS = {"llama.cpp": False, "llama.cpp-flash": True}  # whether it uses flash attention
CONTEXT = 2304
DECODED = 32  # tokens after each depth, which the calls go round
# Of the logits, against those of unrounded weights. Unrelated logits differ by more than 1.
TOLERANCE = 0.6
PASSAGE = 256  # tokens that are scored, after as many that only give context


class Reader(NamedTuple):
    read: Callable[[Sequence[int], int], int]  # tokens from a position on, to the likeliest next
    logits: Callable[[], np.ndarray]


@functools.cache
def _folder() -> Path:
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download(MODEL, allow_patterns=files))


def _tokens(text: str) -> list[int]:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(_folder() / "tokenizer.json")).encode(text).ids


def _dmlx(device: dmlx.Device, weights: str | None, every_logit: bool = False) -> Reader:
    from examples.llama import Decoder, read_checkpoint

    checkpoint = read_checkpoint(_folder())
    decoder = Decoder(checkpoint, CONTEXT, device, weights=weights, every_logit=every_logit)
    return Reader(decoder.read, lambda: decoder.logits.numpy())


def _llama_cpp(kind: str, threads: int, flash: bool, every_logit: bool = False) -> Reader:
    from examples.llama import read_checkpoint

    from . import llama_cpp_peer as peer

    folder = cache.FOLDER / "smollm2-gguf"
    if not folder.exists():
        (unfinished := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        peer.write_gguf(read_checkpoint(_folder()), unfinished / "F32.gguf")
        peer.quantize(unfinished / "F32.gguf", unfinished / "Q4_0.gguf")
        unfinished.rename(folder)
    decoder = peer.Decoder(folder / f"{kind}.gguf", CONTEXT, threads, flash, every_logit)
    return Reader(decoder.read, decoder.read_logits)


def _expected(tokens: list[int]) -> np.ndarray:
    """The last token's logits from transformers, in float32."""
    path = cache.FOLDER / f"smollm2-logits-{len(tokens)}.npy"
    if not path.exists():
        import torch
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(_folder(), dtype=torch.float32)
        with torch.inference_mode():
            logits = model(torch.tensor([tokens]), logits_to_keep=1).logits[0, -1]
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, logits.numpy())
    return np.load(path)


def _runner(open_reader: Callable[[], Reader], tokens: list[int], depth: int, count: int) -> Runner:
    """Each call reads `count` tokens: a whole prompt, or one of those after `depth`."""
    reader = open_reader()
    if depth:
        reader.read(tokens[:depth], 0)
    starts = range(depth, len(tokens), count)
    endless = itertools.cycle(starts)

    def call() -> None:
        start = next(endless)
        reader.read(tokens[start : start + count], start)

    def answer() -> np.ndarray:
        for _ in starts:
            call()
        return _centred(reader.logits())

    return Runner(call, answer)


def _centred(logits: np.ndarray) -> np.ndarray:
    return logits - logits.mean()


def _workload(depth: int, count: int, settings: Settings) -> Workload:
    text = " ".join(f"On day {day} the river rose by {day % 7} feet." for day in range(1, 300))
    tokens = _tokens(text)[: depth + max(count, DECODED)]
    device = dmlx.Device(settings.device, threads=settings.threads)
    readers = {DMLX: partial(_dmlx, device, "int4")}
    for name, flash in PEERS.items():
        readers[name] = partial(_llama_cpp, "Q4_0", settings.threads, flash)
    runners = {name: partial(_runner, x, tokens, depth, count) for name, x in readers.items()}
    return Workload(runners, _centred(_expected(tokens)), TOLERANCE, error_peer="llama.cpp")


def cases() -> list[Case]:
    sizes = {"token": (0, 1), "token-at-2048": (2048, 1), "prompt-512": (0, 512)}
    return [
        Case(f"smollm2-int4-{name}", partial(_workload, *size), tuple(PEERS))
        for name, size in sizes.items()
    ]


def perplexity(reader: Reader, passages: np.ndarray) -> float:
    """Of the second half of each row, as llama.cpp's own tool has it."""
    losses = []
    for tokens in passages.tolist():
        reader.read(tokens[:PASSAGE], 0)
        reader.read(tokens[PASSAGE:], PASSAGE)
        logits = reader.logits()[:-1]
        logits -= logits.max(1, keepdims=True)
        chosen = logits[np.arange(PASSAGE - 1), tokens[PASSAGE + 1 :]]
        losses.append(np.log(np.exp(logits).sum(1, dtype=float)) - chosen)
    return float(np.exp(np.mean(losses)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.language", description=__doc__)
    parser.add_argument("text", type=Path, help="such as a book from Project Gutenberg")
    parser.add_argument("--passages", type=int, default=16, help="of 512 tokens, evenly spaced")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    tokens = np.array(_tokens(arguments.text.read_text(encoding="utf-8")))
    passages = tokens[: len(tokens) - len(tokens) % (2 * PASSAGE)].reshape(-1, 2 * PASSAGE)
    if not 0 < arguments.passages <= len(passages):
        parser.error(f"the text has {len(passages)} passages")
    passages = passages[np.arange(arguments.passages) * len(passages) // arguments.passages]

    device = dmlx.Device("cpu", threads=arguments.threads)
    readers = {f"dmlx, {x or 'float32'}": partial(_dmlx, device, x) for x in (None, "int8", "int4")}
    for kind in ("F32", "Q4_0"):
        readers[f"llama.cpp, {kind}"] = partial(_llama_cpp, kind, arguments.threads, False)
    print("| Weights | Perplexity |\n|---|--:|")
    for name, open_reader in readers.items():
        print(f"| {name} | {perplexity(open_reader(every_logit=True), passages):.2f} |", flush=True)


if __name__ == "__main__":
    main()
