import pickle

import numpy as np
import pytest

import dmlx
from fresh_process import run_python

NO_GPU = {"DMLX_DIRECTML_PATH": "/nonexistent", "VK_DRIVER_FILES": "/nonexistent"}


def test_devices_are_listed_best_first(device):
    listed = dmlx.devices()
    assert device.info in listed
    after_cpu = [info.type for info in listed[[info.id for info in listed].index("cpu") :]]
    assert not {"discrete", "integrated"} & set(after_cpu)
    assert len(after_cpu) == sum(info.type in ("cpu", "npu", "software") for info in listed)


def test_handles_to_one_adapter_are_equal(device):
    assert {device} == {dmlx.Device(device.info), pickle.loads(pickle.dumps(device))}
    assert (device == dmlx.Device("cpu")) == (device.info.backend == "cpu")


def test_cpu_tensors_serve_any_thread_count():
    tensor = dmlx.Device("cpu", threads=1).tensor([1.0])
    negate = dmlx.jit(np.negative, device=dmlx.Device("cpu", threads=2))
    assert negate(tensor).numpy().tolist() == [-1]


def test_the_environment_chooses_the_default(device, monkeypatch):
    monkeypatch.setenv("DMLX_DEVICE", device.info.id)
    assert dmlx.Device() == device


def test_a_software_rasteriser_is_never_the_default():
    code = "print(dmlx.Device().info.type)"
    assert run_python(code, DMLX_DIRECTML_PATH="/nonexistent", DMLX_DEVICE="") != "software\n"


def test_without_drivers_the_cpu_works_and_errors_say_what_to_install():
    output = run_python(
        """
        print(dmlx.Device().info.id, dmlx.jit(np.negative)(np.ones(1)))
        try:
            dmlx.Device("vulkan")
        except dmlx.DeviceError as error:
            print(error)
        """,
        DMLX_DEVICE="",
        **NO_GPU,
    )
    assert output.startswith("cpu [-1.]\nno vulkan device") and "install" in output.lower()


@pytest.mark.parametrize(
    ("spec", "options", "error", "message"),
    [
        ("cuda", {}, dmlx.ArgumentError, "unknown device 'cuda'"),
        ("cpu:7", {}, dmlx.DeviceError, "no device 'cpu:7'; this machine has cpu"),
        (0, {}, dmlx.ArgumentError, "named by a string"),
        ("cpu", {"threads": 0}, dmlx.ArgumentError, "threads must be from 1"),
        ("cpu", {"threads": 10**20}, dmlx.ArgumentError, "threads must be a small positive"),
        ("cpu", {"threads": "2"}, dmlx.ArgumentError, "integer, not '2'"),
    ],
)
def test_bad_requests_are_refused(spec, options, error, message):
    with pytest.raises(error, match=message):
        dmlx.Device(spec, **options)
