"""The only refusals that the suite accepts."""

import re

# For each backend, the types that it may lack, and for which primitives.
MAY_LACK = {
    "cpu": {},
    "vulkan": {},
    "directml": {"float64": r"\w+", "bfloat16": r"\w+"},
}


def is_known_refusal(device, line):
    return any(
        re.search(rf"\b({primitives}) .*\b{dtype}\b", line)
        for dtype, primitives in MAY_LACK[device.info.backend].items()
    )


def accept_refusal(device, error):
    """Raises `error` again unless the table explains every node that it lists."""
    nodes = str(error).splitlines()[1:]
    if not nodes or not all(is_known_refusal(device, line) for line in nodes):
        raise error
