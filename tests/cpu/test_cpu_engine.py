"""The thread pool, the choice of instruction set, and shared weights."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cpu_support import INSTRUCTION_SETS, assert_close, compile_on, normal, open_cpu, step_names

import dmlx
from fresh_process import run_python

pytestmark = pytest.mark.backends("cpu")

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and affinity masks")


def threaded_product(seed=0):
    a, w = normal(96, 200, seed=seed), normal(200, 256, seed=seed)
    return compile_on(open_cpu(INSTRUCTION_SETS[0]), lambda a: a @ w, a), a, a.astype(float) @ w


def test_programs_share_the_pool_from_several_threads():
    def work(seed):
        program, a, expected = threaded_product(seed)
        for _ in range(30):
            assert_close(program(a), expected)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


def test_idle_threads_sleep():
    program, a, _ = threaded_product()
    program(a)
    time.sleep(0.5)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.03


@linux_only
def test_a_forked_child_starts_its_own_workers():
    script = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
square = dmlx.jit(device=dmlx.Device("cpu", threads=3))(lambda x: x @ x)
x = np.ones((300, 300), np.float32)
square(x)
if os.fork() == 0:
    print((square(x) == 300).all(), len(os.listdir("/proc/self/task")), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(script).split() == ["True", "3"]


@linux_only
def test_cores_follow_the_affinity_mask():
    script = f"""
os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
print(dmlx.Device("cpu").info.cores)
"""
    assert run_python(script).split() == ["1"]


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("DMLX_CPU_ISA", "mmx")
    with pytest.raises(dmlx.Error, match="DMLX_CPU_ISA is 'mmx', but must be one of baseline"):
        dmlx.Device("cpu")


def test_a_weight_used_twice_is_packed_once():
    a, w = normal(8, 128), normal(128, 128)
    program = compile_on(open_cpu(INSTRUCTION_SETS[0]), lambda a: np.tanh(a @ w) @ w, a)
    assert program.memory.weights == w.nbytes


def test_updates_of_a_temporary_copy_nothing():
    def grown(cache, places, row):
        flat = dmlx.pad(cache, [(0, 0), (0, 2), (0, 0)]).reshape(-1, 8)
        return dmlx.index_add(dmlx.index_copy(flat, 0, places, row), 0, places + 1, row)

    arrays = cache, _, row = normal(2, 3, 8), np.array([3, 8]), normal(2, 8)
    program = compile_on(open_cpu(INSTRUCTION_SETS[0]), grown, *arrays)
    expected = np.concatenate([cache, row[:, None], row[:, None]], 1).reshape(-1, 8)
    np.testing.assert_array_equal(program(*arrays), expected)
    assert step_names(program, *arrays).count("copy") == 1
