"""Memory that runs out or could leak, and graphs that could take too much of it or too long."""

import contextlib

import numpy as np
import pytest
from hard_use import on_each_backend, on_linux, run_on

import dmlx

pytestmark = on_each_backend


@on_linux
@pytest.mark.backends("cpu", "vulkan")
def test_a_limit_on_the_address_space_gives_out_of_memory(device):
    if device.info.type == "discrete":
        pytest.skip("a card's own memory does not count towards the limit")
    code = """
import resource
program, values, tensors = build(), np.ones(2**23, np.float32), []
spread = dmlx.jit(lambda x: np.tile(x, 2**22), device=device).specialize(x)
with open("/proc/self/statm") as statm:
    limit = int(statm.read().split()[0]) * os.sysconf("SC_PAGE_SIZE") + 2**27
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    for _ in range(10):
        tensors.append(device.empty(values.shape))
        tensors[-1].write(values)
except dmlx.OutOfMemoryError:
    print("empty")
for work in (tensors[0].numpy, lambda: spread(x), lambda: spread(x.tolist())):
    try:
        kept = [work(), work(), work()]
    except dmlx.OutOfMemoryError:
        print("result")
tensors.clear()
print(program(x).shape)
"""
    assert run_on(device, code) == "empty\n" + "result\n" * 3 + "(1, 8)\n"


@pytest.mark.backends("cpu")
def test_a_long_chain_of_views_compiles(device):
    # Walking the chain from each of its links would take minutes.
    graph, x = dmlx.Graph(), np.arange(32, dtype=np.float32).reshape(4, 8)
    y = graph.input("x", x.shape)
    for _ in range(60_001):
        y = graph._apply("reshape", [graph._apply("transpose", [y], axes=(1, 0))], shape=(4, 8))
    np.testing.assert_array_equal(graph.compile(y, device)(x), x.T.reshape(4, 8))


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(
    "source",
    [
        "x.sum()",
        "x.reshape(-1, 4096).mean(0)",
        "np.count_nonzero(x)",
        "put(x, np.s_[1:], 7)",
        "put(x, np.s_[::3], 7)",
        "put(x, [5, -1], 7)",
        "put(x, x < 0, 7)",
    ],
)
def test_bytes_are_not_widened_all_at_once(device, source):
    def put(x, key, value):
        (y := x.copy())[key] = value
        return y

    def function(x):
        return eval(source, {"np": np, "put": put, "x": x})

    x = np.random.default_rng(0).integers(-128, 128, 4096 * 2051, np.int8)
    program = dmlx.jit(function, device=device).specialize(x)
    np.testing.assert_array_equal(program(x), function(x), strict=True)
    assert program.memory.arena + program.memory.staging < 2 * x.nbytes


def test_out_of_memory_leaves_the_device_usable(device):
    if device.info.backend == "cpu":
        with contextlib.suppress(MemoryError):
            np.empty(2**40, np.uint8)
            pytest.skip("this system promises any amount of memory")
    with pytest.raises(dmlx.OutOfMemoryError):
        device.empty(2**40, np.uint8)
    assert dmlx.jit(np.negative, device=device)(np.float32([1])).tolist() == [-1]


@on_linux
def test_a_thousand_build_run_drop_cycles_leave_memory_flat(device):
    code = """
def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
def cycle(seeds):
    for seed in seeds:
        program = build(64, seed)
        program(np.ones((1, 64), np.float32))
        program(device.tensor(np.ones((1, 64), np.float32)))
    return resident_bytes()
warm = cycle(range(100))
print(cycle(range(100, 1100)) - warm)
"""
    # Leaking each cycle's weights alone would add 16 MB. The test devices' memory is the host's.
    assert int(run_on(device, code)) < 2_000_000
