"""What the tests of threads, interrupts, processes and memory share."""

import sys

import pytest

from fresh_process import run_python

# The stand-in's adapters of one feature level cover both memory models.
on_each_backend = pytest.mark.backends("cpu", "vulkan", "directml:0", "directml:2")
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
