"""Forks and exits."""

import pytest
from hard_use import on_each_backend, on_linux, run_on

pytestmark = on_each_backend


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
