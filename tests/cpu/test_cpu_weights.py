"""A packed weight takes the place of its source, which is rebuilt when something needs it."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cpu_support import assert_close, every_instruction_set, normal, open_cpu

import dmlx
from fresh_process import run_python

pytestmark = pytest.mark.backends("cpu")


def convolution(channels, **geometry):
    return (1, channels, 6, 6), lambda x, w: dmlx.conv2d(x, w, stride=2, **geometry)


USES = {
    "matrix": ((150, 131), (3, 150), lambda x, w: x @ w),
    "transposed": ((131, 150), (3, 150), lambda x, w: x @ w.T),
    "batch": ((3, 140, 130), (3, 2, 140), lambda x, w: x @ w),
    "permuted batch": ((140, 3, 130), (3, 2, 140), lambda x, w: x @ w.transpose(1, 0, 2)),
    "reversed": ((150, 131), (3, 150), lambda x, w: x @ w[::-1]),
    "part": ((300, 131), (3, 150), lambda x, w: x @ w[:150]),
    "filters": ((70, 33, 3, 3), *convolution(33)),
    "small filters": ((140, 66, 1, 2), *convolution(66)),
    "grouped filters": ((210, 29, 3, 3), *convolution(87, groups=3)),
}


@every_instruction_set
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("holds", "precision"),
    [(np.float32, "float32"), (np.float16, "float32"), (np.float32, "float16")],
)
def test_a_constant_keeps_its_bits_after_a_compile(isa, use, holds, precision):
    shape, input_shape, function = USES[use]
    values = normal(*shape).astype(holds).astype(np.float32)
    graph = dmlx.Graph()
    x, w = graph.input("x", input_shape), graph.constant(values)
    graph.compile(function(x, w), open_cpu(isa), precision=precision)
    np.testing.assert_array_equal(graph.compile(w, "cpu")(normal(*input_shape)), values)


def test_threads_compile_and_pickle_one_weight_at_once(monkeypatch):
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    a, w = normal(4, 200), normal(200, 200)
    graph = dmlx.Graph()
    y = graph.input("a", a.shape) @ w

    def work(turn):
        device = dmlx.Device("cpu", threads=1 + turn % 3)
        assert_close(pickle.loads(pickle.dumps(graph.compile(y, device)))(a), a.astype(float) @ w)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(24)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_compile_leaves_memory_flat():
    code = """
    def resident_pages():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1])
    graph = dmlx.Graph()
    y = graph.input("x", (1, 1024))
    for seed in range(16):
        y = y @ np.random.default_rng(seed).random((1024, 1024), np.float32)
    before = resident_pages()
    program = graph.compile(y, "cpu")
    print((resident_pages() - before) * os.sysconf("SC_PAGE_SIZE") / program.memory.weights)
    """
    assert float(run_python(code)) < 0.25
