"""The only refusals that the tests accept."""

import re

_MOVES = "cast|bitcast|where|reshape|transpose|broadcast|slice|concat|pad|gather|input|constant"
# For each backend, the types that it may lack, and a pattern of the primitives that may lack them.
MAY_LACK = {"cpu": {}, "vulkan": {}, "directml": {"float64": rf"(?!(?:{_MOVES}) )\w+"}}


def is_known_refusal(device, error):
    """Whether the table explains every node that an UnsupportedError lists."""
    lacking, nodes = MAY_LACK[device.info.backend].items(), str(error).splitlines()[1:]
    patterns = [rf"\s*{primitives} .*\b{dtype}\b" for dtype, primitives in lacking]
    return bool(nodes) and all(any(re.match(p, node) for p in patterns) for node in nodes)
