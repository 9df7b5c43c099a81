"""What the Vulkan backend's tests share."""

import numpy as np
import pytest

import dmlx

# The error of a result's norm: float16 is rounded once, and float32 gathers rounding over a sum.
TOLERANCE = {np.float16: 1e-3, np.float32: 2e-6, np.float64: 1e-14}


def without(*capabilities):
    """Runs a test once for each setting of DMLX_VULKAN_DISABLE; "" leaves everything on."""
    return pytest.mark.parametrize("disabled", capabilities, indirect=True)


@pytest.fixture
def disabled(request, monkeypatch):
    monkeypatch.setenv("DMLX_VULKAN_DISABLE", getattr(request, "param", ""))
    return getattr(request, "param", "")


@pytest.fixture
def gpu(disabled, device):
    """The Vulkan device, opened with the test's capabilities taken away."""
    return device


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def compile_function(function, arrays, device, **options):
    graph = dmlx.Graph()
    inputs = [graph.input(f"x{i}", array.shape, array.dtype) for i, array in enumerate(arrays)]
    return graph.compile(function(*inputs), device=device, **options)


def run(function, *arrays, device):
    return compile_function(function, arrays, device)(*arrays)


def widened(*arrays):
    return [array.astype(np.float64) for array in arrays]


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert error <= TOLERANCE[actual.dtype.type]
    assert np.abs(actual - expected).max() <= 8 * TOLERANCE[actual.dtype.type] * abs(expected).max()


def convolve(x, w, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    reach = [(size - 1) * dilation + 1 for size in w.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, axis=(2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(windows, groups, axis=1), np.split(w, groups), strict=True)
    return np.concatenate(
        [np.einsum("ncyxij,ocij->noyx", *part, optimize=True) for part in parts], axis=1
    )


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)
