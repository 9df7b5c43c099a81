"""Failing each fallible call in turn raises cleanly through dmlx, and leaks nothing."""

import gc
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import dmlx
import standin

pytestmark = pytest.mark.backends("directml")

ERRORS = {
    "E_OUTOFMEMORY": dmlx.OutOfMemoryError,
    "E_FAIL": dmlx.DeviceError,
    "DXGI_ERROR_DEVICE_REMOVED": dmlx.DeviceLostError,
}
# A call from each stage of the work. Each must be reached, and its failure must be noticed.
STAGES = {
    "D3D12CreateDevice",
    "DMLCreateDevice1",
    "ID3D12Device::CreateCommittedResource",
    "IDMLDevice1::CreateOperator",
    "IDMLDevice1::CompileGraph",
    "IDMLDevice1::CreateOperatorInitializer",
    "IDMLDevice1::CreateBindingTable",
    "ID3D12Resource::Map",
    "ID3D12GraphicsCommandList::Close",
    "ID3D12CommandQueue::Signal",
    "ID3D12Fence::SetEventOnCompletion",
}
X = np.float32([[1, -2, 3], [4, 5, -6]])
WEIGHTS = np.arange(9, dtype=np.float32).reshape(3, 3)


def layer(x):
    return np.abs(x @ WEIGHTS) - x


def use_a_device(spec, attempt):
    """Goes through a device's whole life, handing each step to `attempt`."""
    graph = dmlx.Graph()
    y = layer(graph.input("x", X.shape, X.dtype))
    device = attempt(lambda: dmlx.Device(spec))
    program = attempt(lambda: graph.compile({"y": y}, device))
    np.testing.assert_array_equal(attempt(lambda: program(X)), layer(X))
    x = attempt(lambda: device.tensor(X))
    first = attempt(lambda: program.bind(x=x))
    second = attempt(lambda: program.bind(x=first["y"]))
    attempt(dmlx.Pipeline([first, second]).run)
    np.testing.assert_array_equal(attempt(second["y"].numpy), layer(layer(X)))


def fail_one_call(spec, code_name, skip):
    """The call that failed, if there were enough of them, and the errors that were raised."""
    errors = []

    def attempt(step):
        try:
            return step()
        except dmlx.Error as error:
            errors.append((type(error), str(error)))
            if isinstance(error, dmlx.DeviceLostError):
                raise
        return step()  # the device is still good, so the same step must now work

    with standin.failing_call(skip, getattr(standin, code_name)) as failure:
        try:
            use_a_device(spec, attempt)
        except dmlx.DeviceLostError:
            assert code_name == "DXGI_ERROR_DEVICE_REMOVED", errors
    return failure.call, errors


def fail_each_call(spec, code_name):
    """The calls whose failure raised. The others were made good, and the results were right."""
    use_a_device(spec, lambda step: step())
    gc.collect()
    gc.freeze()
    idle = standin.live_objects()
    raised = set()
    for skip in itertools.count():
        call, errors = fail_one_call(spec, code_name, skip)
        gc.collect()
        left = (standin.live_objects(), standin.counters().live_bytes, standin.take_breaches())
        assert left == (idle, 0, []), (skip, call, errors, left)
        for kind, message in errors:
            assert call is not None and code_name in message, (skip, call, message)
            # An optional query may fail unnoticed. If it removed the device, the next call tells.
            optional = call == "ID3D12Device::CheckFeatureSupport"
            assert optional or call.rpartition("::")[2] in message, (skip, call, message)
            # A failure while listing adapters is the reason for there being no device.
            expected = dmlx.DeviceError if "DXCore" in call else ERRORS[code_name]
            assert kind in (expected, ERRORS[code_name]), (skip, call, kind, message)
            raised.add(call)
        if call is None:
            return raised


@pytest.fixture(scope="module")
def other_process():
    """Free of the devices that other tests keep open, so that every object can be accounted for."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("code_name", ERRORS)
def test_each_failure_raises_cleanly_and_leaks_nothing(device, other_process, code_name):
    raised = other_process.submit(fail_each_call, device.info.id, code_name).result(timeout=300)
    assert raised >= STAGES
