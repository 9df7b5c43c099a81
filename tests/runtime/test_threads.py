"""Threads that share a program or a device."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hard_use import on_each_backend

import dmlx

pytestmark = on_each_backend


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
