"""Answers a prompt with SmolLM2, written in dmlx operators (llama.py).

The first run downloads HuggingFaceTB/SmolLM2-135M-Instruct (270 MB) from huggingface.co.
"""

import argparse
from itertools import islice, takewhile
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import dmlx
from llama import Decoder, read_checkpoint

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
END_OF_TURN = "<|im_end|>"
LONGEST = 8192  # tokens; the model was not trained on more


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=128, help="the longest answer")
    parser.add_argument("--device", help="such as cpu, vulkan or directml:1 (default: the best)")
    parser.add_argument("--precision", choices=["float32", "float16"], default="float32")
    parser.add_argument("--weights", choices=["int8", "int4"], help="round the weights")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int, help="for the sampling")
    arguments = parser.parse_args()
    if not arguments.temperature >= 0:
        parser.error("--temperature must be 0 or more")

    folder = Path(snapshot_download(MODEL, allow_patterns=FILES))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    chat = f"<|im_start|>user\n{arguments.prompt}{END_OF_TURN}\n<|im_start|>assistant\n"
    prompt = tokenizer.encode(chat).ids
    context = len(prompt) + arguments.tokens
    if not len(prompt) < context <= LONGEST:
        parser.error(f"--tokens must be positive, and with the prompt's at most {LONGEST}")

    checkpoint, device = read_checkpoint(folder), dmlx.Device(arguments.device)
    decoder = Decoder(checkpoint, context, device, arguments.precision, arguments.weights)
    tokens = decoder.generate(prompt, arguments.temperature, arguments.seed)
    answer = islice(tokens, arguments.tokens)
    end = tokenizer.token_to_id(END_OF_TURN)
    stream = DecodeStream()  # holds a token back until it completes a character
    for token in takewhile(lambda token: token != end, answer):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
