"""The rules of src/passes/recognize.cpp: where each fires, and where it must not."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dmlx


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


LOWEST = np.finfo(np.float32).min
X, W = normal(2, 3, 8), normal(8, 5)
Q, K, V = normal(2, 4, 3, 8), normal(2, 4, 5, 8), normal(2, 4, 5, 8, seed=1)
BIAS = normal(2, 1, 1, 5)
VISIBLE = np.tri(3, 5, dtype=bool)


def erf(x):
    return np.vectorize(math.erf)(x) if isinstance(x, np.ndarray) else dmlx.erf(x)


def softmax(x, axis=-1):
    if not isinstance(x, np.ndarray):
        return dmlx.softmax(x, axis)
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def mean(x, axis=-1):
    return np.mean(x, axis, keepdims=True)


def normalized(x, squared=None, axis=-1):
    return x / np.sqrt(mean((x if squared is None else squared) ** 2, axis) + 0.01)


def gate(x, root=1.4142135):
    return erf(x / root) + 1


def guarded(p, fill=0):
    return np.where(np.isnan(p), fill, p)


def torch_transposed(k):
    return k.reshape(8, 5, 8).mT.reshape(2, 4, 8, 5)


def batched(q, k, v, bias):
    scores = q.reshape(8, 3, 8) @ k.reshape(8, 5, 8).mT
    return softmax((scores.reshape(2, 4, 3, 5) + bias).reshape(8, 3, 5)) @ v.reshape(8, 5, 8)


def repeated(x):
    return np.broadcast_to(x[:, :2, None], (2, 2, 2, 5, 8)).reshape(2, 4, 5, 8)


def with_weights(q, k, v, bias):
    weights = softmax(q @ k.mT)
    return weights @ v + np.sum(weights, -1, keepdims=True)


OF_X = {
    "layer_norm": [
        lambda x: normalized(x - mean(x)),
        lambda x: (x - mean(x)) * (1 / np.sqrt(0.01 + mean(np.square(x - mean(x))))),
    ],
    "rms_norm": [
        lambda x: normalized(x),
        lambda x: (mean(x * x) + 0.01) ** -0.5 * x,
        lambda x: normalized(x - mean(x, 1)),
    ],
    "gelu": [
        lambda x: x * gate(x) * 0.5,
        lambda x: x * 0.5 * gate(x),
        lambda x: x * (0.5 * gate(x)),
        lambda x: (1 + erf(0.70710678 * x)) * x / 2,
    ],
    None: [
        lambda x: normalized(x - mean(x, 1), axis=1),
        lambda x: normalized(x, squared=x - mean(x)),
        lambda x: x / (np.sqrt(mean(x * x)) + 0.01),
        lambda x: x * gate(x, root=1.42) * 0.5,
        lambda x: x * gate(x) * 0.6,
        lambda x: x * gate(-x) * 0.5,
    ],
}
OF_QKV = {
    "attention": [
        lambda q, k, v, bias: softmax(q @ k.mT / 3 + bias) @ v,
        lambda q, k, v, bias: guarded(softmax(bias + (q * 0.6) @ (torch_transposed(k) * 0.6))) @ v,
        lambda q, k, v, bias: softmax(np.where(VISIBLE, q @ k.mT * 0.3, LOWEST) + bias) @ v,
        lambda q, k, v, bias: softmax(np.where(~VISIBLE, -np.inf, q @ k.mT)) @ v,
        lambda q, k, v, bias: softmax(q @ k.mT + np.where(bias > 9, 0, LOWEST)) @ v,
        lambda q, k, v, bias: softmax(q @ repeated(k).mT) @ repeated(v),
        lambda q, k, v, bias: softmax(q @ repeated(k).mT) @ v,
        lambda q, k, v, bias: softmax(q[0, 0] @ k[0, 0].T) @ v[0, 0],
        lambda q, k, v, bias: softmax(q[None] @ k[None].mT + bias) @ v[None],
        lambda q, k, v, bias: np.where(q[..., :1] > 0, 0, softmax(q @ k.mT)) @ v,
        batched,
    ],
    None: [
        lambda q, k, v, bias: softmax(q @ k.mT, -2) @ v,
        lambda q, k, v, bias: softmax((q @ k.mT + bias) * 0.3) @ v,
        lambda q, k, v, bias: softmax(np.where(VISIBLE, q @ k.mT, -2)) @ v,
        lambda q, k, v, bias: softmax((k @ q.mT).reshape(2, 4, 3, 5)) @ v,
        lambda q, k, v, bias: guarded(softmax(q @ k.mT), fill=1) @ v,
        lambda q, k, v, bias: np.where(bias > 0, 0, softmax(q @ k.mT)) @ v,
        with_weights,
    ],
}
CASES = [
    pytest.param(function, arrays, op, id=f"{op or 'not'}-{len(arrays)}-{i}")
    for table, arrays in ((OF_X, [X]), (OF_QKV, [Q, K, V, BIAS]))
    for op, functions in table.items()
    for i, function in enumerate(functions)
]


def checked_steps(function, arrays, device):
    compiled = dmlx.jit(function, device=device)
    expected = function(*[array.astype(np.float64) for array in arrays])
    assert_allclose(compiled(*arrays), expected, atol=1e-5)
    return [step.name.split()[0] for step in compiled.specialize(*arrays).profile(*arrays).steps]


@pytest.mark.parametrize(("function", "arrays", "op"), CASES)
def test_spelled_out_operators(function, arrays, op):
    ops = {name for step in checked_steps(function, arrays, "cpu") for name in step.split("+")}
    assert ops & {"layer_norm", "rms_norm", "gelu", "attention"} == ({op} if op else set())


@pytest.mark.parametrize("function", OF_QKV["attention"][1:6])
def test_recognized_attention_on_every_device(device, function):
    assert checked_steps(function, [Q, K, V, BIAS], device)


def log_sum(x, axis_of_maximum=-1):
    return np.log(np.sum(np.exp(x - np.max(x, axis_of_maximum, keepdims=True)), -1, keepdims=True))


def test_a_log_sum_keeps_terms_far_below_the_largest(device):
    x = np.float32([[0, -20, -np.inf], [5, 5, 4], [np.nan, 0, 1]])
    assert_allclose(dmlx.jit(log_sum, device=device)(x), log_sum(x.astype(np.float64)), rtol=1e-5)


def test_a_log_sum_shifted_by_another_maximum_stays():
    assert "log1p" not in "".join(checked_steps(lambda x: log_sum(x, 0), [X], "cpu"))


def test_a_flattened_product_keeps_its_tail():
    def dense(x, residual):
        return np.tanh((x.reshape(6, 8) @ W + W[0]).reshape(2, 3, 5)) + residual

    assert checked_steps(dense, [X, normal(2, 3, 5)], "cpu") == ["mat_mul+add+tanh+add"]


@pytest.mark.parametrize(("bias", "shape"), [(normal(6, 5), (2, 3, 5)), (W[0], (2, 5, 3))])
def test_a_reshape_that_does_more_than_split_rows_stays(bias, shape):
    assert checked_steps(lambda x: np.tanh((x.reshape(6, 8) @ W + bias).reshape(shape)), [X], "cpu")
