"""ONNX's own node tests: all on cpu, and a fixed sample elsewhere. node_suite.py runs any set."""

import re
import zlib
from pathlib import Path

import onnx
import pytest

from dmlx.onnx._registry import CONVERTERS
from dmlx.onnx._schemas import NEWEST_OPSET, definition
from onnx_import import node_suite

# Each stand-in adapter takes a different share.
ONE_IN = {"cpu": 1, "vulkan": 48, "directml": 24}
LEAST_SHARE_RIGHT = {"cpu": 1901 / 1958, "vulkan": 1550 / 1902, "directml": 1300 / 1902}


def test_node_tests_are_right_refused_or_known_to_differ(device):
    backend = device.info.backend
    outcomes = [
        node_suite.run_case(case, device)
        for case in node_suite.all_cases()
        if zlib.crc32(f"{case.name} {device.info.id}".encode()) % ONE_IN[backend] == 0
    ]
    wrong = [f"{name}: {detail}" for name, _, verdict, detail in outcomes if verdict == "wrong"]
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)
    differing = {outcome.name for outcome in outcomes if outcome.verdict == "differs"}
    assert differing == node_suite.KNOWN_DIFFERENCES.keys() & {outcome.name for outcome in outcomes}
    verdicts = [outcome.verdict for outcome in outcomes if outcome.counted]
    assert verdicts.count("right") / len(verdicts) >= LEAST_SHARE_RIGHT[backend]


def test_the_manual_lists_the_missing_operators():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
    table = page.partition("| Not implemented |")[2].partition("\n\n")[0]
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    known = {name for name in names if onnx.defs.has(name, NEWEST_OPSET)}
    missing = {
        name for name in known - CONVERTERS.keys() if not definition(name, NEWEST_OPSET).has_body
    }
    assert set(re.findall(r"`(\w+)`", table)) == missing | {"Bernoulli"}  # its body is random
