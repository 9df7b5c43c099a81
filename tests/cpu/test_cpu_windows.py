"""Every convolution algorithm and the poolings."""

import numpy as np
import pytest
from cpu_support import (
    assert_close,
    compile_on,
    conv2d,
    every_instruction_set,
    normal,
    open_cpu,
    run_on,
    step_names,
    windows,
)

import dmlx

pytestmark = [pytest.mark.backends("cpu"), every_instruction_set]


def check_convolution(isa, x, w, *, tolerance=3e-6, constant=True, **geometry):
    """Checks it with a bias, a residual and an activation, and gives the steps' names."""
    expected = conv2d(x, w, **geometry)
    bias, other = normal(len(w)), normal(*expected.shape, seed=1).transpose(0, 2, 3, 1)

    def layer(x, variable, other):
        y = dmlx.conv2d(x, w if constant else variable, bias, **geometry)
        return np.maximum(y + other.transpose(0, 3, 1, 2), -3) * 2

    program = compile_on(open_cpu(isa), layer, x, w, other)
    expected = np.maximum(expected + bias[:, None, None] + other.transpose(0, 3, 1, 2), -3) * 2
    assert_close(program(x, w, other), expected, tolerance)
    return " ".join(step_names(program, x, w, other))


@pytest.mark.parametrize("seed", range(40))
def test_random_convolutions(isa, seed):
    random = np.random.default_rng(seed)
    groups, channels, filters = (
        int(random.choice(c)) for c in ([1, 1, 3], [1, 3, 20], [2, 17, 70])
    )
    if seed % 3 == 0:
        groups, channels, filters = int(random.choice([5, 16, 37])), 1, 1
    kernel, stride, padding, dilation = (
        tuple(random.choice(choices, 2).tolist())
        for choices in ([1, 2, 3, 3, 5, 7], [1, 1, 2, 4], [0, 1, 4], [1, 1, 1, 3])
    )
    size = (np.array(kernel) - 1) * dilation + random.integers(1, 25, 2)
    x, w = normal(2, groups * channels, *size), normal(groups * filters, channels, *kernel)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    check_convolution(isa, x, w, constant=seed % 4 != 0, **geometry)


@pytest.mark.parametrize(
    ("shape", "filters", "stride", "padding"),
    [
        ((1, 600, 9, 9), (70, 600, 1, 1), 2, 0),
        ((1, 200, 9, 9), (70, 200, 3, 3), 2, 1),
        ((1, 100, 8, 8), (20, 100, 5, 2), 1, 1),
        ((2, 3, 48, 48), (100, 3, 16, 16), 16, 0),
        ((1, 4, 1, 3000), (24, 4, 1, 10), (1, 5), (0, 3)),
    ],
)
def test_deep_and_long_convolutions(isa, shape, filters, stride, padding):
    check_convolution(isa, normal(*shape), normal(*filters), stride=stride, padding=padding)


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)])
@pytest.mark.parametrize("size", [(6, 7), (5, 40), (1, 2000)])
def test_depthwise(isa, taps, stride, size):
    x, w = normal(2, 35, *size), normal(35, 1, taps, taps)
    assert "depthwise" in check_convolution(isa, x, w, stride=stride, padding=taps // 2, groups=35)


@pytest.mark.parametrize(("group", "groups"), [(2, 3), (2, 17), (4, 9), (8, 5), (16, 2)])
@pytest.mark.parametrize(
    ("taps", "stride", "dilation"), [(3, 1, 1), (3, 2, 1), (1, 1, 1), (2, 1, 3)]
)
def test_small_groups(isa, group, groups, taps, stride, dilation):
    x, w = normal(2, groups * group, 6, 23), normal(groups * group, group, taps, taps)
    geometry = {"stride": stride, "padding": 1, "dilation": dilation, "groups": groups}
    names = check_convolution(isa, x, w, constant=group != 4, **geometry)
    assert ("small groups" in names) == (group <= {"avx2": 8, "avx512": 16}.get(isa, 0))


def test_nan_stays_in_its_group(isa):
    x, w = normal(1, 32, 5, 9), normal(32, 4, 3, 3)
    x[0, 5] = np.nan
    y = compile_on(open_cpu(isa), lambda x: dmlx.conv2d(x, w, padding=1, groups=8), x)(x)
    assert np.flatnonzero(np.isnan(y).any((0, 2, 3))).tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize(
    ("shape", "filters", "padding", "method"),
    [
        ((2, 67, 31, 30), 83, 1, "winograd 4x4"),
        ((1, 64, 34, 41), 64, 0, "winograd 4x4"),
        ((7, 128, 5, 5), 130, (2, 2), "winograd"),
        ((4, 128, 6, 6), 130, 1, "winograd 3x3"),
        ((40, 128, 2, 2), 130, 1, "winograd 2x2"),
    ],
)
def test_winograd(isa, shape, filters, padding, method):
    x, w = normal(*shape), normal(filters, shape[1], 3, 3)
    assert method in check_convolution(isa, x, w, padding=padding, tolerance=6e-6)


@pytest.mark.parametrize("cache_kib", [256, 512, 1024, 2048])
def test_winograd_for_each_size_of_cache(isa, cache_kib):
    x, w = normal(1, 64, 14, 13), normal(72, 64, 3, 3)
    device = open_cpu(isa, cache_kib=cache_kib)
    program = compile_on(device, lambda x: dmlx.conv2d(x, w, padding=1), x)
    assert "winograd" in " ".join(step_names(program, x))
    assert_close(program(x), conv2d(x, w, padding=1), 3e-6)


@pytest.mark.parametrize("channels", [3, 16, 37])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(3, 2, 1), (2, 2, 0), ((5, 4), (1, 3), 2)]
)
def test_pooling(isa, channels, kernel, stride, padding):
    x = normal(2, channels, 13, 31)
    means = run_on(isa, lambda x: dmlx.avg_pool2d(x, kernel, stride, padding), x)
    assert_close(means, windows(x, kernel, stride, padding, 1).mean((4, 5)))
    x[0, -1, 4, 4] = np.nan
    maxima = run_on(isa, lambda x: dmlx.max_pool2d(x, kernel, stride, padding), x)
    np.testing.assert_array_equal(
        maxima, windows(x, kernel, stride, padding, 1, -np.inf).max((4, 5))
    )


@pytest.mark.parametrize(("batch", "stride", "padding"), [(1, 1, 1), (2, 2, 1), (1, 2, 5)])
def test_a_chain_over_large_images_runs_in_bands(isa, batch, stride, padding):
    x = normal(batch, 3, 111, 90)
    stem, depthwise, project = normal(56, 3, 3, 3), normal(56, 1, 3, 3), normal(8, 56, 1, 1)

    def network(convolve, x):
        y = np.maximum(convolve(x, stem, padding=1), 0)
        y = np.tanh(convolve(y, depthwise, stride=stride, padding=padding, groups=56) / 20)
        return convolve(y, project)

    program = compile_on(open_cpu(isa), lambda x: network(dmlx.conv2d, x), x)
    assert "banded" in " ".join(step_names(program, x))
    assert_close(program(x), network(conv2d, x))
