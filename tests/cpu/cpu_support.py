"""Devices for each instruction set, and float64 references for the CPU engine's kernels."""

import functools
import os
import platform
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import dmlx

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
INSTRUCTION_SETS = ["baseline", "avx2", "avx512"] if IS_X86 else ["neon"]
_HAS_AMX = sys.platform == "linux" and "amx_int8" in Path("/proc/cpuinfo").read_text()

needs_amx = pytest.mark.skipif(not _HAS_AMX, reason="this processor has no AMX")
every_instruction_set = pytest.mark.parametrize("isa", INSTRUCTION_SETS)


@functools.cache
def open_cpu(isa, threads=3, cache_kib=256):
    """Whatever the machine, three threads cut work unevenly, and a shape has one algorithm."""
    with mock.patch.dict(os.environ, DMLX_CPU_ISA=isa, DMLX_CPU_CACHE_BYTES=str(cache_kib << 10)):
        device = dmlx.Device("cpu", threads=threads)
    if device.info.instruction_set != isa:
        pytest.skip(f"this processor has no {isa}")
    return device


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def compile_on(device, function, *arrays, **options):
    graph = dmlx.Graph()
    inputs = [graph.input(f"x{i}", array.shape, array.dtype) for i, array in enumerate(arrays)]
    return graph.compile(function(*inputs), device=device, **options)


def run_on(isa, function, *arrays):
    return compile_on(open_cpu(isa), function, *arrays)(*arrays)


def step_names(program, *arrays):
    return [step.name for step in program.profile(*arrays)]


def assert_close(actual, expected, tolerance=2e-6):
    """No element is further off than `tolerance` times the largest."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def windows(x, kernel, stride, padding, dilation, fill=0.0):
    """The windows of x [N, C, H, W], as [N, C, OH, OW, KH, KW] in float64."""
    kernel, stride, padding, dilation = (
        np.broadcast_to(value, 2) for value in (kernel, stride, padding, dilation)
    )
    borders = [(0, 0), (0, 0), *((amount, amount) for amount in padding)]
    padded = np.pad(x.astype(np.float64), borders, constant_values=fill)
    spans = sliding_window_view(padded, tuple((kernel - 1) * dilation + 1), axis=(2, 3))
    return spans[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv2d(x, w, stride=1, padding=0, dilation=1, groups=1):
    patches = windows(x, w.shape[2:], stride, padding, dilation)
    patches = patches.reshape(len(x), groups, -1, *patches.shape[2:])
    filters = w.astype(np.float64).reshape(groups, -1, *w.shape[1:])
    result = np.einsum("ngcyxij,gocij->ngoyx", patches, filters, optimize=True)
    return result.reshape(len(x), len(w), *result.shape[3:])


def softmax(x, axis=-1):
    weights = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)
