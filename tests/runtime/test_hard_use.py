"""Threads, signals, forks, exits and memory."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dmlx
from fresh_process import run_python

# The stand-in's adapters of one feature level cover both memory models.
pytestmark = pytest.mark.backends("cpu", "vulkan", "directml:0", "directml:2")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or /proc")

BUILD = """
device = dmlx.Device()
def build(size=8, seed=0):
    graph = dmlx.Graph()
    weights = np.random.default_rng(seed).random((size, size), np.float32)
    return graph.compile({"y": np.tanh(graph.input("x", (1, size)) @ weights)}, device)
x = np.ones((1, 8), np.float32)
"""


def run_on(device, code):
    return run_python(BUILD + code, DMLX_DEVICE=device.info.id)


def test_eight_threads_share_one_program(device):
    graph = dmlx.Graph()
    x = graph.input("x", 64)
    program = graph.compile(x + x.max(), device)

    def work(thread):
        for run in range(1000):
            values = np.arange(64, dtype=np.float32) + thread * 1000 + run
            assert np.array_equal(program(values), values + values[-1])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_threads_compile_bind_and_drop_at_once(device):
    def work(thread):
        for size in range(1, 6):
            function = dmlx.jit(lambda x: x @ np.ones((size, 2), np.float32))  # noqa: B023
            result = function(device.tensor(np.full((1, size), thread, np.float32)))
            assert result.numpy().tolist() == [[thread * size] * 2]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@on_linux
def test_ctrl_c_stops_a_long_run_and_the_device_goes_on(device):
    code = """
program = build()
table = program.bind(x=x)
expected = program(x)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    table.run(times=10**12)
except KeyboardInterrupt:
    print(np.array_equal(program(x), expected))
"""
    assert run_on(device, code) == "True\n"


@on_linux
def test_ctrl_c_stops_a_long_compile(device):
    code = """
graph = dmlx.Graph()
y = graph.input("x", 4)
for _ in range(200_000):
    y = graph._apply("cum_sum", [y], axes=[0])
# Python runs a handler twice at one instruction only if the call there keeps looking for signals.
places = []
def interrupt(number, frame):
    places.append((frame.f_code, frame.f_lasti))
    if "_program" in frame.f_code.co_filename and places.count(places[-1]) == 2:
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt
signal.signal(signal.SIGALRM, interrupt)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
try:
    graph.compile(y, device)
except KeyboardInterrupt:
    print(build()(x).shape)
"""
    assert run_on(device, code) == "(1, 8)\n"


@on_linux
@pytest.mark.backends("cpu")
@pytest.mark.parametrize(
    ("function", "operand"),
    [
        ("np.argsort", "np.random.default_rng(0).random(30_000_000, np.float32)"),
        ("lambda a: a @ a.T", "np.ones((256, 400_000), np.int8)"),
    ],
)
def test_ctrl_c_stops_one_long_kernel(device, function, operand):
    # Python runs a handler again at one instruction only if the call there looks for signals.
    code = f"""
operand = {operand}
program = dmlx.jit({function}, device=dmlx.Device("cpu", threads=1)).specialize(operand)
places = []
def interrupt(number, frame):
    places.append((frame.f_code, frame.f_lasti))
    if places.count(places[-1]) >= 3:
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt
signal.signal(signal.SIGALRM, interrupt)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
try:
    program(operand)
except KeyboardInterrupt:
    print("stopped")
signal.setitimer(signal.ITIMER_REAL, 0)
"""
    assert run_python(code) == "stopped\n"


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


@on_linux
def test_after_a_fork_the_cpu_works_and_a_gpu_says_why_not(device):
    code = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
program, big = build(512), np.ones((1, 512), np.float32) / 512
expected = program(big)
if os.fork() == 0:
    try:
        print(np.array_equal(program(big), expected))
    except dmlx.DeviceError as error:
        print("spawn" in str(error) and "refused")
    print(dmlx.jit(np.negative, device="cpu")(np.ones(1)))
    sys.exit()
print(os.wait()[1], np.array_equal(program(big), expected))
"""
    child = "True" if device.info.backend == "cpu" else "refused"
    assert run_on(device, code) == f"{child}\n[-1.]\n0 True\n"


@on_linux
@pytest.mark.backends("cpu")
def test_a_child_forked_while_another_thread_compiles_can_compile(device):
    code = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
tracing, forked = threading.Event(), threading.Event()
@dmlx.jit(device=device)
def negate(x):
    if x.size == 1:
        tracing.set()
        forked.wait()
    return -x
threading.Thread(target=negate, args=[np.ones(1)]).start()
tracing.wait()
if os.fork() == 0:
    signal.alarm(60)
    print(negate(np.ones(2)), flush=True)
    os._exit(0)
forked.set()
print(os.wait()[1])
"""
    assert run_on(device, code) == "[-1. -1.]\n0\n"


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


def test_exit_with_live_objects_and_a_busy_daemon_thread(device):
    code = """
program = build()
cycle = [program, dmlx.Pipeline([program.bind(x=x)]), device.tensor(x)]
cycle.append(cycle)
def forever():
    while True:
        program(x)
threading.Thread(target=forever, daemon=True).start()
time.sleep(0.1)
print("done")
"""
    assert run_on(device, code) == "done\n"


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
