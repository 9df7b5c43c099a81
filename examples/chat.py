"""Chats with a language model in an ONNX file, whose keys and values never leave the device.

It takes a folder from ONNX Runtime GenAI's builder, which needs PyTorch and transformers:

    pip install onnxruntime-genai
    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct \\
        -p fp32 -e cpu -o smollm2
    python examples/chat.py smollm2

Each line of the standard input is a turn. They are marked up in ChatML, as SmolLM2 and Qwen expect.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import dmlx

END_OF_TURN = "<|im_end|>"


@dmlx.jit(dynamic=True)
def sample(key: np.ndarray, logits: dmlx.Tensor, temperature: float) -> dmlx.Tensor:
    last = logits[0, -1]
    return dmlx.random.categorical(key, last / temperature) if temperature else last.argmax()


class Conversation:
    def __init__(self, folder: Path, context: int, device: dmlx.Device) -> None:
        config = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        self.model = dmlx.from_onnx(folder / config["filename"], device)
        shape = (1, config["num_key_value_heads"], context, config["head_size"])
        self.past = {
            name: device.tensor(np.zeros(shape, info.dtype))
            for name, info in self.model.inputs.items()
            if name.startswith("past_key_values.")
        }
        # With one Tensor as both past and present, each call writes only its new rows.
        self.present = {k.replace("past_key_values", "present"): v for k, v in self.past.items()}
        self.context, self.length = context, 0

    def continue_from(self, tokens: list[int], temperature: float, seed: int) -> Iterator[int]:
        """Reads `tokens` and then each one that it yields, until the context is full."""
        while self.length + len(tokens) <= self.context:
            self.length += len(tokens)
            mask = np.ones((1, self.length), np.int64)
            inputs = {"input_ids": [tokens], "attention_mask": mask} | self.past
            logits = self.model.run(inputs, out=self.present)[0]
            key = dmlx.random.fold_in(dmlx.random.key(seed), self.length)
            tokens = [int(sample(key, logits, temperature).numpy())]
            yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--context", type=int, default=1024, help="tokens in the whole chat")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="such as cpu, vulkan or directml:1 (default: the best)")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    chat = Conversation(arguments.folder, arguments.context, dmlx.Device(arguments.device))
    print("Write a line, and the model answers.", file=sys.stderr)
    for line in sys.stdin:
        ending = f"{END_OF_TURN}\n" if chat.length else ""  # the model has not read its own
        turn = f"{ending}<|im_start|>user\n{line.strip()}{END_OF_TURN}\n<|im_start|>assistant\n"
        prompt = tokenizer.encode(turn).ids
        stream = DecodeStream()  # holds a token back until it completes a character
        for token in chat.continue_from(prompt, arguments.temperature, arguments.seed):
            if token == tokenizer.token_to_id(END_OF_TURN):
                break
            print(stream.step(tokenizer, token) or "", end="", flush=True)
        else:
            sys.exit("\nThe context is full.")
        print(flush=True)


if __name__ == "__main__":
    main()
