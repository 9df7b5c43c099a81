"""Runs each test that takes `device` on every backend."""

import functools
import importlib
import os

import pytest

import dmlx

IN_CI = os.environ.get("CI") == "true"
STANDIN_ADAPTERS = [f"directml:{index}" for index in range(4)]
DEVICES = ["cpu", "vulkan", *STANDIN_ADAPTERS]
VALIDATION_PREFIX = "dmlx: Vulkan validation:"


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        help="a backend or a device id to test; may be repeated (default: all)",
    )
    parser.addoption(
        "--models", action="store_true", help="also run the tests that need PyTorch or downloads"
    )
    parser.addoption(
        "--real-directml", action="store_true", help="use this machine's DirectML, not the stand-in"
    )
    parser.addoption(
        "--no-validation", action="store_true", help="do without the drivers' debug layers"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "backends(*names): run only on these backends or devices")
    config.addinivalue_line("markers", "models: needs PyTorch, other peers or a download")
    os.environ["DMLX_SKIP_DEVICE_CHECK"] = "1"  # it would hide what these tests look for
    if not config.getoption("--real-directml") and (standin := find_standin()):
        os.environ["DMLX_DIRECTML_PATH"] = str(standin.FOLDER)


@functools.cache
def find_standin():
    standin = importlib.import_module("standin")
    return standin if (standin.FOLDER / "libdirectml.so").exists() else None


def selected_devices(config):
    names = config.getoption("--device") or DEVICES
    if config.getoption("--real-directml"):
        return names
    return [spec for name in names for spec in (STANDIN_ADAPTERS if name == "directml" else [name])]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", selected_devices(metafunc.config), indirect=True)


def is_wanted(item, config):
    if item.get_closest_marker("models") and not config.getoption("--models"):
        return False
    marker = item.get_closest_marker("backends")
    spec = item.callspec.params.get("device") if hasattr(item, "callspec") else None
    if marker is None:
        return True
    specs = [spec] if spec else selected_devices(config)
    return any(spec in marker.args or spec.partition(":")[0] in marker.args for spec in specs)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item, config)])
    items[:] = [item for item in items if is_wanted(item, config)]


@pytest.fixture(scope="session")
def open_device(request):
    """Opens a device, which then stays open so that tests share its compiled kernels."""
    opened = {}

    def open_device(spec):
        try:
            opened[spec] = dmlx.Device(spec, debug=not request.config.getoption("--no-validation"))
        except dmlx.DeviceError as error:
            if IN_CI:
                raise
            pytest.skip(str(error))
        return opened[spec]

    return open_device


@pytest.fixture
def device(request, open_device, capfd):
    """Each device in turn. A validation message or a breach of DirectML's rules fails the test."""
    opened = open_device(request.param)
    yield opened
    errors = capfd.readouterr().err
    assert VALIDATION_PREFIX not in errors, errors
    if opened.info.backend == "directml" and not request.config.getoption("--real-directml"):
        assert find_standin().take_breaches() == []
