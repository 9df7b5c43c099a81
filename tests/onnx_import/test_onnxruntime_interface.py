"""dmlx.onnxruntime: programs written for ONNX Runtime see the same things from both."""

import logging
import queue
import runpy
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_text import normal, parse

import dmlx
import dmlx.onnxruntime as ort
from dmlx.onnxruntime import _providers

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X, STEP = normal(2, 3), np.array(4)
FEED = {"x": X, "step": STEP}

both = pytest.mark.parametrize("runtime", [onnxruntime, ort], ids=["theirs", "ours"])


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("DMLX_DEVICE", "cpu")


@pytest.fixture
def gpu(device, monkeypatch):
    monkeypatch.setenv("DMLX_DEVICE", device.info.id)
    return device


@pytest.fixture
def path(tmp_path):
    model = parse("""
        twice (float[batch, 3] x, int64 step) => (float[batch, 3] y, int64 next) {
            y = Add(x, x)
            next = Add(step, step)
        }
    """)
    model.producer_name, model.doc_string, model.model_version = "maker", "Doubles.", 7
    onnx.helper.set_model_props(model, {"labels": "a\nb", "stride": "32"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_session_describes_itself_as_theirs_does(path):
    def description(session):
        ports = [(p.name, p.type, p.shape) for p in session.get_inputs() + session.get_outputs()]
        meta = session.get_modelmeta()
        fields = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]
        return ports, {name: getattr(meta, name) for name in fields}, session.get_providers()

    expected = description(onnxruntime.InferenceSession(path, providers=[CPU]))
    for source in (path, str(path), path.read_bytes()):
        assert description(ort.InferenceSession(source)) == expected


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_their_fields_and_defaults(name):
    theirs, ours = getattr(onnxruntime, name)(), getattr(ort, name)()
    for field in dir(theirs):
        if not field.startswith("_") and not callable(value := getattr(theirs, field)):
            assert getattr(ours, field) == getattr(value, "value", value), field
    with pytest.raises(AttributeError):
        ours.misspelt = 1


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums_have_their_members(name):
    theirs = {key: int(value) for key, value in getattr(onnxruntime, name).__members__.items()}
    assert dict(getattr(ort, name).__members__) == theirs


@both
def test_chosen_outputs(runtime, path):
    session = runtime.InferenceSession(path, providers=[CPU])
    for names in (None, []):
        y, step = session.run(names, FEED)
        np.testing.assert_array_equal(y, 2 * X, strict=True)
        np.testing.assert_array_equal(step, 2 * STEP, strict=True)
    step, y = session.run(["next", "y"], {"x": X.tolist(), "step": STEP})
    assert (step.shape, y.shape) == ((), (2, 3))
    values = {name: runtime.OrtValue.ortvalue_from_numpy(x) for name, x in FEED.items()}
    [y] = session.run_with_ort_values(["y"], values)
    assert (y.shape(), y.data_type(), y.device_name()) == ([2, 3], "tensor(float)", "cpu")
    np.testing.assert_array_equal(y.numpy(), session.run(["y"], values)[0])


@both
def test_errors_have_the_classes_that_programs_catch(runtime, path):
    errors = runtime.capi.onnxruntime_pybind11_state
    with pytest.raises(errors.NoSuchFile):
        runtime.InferenceSession(path.with_name("absent.onnx"))
    with pytest.raises(errors.InvalidProtobuf):
        runtime.InferenceSession(path.read_bytes()[:40])
    session = runtime.InferenceSession(path, providers=[CPU])
    with pytest.raises(ValueError, match="step"):
        session.run(None, {"x": X})
    for names, feed in [(["z"], FEED), (None, FEED | {"z": X}), (None, FEED | {"x": X.T})]:
        with pytest.raises(errors.InvalidArgument):
            session.run(names, feed)
    stopped = runtime.RunOptions()
    stopped.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, FEED, stopped)


@both
def test_a_free_dimension_can_be_fixed(runtime, path):
    options = runtime.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = runtime.InferenceSession(path, options, [CPU])
    assert session.get_inputs()[0].shape == list(session.run(None, FEED)[0].shape) == [2, 3]
    with pytest.raises(runtime.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, FEED | {"x": X[:1]})


@both
def test_an_initializer_that_is_an_input_may_be_fed(runtime):
    model = parse("g (float[3] x, float[3] gain) => (float[3] y) { y = Mul(x, gain) }", gain=X[1])
    options = runtime.SessionOptions()
    options.log_severity_level = 3
    session = runtime.InferenceSession(model.SerializeToString(), options, [CPU])
    assert [port.name for port in session.get_inputs()] == ["x"]
    assert [port.name for port in session.get_overridable_initializers()] == ["gain"]
    np.testing.assert_array_equal(session.run(None, {"x": X[0]}), [X[0] * X[1]])
    np.testing.assert_array_equal(session.run(None, {"x": X[0], "gain": X[0]}), [X[0] ** 2])


@both
def test_the_saved_model_loads_again(runtime, path):
    options = runtime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(path.with_name("saved.onnx"))
    runtime.InferenceSession(path, options, [CPU])
    saved = runtime.InferenceSession(options.optimized_model_filepath, providers=[CPU])
    np.testing.assert_array_equal(saved.run(None, FEED)[0], 2 * X)


@both
def test_binding_on_the_host(runtime, path):
    session = runtime.InferenceSession(path, providers=[CPU])
    x, y, binding = X.copy(), np.zeros_like(X), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("step", STEP)
    binding.bind_output("next")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x += 1
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(y, 2 * x)
    assert [value.shape() for value in binding.get_outputs()] == [[], [2, 3]]
    assert binding.copy_outputs_to_cpu()[0] == 8


def test_a_run_on_another_thread(path):
    session, answers = ort.InferenceSession(path), queue.Queue()
    session.run_async(["next"], FEED, lambda *answer: answers.put(answer), "mine")
    assert answers.get(timeout=60) == ([8], "mine", "")
    session.run_async(["z"], FEED, lambda *answer: answers.put(answer), None)
    assert "'z' is not among the outputs" in answers.get(timeout=60)[2]


def test_without_a_gpu_its_providers_fall_back_with_a_warning(path):
    assert (ort.get_available_providers(), ort.get_device()) == ([CPU], "CPU")
    with pytest.warns(UserWarning, match=CUDA):
        assert ort.InferenceSession(path, providers=[CUDA, CPU]).get_providers() == [CPU]
    with pytest.raises(dmlx.ArgumentError, match="no GPU with the device_id 0"):
        ort.OrtValue.ortvalue_from_numpy(X, "cuda")


def test_a_session_for_the_cpu_loads_no_gpu_driver(path, monkeypatch):
    monkeypatch.delenv("DMLX_DEVICE")
    monkeypatch.setattr(_providers, "devices", lambda: pytest.fail("it listed the GPUs"))
    assert ort.InferenceSession(path, providers=[CPU]).get_providers() == [CPU]


def test_the_thread_count_reaches_the_device(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    assert ort.InferenceSession(path, options)._model.device._options["threads"] == 3


@pytest.mark.backends("vulkan", "directml:0")
def test_providers_choose_the_device(gpu, path):
    assert ort.get_device() == "GPU"
    assert {CUDA, "DmlExecutionProvider"} < set(ort.get_available_providers())
    session = ort.InferenceSession(path)
    assert session._model.device == gpu
    session.set_providers([CPU, CUDA])
    assert (session._model.device.info.id, session.get_providers()) == (
        dmlx.Device("cpu").info.id,
        [CPU],
    )
    session.set_providers([("ROCMExecutionProvider", {"device_id": 0}), CPU])
    assert session._model.device == gpu
    assert session.get_provider_options() == {"ROCMExecutionProvider": {"device_id": "0"}, CPU: {}}
    with pytest.raises(dmlx.ArgumentError, match="no GPU with the device_id 1"):
        session.set_providers([CUDA], [{"device_id": "1"}])


@pytest.mark.backends("vulkan", "directml:0")
def test_values_stay_on_the_gpu(gpu, path):
    session = ort.InferenceSession(path, providers=[CUDA])
    x, binding = ort.OrtValue.ortvalue_from_numpy(X, "dml"), session.io_binding()
    binding.bind_input("x", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_cpu_input("step", STEP)
    binding.bind_output("y", "cuda")
    binding.bind_output("next")
    session.run_with_iobinding(binding)
    y, step = binding.get_outputs()
    assert (y.device_name(), y._data.device, step.device_name()) == ("cuda", gpu, "cpu")
    x.update_inplace(y)
    binding.bind_ortvalue_output("y", x)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(x.numpy(), 4 * X)
    np.testing.assert_array_equal(y.numpy(), 2 * X)
    with pytest.raises(dmlx.UnsupportedError, match="another library's GPU memory"):
        binding.bind_input("x", "cuda", 0, np.float32, X.shape, X.ctypes.data)


@pytest.mark.parametrize(
    "change",
    [
        lambda options: setattr(options, "enable_profiling", True),
        lambda options: setattr(options, "optimized_model_filepath", "model.ort"),
        lambda options: options.add_session_config_entry("ep.context_enable", "1"),
        lambda options: options.register_custom_ops_library("operators.so"),
        lambda options: options.add_initializer("w", None),
    ],
)
def test_options_that_matter_are_not_ignored(path, change):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(dmlx.UnsupportedError):
        change(options)
        ort.InferenceSession(path, options)


def test_the_severity_is_the_loggers_level(caplog):
    with caplog.at_level(logging.DEBUG, "dmlx"):
        ort.set_default_logger_severity(3)
        assert logging.getLogger("dmlx").level == logging.ERROR


APPLICATION = """
import importlib.metadata, subprocess, sys
from library import InferenceSession, NoSuchFile, onnxruntime

CHILD = "import importlib.util as u; print(u.find_spec('onnxruntime').origin[-21:-15])"

if __name__ == "__main__":
    assert InferenceSession.__module__.startswith("dmlx.")
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    assert "dmlx" in importlib.metadata.metadata("onnxruntime")["Summary"]
    try:
        InferenceSession("absent.onnx")
    except NoSuchFile:
        print(sys.argv[1:], flush=True)
    subprocess.run([sys.executable, "-c", CHILD])
    sys.exit(3)
"""
LIBRARY = """
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
from onnxruntime import InferenceSession
import onnxruntime
"""


def test_an_application_runs_unchanged(tmp_path):
    (tmp_path / "application.py").write_text(APPLICATION)
    (tmp_path / "library.py").write_text(LIBRARY)
    program = [tmp_path / "application.py", "-m", "--", "--help"]
    command = [sys.executable, "-m", "dmlx.onnxruntime", *program]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["['-m', '--', '--help']", "_alias"], done.stderr
    assert done.returncode == 3


def test_a_module_runs_too(tmp_path, monkeypatch, capsys):
    (tmp_path / "tool.py").write_text("import sys; print(__name__, sys.argv[1:], sys.path[0][-6:])")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", "")
    monkeypatch.setattr(sys, "argv", ["", "-m", "tool", "-m", "voice"])
    runpy.run_module("dmlx.onnxruntime", run_name="__main__")
    assert capsys.readouterr().out == "__main__ ['-m', 'voice'] _alias\n"
