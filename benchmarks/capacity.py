"""Decodes with seeded weights of Llama-2-7B's shape in int4, and prints the memory it holds."""

import argparse
import sys

from . import tokens
from .case import Settings
from .gpu import FLOAT16_TOLERANCE
from .measure import relative_error

LLAMA_7B = tokens.Shape(4096, 11008, 32, 32, 32, 32000, False)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.capacity", description=__doc__)
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--context", type=int, default=2048)
    arguments = parser.parse_args()
    context = arguments.context
    settings = Settings(arguments.device, "cpu", 1, "", [], [], 1, tune=False, profile=False)
    decoder = tokens.dmlx_decoder(settings, LLAMA_7B, context, "int4")
    decoder.read([tokens.TOKEN], context - 1)
    error = relative_error(decoder.logits.numpy(), tokens.reference(LLAMA_7B, context))

    memory = decoder.program.memory
    caches = sum(x.nbytes for name, x in decoder.caches.items() if not name.endswith(".new"))
    for name, size in {"weights": memory.weights, "arena": memory.arena, "caches": caches}.items():
        print(f"{name}: {size / 1e9:.3f} GB")
    print(f"error: {error:.0e}")
    return 0 if error <= FLOAT16_TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
