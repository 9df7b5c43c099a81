"""`dmlx devices` and `dmlx doctor`."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import dmlx
from dmlx._checks.catalogue import Check, all_checks
from dmlx._checks.difference import relative_difference
from dmlx._cli import doctor, main


def test_devices_lists_each_device(capfd):
    assert main(["devices"]) == 0
    lines = capfd.readouterr().out.splitlines()[1:]
    for line, info in zip(lines, dmlx.devices(), strict=False):
        assert line.startswith(info.id)
        assert line.endswith(info.name)
    assert len(lines) >= len(dmlx.devices())


def test_json_says_why_a_backend_is_absent(tmp_path):
    no_driver = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(tmp_path / "none.json"))
    command = [sys.executable, "-m", "dmlx", "devices", "--json"]
    report = json.loads(subprocess.check_output(command, env=os.environ | no_driver))
    [cpu] = [device for device in report["devices"] if device["backend"] == "cpu"]
    assert (cpu["id"], cpu["type"], cpu["feature_level"]) == ("cpu", "cpu", None)
    assert "install" in report["absent"]["vulkan"].lower()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe as EINVAL")
def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        command = [sys.executable, "-m", "dmlx", "devices"]
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (process.returncode, process.stderr) == (141, b"")


def test_doctor_passes(device, capfd):
    # Compiling every check's shaders would repeat the operator suite's slowest part.
    few = ["fused", "take"] if device.info.backend == "vulkan" else []
    assert main(["doctor", *few, "--device", device.info.id]) == 0, capfd.readouterr().out
    report = capfd.readouterr().out
    assert f"name: {device.info.name}" in report
    assert "checks: 0 passed" not in report


def test_doctor_checks_every_primitive(monkeypatch):
    used = {"input", "constant"}
    apply = dmlx.Graph._apply

    def record(graph, op, *arguments, **attributes):
        used.add(op)
        return apply(graph, op, *arguments, **attributes)

    monkeypatch.setattr(dmlx.Graph, "_apply", record)
    for check in all_checks():
        graph = dmlx.Graph()
        check.function(
            *(graph.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(check.inputs))
        )
    assert used == set(dmlx._core.primitives())


def test_doctor_tells_wrong_answers_from_refusals(monkeypatch, capfd):
    def refuse(x):
        raise dmlx.UnsupportedError("not here")

    def lose(x):
        raise dmlx.DeviceLostError("gone")

    x = np.arange(1, 5, dtype=np.float32)
    checks = [
        Check("right", np.sqrt, (x,)),
        Check("wrong", np.sqrt, (x,), np.cbrt),
        Check("off by one", np.abs, (np.array([10**6], np.int32),), lambda x: x + 1),
        Check("refused", refuse, (x,), np.sqrt),
        Check("lost", lose, (x,), np.sqrt),
    ]
    monkeypatch.setattr(doctor, "all_checks", lambda: checks)
    assert main(["doctor", "--device", "cpu"]) == 1
    report = capfd.readouterr().out
    assert "FAILED: wrong: relative error" in report
    assert "FAILED: off by one" in report
    assert "unsupported: refused: not here" in report
    assert "FAILED: lost: DeviceLostError: gone" in report
    assert "checks: 1 passed, 3 FAILED, 1 unsupported" in report


def test_doctor_reports_a_device_that_does_not_open(capfd):
    assert main(["doctor", "sqrt", "--device", "vulkan:99", "--device", "cpu"]) == 1
    report = capfd.readouterr().out
    assert "FAILED to open" in report
    assert "checks: 1 passed" in report


def test_doctor_refuses_to_check_nothing(capfd):
    assert main(["doctor", "no such check"]) == 2
    assert "no check's name contains 'no such check'" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("actual", "expected", "difference"),
    [
        ([3, 5], [3, 4], 0.2),
        ([np.nan, -np.inf, 1], [np.nan, -np.inf, 2], 0.5),
        ([np.nan], [1], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([0], [0], 0),
        ([1], [0], np.inf),
        ([], [], 0),
        ([1, 1], [1], np.inf),
    ],
)
def test_relative_difference(actual, expected, difference):
    assert relative_difference(np.array(actual), np.array(expected)) == pytest.approx(difference)
