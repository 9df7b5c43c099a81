"""Ctrl-C, in a run and in a compile."""

import pytest
from hard_use import on_each_backend, on_linux, run_on

from fresh_process import run_python

pytestmark = on_each_backend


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
    if frame.f_code is dmlx.Program.__init__.__code__ and places.count(places[-1]) == 2:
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
