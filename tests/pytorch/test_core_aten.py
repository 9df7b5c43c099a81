import re
from pathlib import Path

import torch

from dmlx._torch.decompositions import decompositions
from dmlx._torch.registry import find

MANUAL = Path(__file__).parents[2] / "docs" / "pytorch.md"


def core_operators():
    for schema in torch._C._jit_get_all_schemas():
        if schema.name.startswith("aten::"):
            packet = getattr(torch.ops.aten, schema.name.removeprefix("aten::"))
            op = getattr(packet, schema.overload_name or "default")
            if torch.Tag.core in op.tags:
                yield op


def is_translated(op):
    if op._schema.is_mutable:  # a graph holds its functional form
        name = op.overloadpacket.__name__.removesuffix("_")
        packet = getattr(torch.ops.aten, f"{name}_functional", None) or getattr(
            torch.ops.aten, name
        )
        op = packet.default
    return bool(find(op)) or op in decompositions() or op._can_decompose()


def test_every_core_operator_is_translated_or_listed():
    operators = list(core_operators())
    assert len(operators) > 150
    [row] = re.findall(r"^\| Core ATen \|(.*)", MANUAL.read_text(encoding="utf-8"), re.MULTILINE)
    missing = {op.overloadpacket.__name__ for op in operators if not is_translated(op)}
    assert missing == set(re.findall(r"`(\w+)`", row)), missing
