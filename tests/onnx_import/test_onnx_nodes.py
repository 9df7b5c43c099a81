"""ONNX's own node tests: all on cpu, and elsewhere a fixed sample, or all with DMLX_TEST_ALL=1.

Those that a backend must refuse are listed in refused/. node_suite.py runs any set.
"""

import os
import re
import zlib
from pathlib import Path

import onnx
import pytest

import refusals
from dmlx.onnx._registry import CONVERTERS
from dmlx.onnx._schemas import NEWEST_OPSET, definition
from onnx_import import node_suite

# Each stand-in adapter takes a different share.
ONE_IN = {"cpu": 1, "vulkan": 48, "directml": 24}


def test_node_tests_are_right_unless_declared_otherwise(device):
    backend = device.info.backend
    declared = dict.fromkeys(node_suite.DRAWN, "drawn")
    declared |= dict.fromkeys(refusals.declared(__file__, backend), "refused")
    declared |= dict.fromkeys(node_suite.KNOWN_DIFFERENCES, "differs")
    cases = node_suite.all_cases()
    assert declared.keys() <= {case.name for case in cases}
    share = 1 if os.environ.get("DMLX_TEST_ALL") == "1" else ONE_IN[backend]
    outcomes = [
        node_suite.run_case(case, device)
        for case in cases
        if zlib.crc32(f"{case.name} {device.info.id}".encode()) % share == 0
    ]
    surprises = [
        f"{name} is {verdict}, not {expected}. {detail}"
        for name, _, verdict, detail in outcomes
        if verdict != (expected := declared.get(name, "right"))
    ]
    if surprises:
        pytest.fail("\n".join(surprises), pytrace=False)


def test_the_manual_lists_the_missing_operators():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
    table = page.partition("| Not implemented |")[2].partition("\n\n")[0]
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    known = {name for name in names if onnx.defs.has(name, NEWEST_OPSET)}
    missing = {
        name for name in known - CONVERTERS.keys() if not definition(name, NEWEST_OPSET).has_body
    }
    assert set(re.findall(r"`(\w+)`", table)) == missing
