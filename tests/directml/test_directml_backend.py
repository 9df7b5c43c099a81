"""Adapters, memory, partitions and device removal, through the stand-in."""

import gc
import re
import threading

import numpy as np
import pytest

import dmlx
import standin

pytestmark = pytest.mark.backends("directml")

KIB = 1024


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def compile_layers(device, weights, rows=2):
    graph = dmlx.Graph()
    x = graph.input("x", (rows, weights[0].shape[0]), np.float32)
    for weight in weights:
        x = dmlx.tanh(x @ weight)
    return graph.compile({"y": x}, device)


def check_layers(program, weights):
    x = expected = random(*program.inputs["x"].shape, seed=99)
    for weight in weights:
        expected = np.tanh(expected.astype(np.float64) @ weight)
    np.testing.assert_allclose(program(x), expected, atol=2e-5)


def square_weights(count, size):
    return [random(size, size, seed=seed) / size**0.5 for seed in range(count)]


@pytest.fixture(autouse=True)
def no_breach(request, open_device):
    if request.config.getoption("--real-directml"):
        pytest.skip("these tests control the stand-in")
    open_device("directml:0")
    yield
    assert standin.take_breaches() == []


@pytest.fixture
def small_device(device, monkeypatch):
    """The same adapter, with buffers of at most 256 KiB."""
    monkeypatch.setenv("DMLX_DIRECTML_MAX_BUFFER", str(256 * KIB))
    small = dmlx.Device(device.info.id, min_feature_level="1_0")  # not the shared handle
    assert small.info.max_allocation == 256 * KIB
    return small


def test_adapters_are_listed_best_first():
    adapters = [info for info in dmlx.devices() if info.backend == "directml"]
    assert [(a.id, a.type, a.unified_memory, a.feature_level) for a in adapters[:4]] == [
        ("directml:0", "discrete", False, "6_4"),
        ("directml:1", "discrete", False, "5_0"),
        ("directml:2", "integrated", True, "6_4"),
        ("directml:3", "integrated", True, "5_0"),
    ]
    assert [a.type for a in adapters[4:]] == ["npu", "software"]
    assert all(0 < a.max_allocation < 2**32 for a in adapters if a.type != "npu")


def test_listing_leaves_the_npus_driver_alone():
    with standin.failing_call(skip=5, among="D3D12CreateDevice") as sixth:
        [npu] = [info for info in dmlx.devices() if info.type == "npu"]
    assert (sixth.call, npu.feature_level) == (None, None)
    assert dmlx.Device(npu).info.feature_level == "6_4"


def test_what_a_driver_refuses_is_unsupported():
    npu = dmlx.Device("directml:npu")
    with (
        standin.failing_call(code=standin.DXGI_ERROR_UNSUPPORTED, among="CompileGraph"),
        pytest.raises(dmlx.UnsupportedError, match=r"CompileGraph.*DXGI_ERROR_UNSUPPORTED"),
    ):
        compile_layers(npu, square_weights(1, 8))
    with standin.failing_call(code=standin.DXGI_ERROR_UNSUPPORTED, among="D3D12CreateDevice"):
        assert sum(info.backend == "directml" for info in dmlx.devices()) == 5


@pytest.mark.parametrize("spec", ["directml:npu", "directml:warp"])
def test_an_npu_and_warp_run_on_request(spec):
    weights = square_weights(2, 8)
    check_layers(compile_layers(dmlx.Device(spec), weights), weights)


def test_a_type_that_the_adapter_lacks_is_refused():
    graph = dmlx.Graph()
    x = graph.input("x", (3,), np.int64)
    with pytest.raises(dmlx.UnsupportedError, match=r"(?s)add.*feature level \d_\d.*int64 tensors"):
        graph.compile(x + x, dmlx.Device("directml:npu"))


def test_min_feature_level():
    assert dmlx.Device("directml:0", min_feature_level="6_4").info.feature_level == "6_4"
    with pytest.raises(dmlx.DeviceError, match=r"has feature level 5_0.*asks for 6_0"):
        dmlx.Device("directml:1", min_feature_level="6_0")
    with pytest.raises(ValueError, match="from '1_0' to '6_4', but is 'six'"):
        dmlx.Device("directml:0", min_feature_level="six")


def test_debugging_without_the_debug_layers_works_and_says_so(capfd):
    weights = square_weights(1, 8)
    with standin.without_debug_layers():
        device = dmlx.Device("directml:warp", debug=True, metacommands=False)
    assert "goes on without DirectML's debug layer" in capfd.readouterr().err
    check_layers(compile_layers(device, weights), weights)


def test_long_work_is_cut_into_submissions():
    weights = square_weights(6, 400)
    program = compile_layers(dmlx.Device("directml:warp"), weights, rows=800)
    before = standin.counters().submissions
    check_layers(program, weights)
    assert (
        standin.counters().submissions - before == len(re.findall("partition ", str(program))) == 2
    )

    first = program.bind(x=random(800, 400))
    second = program.bind(x=first["y"])
    before = standin.counters().submissions
    dmlx.Pipeline([first, second]).run()
    assert standin.counters().submissions - before == 4
    np.testing.assert_array_equal(second["y"].numpy(), program(first["y"].numpy()))


def test_a_wait_that_times_out_is_repeated():
    weights = square_weights(1, 8)
    program = compile_layers(dmlx.Device("directml:0"), weights)
    standin.time_out_waits(4)
    check_layers(program, weights)


def test_a_folder_without_the_libraries_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("DMLX_DIRECTML_PATH", str(tmp_path))
    with pytest.raises(dmlx.DeviceError, match=r"DirectML needs Windows.*DMLX_DIRECTML_PATH"):
        dmlx.Device("directml")


@pytest.mark.parametrize("setting", ["1 GiB", "-5", "100", "9" * 30])
def test_a_bad_buffer_limit_is_refused(monkeypatch, setting):
    monkeypatch.setenv("DMLX_DIRECTML_MAX_BUFFER", setting)
    with pytest.raises(ValueError, match="DMLX_DIRECTML_MAX_BUFFER must be a number of bytes"):
        dmlx.Device("directml:0", min_feature_level="2_0")


def test_a_second_run_creates_nothing_and_uploads_no_weight(device):
    weights = square_weights(2, 96)
    before = standin.counters()
    program = compile_layers(device, weights)
    check_layers(program, weights)
    first = standin.counters()
    assert first.initialized_bytes - before.initialized_bytes == sum(w.nbytes for w in weights)

    check_layers(program, weights)
    second = standin.counters()
    assert second.created_objects == first.created_objects
    assert second.initialized_bytes == first.initialized_bytes
    assert second.uploaded_bytes - first.uploaded_bytes == program.inputs["x"].total_bytes
    assert second.submissions - first.submissions == 1


def test_many_programs_hold_two_copies_of_a_weight(device):
    weights = square_weights(1, 512)
    programs = [compile_layers(device, weights, rows) for rows in (1, 2)]
    before = standin.counters()
    programs += [compile_layers(device, weights, rows) for rows in (3, 4, 5)]
    after = standin.counters()
    assert after.initialized_bytes == before.initialized_bytes
    assert after.live_bytes - before.live_bytes < 3 * weights[0].nbytes
    assert after.uploaded_bytes == before.uploaded_bytes
    del programs[0]
    for program in programs:
        check_layers(program, weights)


def test_weights_larger_than_any_buffer_work(small_device):
    weights = square_weights(12, 100)
    weights += weights[:2]  # used by two partitions
    program = compile_layers(small_device, weights)
    assert program.memory.weights > small_device.info.max_allocation
    check_layers(program, weights)

    x = random(2, 100)
    table = program.bind(x=x)
    table.run(times=3)
    np.testing.assert_array_equal(table["y"].numpy(), program(x))
    steps = program.profile(x).steps
    assert len(steps) > 1
    assert sum(step.flops for step in steps) == len(weights) * 2 * 2 * 100 * 100


def test_a_weight_too_large_for_persistent_memory_is_left_unowned(small_device):
    weights = square_weights(1, 256)
    program = compile_layers(small_device, weights)
    assert "0 owned and 1 shared weights" in str(program)
    check_layers(program, weights)


def test_a_graph_that_needs_too_much_temporary_memory_is_split(small_device):
    weights = square_weights(4, 8)
    program = compile_layers(small_device, weights, rows=6000)
    assert "partition 1" in str(program)
    check_layers(program, weights)


def test_results_pass_between_partitions_and_out(small_device):
    weights = square_weights(3, 128)
    graph = dmlx.Graph()
    first = graph.input("x", (2, 128), np.float32) @ weights[0]
    last = first @ weights[1] @ weights[2] + first
    x = random(2, 128)
    early, late = graph.compile([first, last], small_device)(x)
    np.testing.assert_allclose(early, x @ weights[0], atol=1e-5)
    np.testing.assert_allclose(late, early @ weights[1] @ weights[2] + early, atol=2e-5)


def test_a_tensor_larger_than_a_buffer_is_refused(device):
    with pytest.raises(dmlx.OutOfMemoryError, match="one buffer holds at most"):
        device.empty((2**30,), np.float32)
    graph = dmlx.Graph()
    x = graph.input("x", (2**15, 1), np.float32)
    with pytest.raises(dmlx.UnsupportedError, match=r"(?s)add.*4294967296 bytes"):
        graph.compile(x + x.T, device)
    with pytest.raises(dmlx.UnsupportedError, match=r"(?s)broadcast.*4294967296 bytes"):
        graph.compile(dmlx.broadcast_to(x, (2**15, 2**15)), device)


def test_a_new_tensor_never_shows_old_memory(device):
    neighbour = device.tensor(np.ones(7, np.float32))
    device.tensor(np.ones(7, np.float32))
    assert not device.empty((7,)).numpy().any()
    np.testing.assert_array_equal(
        dmlx.jit(lambda a, b: a + b, device=device)(neighbour, device.empty((7,))).numpy(), 1
    )


@pytest.mark.backends("directml:0", "directml:2")
def test_a_tensor_larger_than_one_transfer_makes_the_round_trip(device):
    values = np.resize(np.arange(251, dtype=np.uint8), 2**24 + 3)
    assert np.array_equal(device.tensor(values).numpy(), values)


def test_a_scatter_updates_its_own_input(device):
    graph = dmlx.Graph()
    state = graph.input("state", (4, 3), np.float16)
    updated = dmlx.index_add(state, 0, np.array([2]), np.ones((1, 3), np.float16))
    program = graph.compile({"updated": updated}, device)
    tensor = device.tensor(np.zeros((4, 3), np.float16))
    program.bind(state=tensor, updated=tensor).run(times=70)
    np.testing.assert_array_equal(tensor.numpy(), [[0] * 3, [0] * 3, [70] * 3, [0] * 3])


def test_threads_share_a_device(device):
    weights = square_weights(2, 80)
    failures = []

    def work(rows):
        try:
            for _ in range(3):
                check_layers(compile_layers(device, weights, rows), weights)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(rows,)) for rows in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert failures == []


def test_running_out_of_memory_is_recoverable(device):
    weights = square_weights(1, 700)
    gc.collect()
    with (
        standin.memory_limit(standin.counters().live_bytes),
        pytest.raises(dmlx.OutOfMemoryError, match=r"CreateCommittedResource.*E_OUTOFMEMORY"),
    ):
        compile_layers(device, weights, rows=20_000)
    check_layers(compile_layers(device, weights), weights)


def test_a_failed_call_names_itself_its_code_and_the_node(device):
    with (
        standin.failing_call(code=standin.E_FAIL, among="CreateOperator"),
        pytest.raises(dmlx.DeviceError, match=r"CreateOperator of GEMM for mat_mul.*E_FAIL"),
    ):
        compile_layers(device, square_weights(1, 8))


@pytest.mark.parametrize("remove", [standin.remove_devices, standin.hang_next_submission])
def test_a_new_device_works_while_the_lost_one_is_still_held(device, remove):
    weights = square_weights(1, 8)
    program = compile_layers(device, weights)
    table = program.bind(x=random(2, 8))
    sibling = dmlx.Device(device.info.id, metacommands=False).tensor([1.0])
    remove()
    for use in (lambda: program(random(2, 8)), table.run, table["y"].numpy):
        with pytest.raises(dmlx.DeviceLostError, match=r"DXGI_ERROR_DEVICE_.*new Device"):
            use()
    check_layers(compile_layers(dmlx.Device(device.info.id), weights), weights)
    with pytest.raises(dmlx.DeviceLostError):
        sibling.numpy()
