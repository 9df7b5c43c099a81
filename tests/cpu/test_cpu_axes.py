"""Reductions, softmax and norms."""

import numpy as np
import pytest
from cpu_support import (
    assert_close,
    compile_on,
    every_instruction_set,
    normal,
    open_cpu,
    run_on,
    softmax,
)

import dmlx

pytestmark = [pytest.mark.backends("cpu"), every_instruction_set]

SHAPES = [(1, 3), (15, 17), (64, 65), (300, 1030), (2, 70_000)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_and_softmax(isa, shape, axis):
    def reductions(x):
        return [x.sum(axis), x.mean(axis), x.max(axis), x.min(axis)]

    x = normal(*shape) + 1
    for actual, expected in zip(
        run_on(isa, reductions, x), reductions(x.astype(float)), strict=True
    ):
        assert_close(actual, expected, 5e-7)
    actual = run_on(isa, lambda x: dmlx.softmax(x, axis=axis), x)
    np.testing.assert_allclose(actual, softmax(x, axis), rtol=3e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_spreads_from_any_position(isa, axis):
    x = np.where(np.eye(83, dtype=bool), np.nan, normal(83, 83))
    results = run_on(isa, lambda x: [x.max(axis), x.min(axis), dmlx.softmax(x, axis=axis)], x)
    assert all(np.isnan(result).all() for result in results)


@pytest.mark.parametrize("shape", [(3_000_000,), (1_000_000, 3)])
def test_long_sums_are_accurate_and_the_same_on_any_number_of_threads(isa, shape):
    x = np.full(shape, 0.1, np.float32)
    one, three = (compile_on(open_cpu(isa, n), lambda x: x.sum(0), x)(x) for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, x.sum(0, dtype=float), rtol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_norms(isa, shape):
    x, scale, shift = normal(*shape) + 3, normal(shape[1]), normal(shape[1], seed=1)
    wide = x.astype(float)
    centred = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    actual = run_on(isa, lambda x: dmlx.layer_norm(x, shape[1], scale, shift), x)
    assert_close(actual, centred * scale + shift)
    actual = run_on(isa, lambda x: dmlx.rms_norm(x, shape[1], scale, eps=1e-5), x)
    assert_close(actual, wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-5) * scale)
