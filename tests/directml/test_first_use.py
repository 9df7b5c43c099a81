"""The check of a new driver: its outcomes, and how they are remembered."""

import numpy as np
import pytest

import dmlx
import standin
from dmlx._checks import first_use
from dmlx._checks.catalogue import all_checks
from dmlx._cli import main

pytestmark = pytest.mark.backends("directml")

X = np.arange(9, dtype=np.float32).reshape(3, 3)


@pytest.fixture(autouse=True)
def new_user(request, open_device, monkeypatch, tmp_path):
    if request.config.getoption("--real-directml"):
        pytest.skip("these tests control the stand-in")
    open_device("directml:0")
    monkeypatch.delenv("DMLX_SKIP_DEVICE_CHECK")
    monkeypatch.delenv("DMLX_DEVICE", raising=False)
    monkeypatch.setattr(first_use, "CACHE_FOLDER", tmp_path)
    monkeypatch.setattr(first_use, "_verdicts", {})
    yield
    assert standin.take_breaches() == []


def is_checked_by_a_new_process(spec, **options):
    first_use._verdicts.clear()
    before = standin.counters().submissions
    dmlx.Device(spec, **options)
    return standin.counters().submissions > before


def square(device):
    return dmlx.jit(lambda x: x @ x, device=device)(X)


def test_every_named_check_exists():
    assert set().union(*first_use._CHECKS.values()) <= {check.name for check in all_checks()}


def test_each_driver_is_checked_once(tmp_path):
    assert is_checked_by_a_new_process("directml:0")
    assert not is_checked_by_a_new_process("directml:0")
    [record] = (tmp_path / "checks").iterdir()
    record.write_text("[")
    assert is_checked_by_a_new_process("directml:0")
    assert is_checked_by_a_new_process("directml:0", metacommands=False)
    assert is_checked_by_a_new_process("directml:1")
    assert is_checked_by_a_new_process("directml:npu")  # which lacks argsort's int64


def test_a_cache_that_cannot_be_written_is_harmless(tmp_path):
    (tmp_path / "checks").touch()
    assert is_checked_by_a_new_process("directml:0")


def test_a_faulty_capability_is_left_off():
    with standin.wrong_products("with metacommands"):
        for _ in range(2):
            with pytest.warns(RuntimeWarning, match=r"wrong matmul.*passed without metacommands"):
                device = dmlx.Device("directml:0")
            np.testing.assert_array_equal(square(device), X @ X)
            first_use._verdicts.clear()


def test_a_faulty_device_is_refused_and_passed_over(monkeypatch, capfd):
    with standin.wrong_products("always"):
        with pytest.raises(dmlx.DeviceError, match=r"directml:0.*wrong matmul.*DMLX_SKIP"):
            dmlx.Device("directml:0")
        with pytest.warns(RuntimeWarning, match="because the first-use check of directml:[01]"):
            device = dmlx.Device()
        assert device.info.id == "directml:2"
        np.testing.assert_array_equal(square(device), X @ X)

        assert main(["doctor", "matmul", "--device", "directml:0"]) == 1
        report = capfd.readouterr().out
        assert "first-use check: failed" in report and "FAILED: matmul:" in report

        monkeypatch.setenv("DMLX_SKIP_DEVICE_CHECK", "1")
        assert np.isnan(square("directml:0")).any()


def test_a_passing_error_is_not_held_against_the_device():
    with standin.failing_call(code=standin.E_FAIL, among="CompileGraph") as failure:
        dmlx.Device("directml:0")
    assert failure.call
    assert not is_checked_by_a_new_process("directml:0")


def test_doctor_examines_an_npu_only_on_request(capfd):
    assert main(["doctor", "sqrt"]) == 0
    report = capfd.readouterr().out
    assert "is an NPU" in report and "type: npu" not in report
