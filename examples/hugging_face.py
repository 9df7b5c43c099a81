"""Runs a Hugging Face language model in PyTorch, then on dmlx by one more line, and times both.

The first run downloads HuggingFaceTB/SmolLM2-135M-Instruct (270 MB) from huggingface.co.
"""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="A graphics card is good at")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--device", help="a dmlx device (default: the best)")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    prompt = tokenizer(options.prompt, return_tensors="pt")

    def report(engine: str) -> None:
        for _ in range(2):  # the first round warms up, or compiles
            start = time.perf_counter()
            [tokens] = model.generate(**prompt, max_new_tokens=options.tokens, do_sample=False)
            rate = (len(tokens) - prompt.input_ids.shape[1]) / (time.perf_counter() - start)
        print(f"{engine}, {rate:.1f} tokens a second: {tokenizer.decode(tokens)!r}")

    report("PyTorch")
    model.forward = torch.compile(model.forward, backend="dmlx", options={"device": options.device})
    report("dmlx")


if __name__ == "__main__":
    main()
