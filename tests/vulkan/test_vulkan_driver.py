"""The backend's surroundings, each in a new process: the loader, Slang and the disk cache."""

import os

import pytest
from vulkan_processes import faulty_loader, run_script, start

import dmlx
from fresh_process import finish, run_python

__all__ = ["faulty_loader"]

pytestmark = pytest.mark.backends("vulkan")

NO_SLANG = {"DMLX_SLANG_LIBRARY": "missing-slang-compiler"}


def test_without_a_driver_the_error_says_what_to_install():
    script = """
        assert "vulkan" not in [info.backend for info in dmlx.devices()]
        with pytest.raises(dmlx.DeviceError, match="no Vulkan (driver|loader).*install"):
            dmlx.Device("vulkan")
        double("cpu")
    """
    run_script(script, VK_DRIVER_FILES="missing.json")


def test_without_slang_the_error_names_the_library(device, tmp_path):
    script = """
        with pytest.raises(dmlx.DeviceError, match="missing-slang-compiler"):
            double()
    """
    run_script(script, DMLX_CACHE_DIR=tmp_path, **NO_SLANG)


def test_unknown_capability_is_refused(device, monkeypatch):
    monkeypatch.setenv("DMLX_VULKAN_DISABLE", "subgroups,warp_drive")
    with pytest.raises(dmlx.ArgumentError, match="warp_drive"):
        dmlx.Device("vulkan")


def test_out_of_memory_and_device_loss_are_recoverable(faulty_loader):
    script = """
        device = dmlx.Device("vulkan")
        os.environ["FAULT"] = "memory"
        with pytest.raises(dmlx.OutOfMemoryError, match="vkAllocateMemory.*OUT_OF_DEVICE_MEMORY"):
            double(device)
        del os.environ["FAULT"]
        double(device)

        tensor = device.tensor(x)
        os.environ["FAULT"] = "lost"
        with pytest.raises(dmlx.DeviceLostError, match="vkQueueSubmit"):
            double(device)
        del os.environ["FAULT"]
        with pytest.raises(dmlx.DeviceLostError):
            tensor.numpy()
        double(dmlx.Device("vulkan"))
    """
    assert run_script(script, **faulty_loader) == ""


@pytest.mark.parametrize("fault", ["reset", "reset counter_ends"])
def test_a_wait_that_succeeds_after_a_reset_gives_no_result(faulty_loader, fault):
    script = f"""
        device = dmlx.Device("vulkan")
        os.environ["FAULT"] = "{fault}"
        with pytest.raises(dmlx.DeviceLostError):
            double(device)
    """
    run_script(script, **faulty_loader)


def test_a_forked_child_lets_go_of_everything_without_calling_the_driver(faulty_loader):
    script = """
        import gc, weakref
        device, graph = dmlx.Device("vulkan"), dmlx.Graph()
        program = graph.compile(graph.input("x", 8) + x, device)
        program(x)
        held = [program, dmlx.Pipeline([program.bind(x=x)]), device.empty(1 << 24)]
        if os.fork() == 0:
            with pytest.raises(dmlx.DeviceError, match="forked"):
                dmlx.Device("vulkan")
            assert "vulkan" not in [info.backend for info in dmlx.devices()]
            cores = [weakref.ref(each._core) for each in (device, *held)]
            del device, program, held
            gc.collect()
            os._exit(sum(core() is not None for core in cores))
        assert os.wait()[1] == 0
        assert (program(x) == 2 * x).all()
    """
    run_script(script, **faulty_loader)


def test_a_forked_child_runs_every_exit_handler_but_the_drivers(device, faulty_loader):
    script = """
        import atexit, ctypes
        libc, message = ctypes.CDLL(None), ctypes.create_string_buffer(b"C")
        libc["__cxa_atexit"](libc.puts, message, None)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(message))
        atexit.register(print, "Python", flush=True)
        dmlx.jit(np.negative, device="vulkan")(np.ones(8, np.float32))
        if os.fork() == 0:
            raise SystemExit(3)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    """
    output = run_python(script, PYTHONWARNINGS="ignore::DeprecationWarning", **faulty_loader)
    assert output.split() == ["Python", "C", "3", "Python", "C"]


def test_validation_sees_a_missing_barrier_between_kernels(faulty_loader, request):
    if request.config.getoption("--no-validation"):
        pytest.skip("needs the validation layers")
    script = "dmlx.jit(device=dmlx.Device('vulkan', debug=True))(lambda x: x / x.sum())(x)"
    assert "READ_AFTER_WRITE" in run_script(script, FAULT="barriers", **faulty_loader)


def entries(cache):
    return {path: path.stat().st_ino for path in (cache / "vulkan").iterdir()}


def test_cache_survives_concurrent_writers_and_damage(device, tmp_path):
    for process in [start("double()", DMLX_CACHE_DIR=tmp_path) for _ in range(2)]:
        finish(process)
    written = entries(tmp_path)
    assert written

    # Another size needs no Slang, and so none is loaded.
    script = """
        double()
        x = np.tile(x, 3)
        double()
        assert os.name == "nt" or "slang" not in open("/proc/self/maps").read()
    """
    run_script(script, DMLX_CACHE_DIR=tmp_path)

    damaged = {}
    for path in written:
        damaged[path] = path.read_bytes()[:-9] + b"corrupted"
        path.write_bytes(damaged[path])
    run_script("double()", DMLX_CACHE_DIR=tmp_path)
    assert all(path.read_bytes() != content for path, content in damaged.items())


def test_cache_that_cannot_be_written_is_harmless(device, tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    assert run_script("double()", DMLX_CACHE_DIR=tmp_path / "file" / "cache") == ""


def test_cache_drops_its_oldest_entries(device, tmp_path):
    (tmp_path / "vulkan").mkdir()
    old = [tmp_path / "vulkan" / str(age) for age in range(3)]
    for age, path in enumerate(old):
        with path.open("wb") as file:
            file.truncate(100 << 20)
        os.utime(path, (1e9 - age, 1e9 - age))
    run_script("double()", DMLX_CACHE_DIR=tmp_path)
    assert [path.exists() for path in old] == [True, True, False]
