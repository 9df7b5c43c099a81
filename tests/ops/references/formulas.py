"""Activations, norms, attention, recurrent layers and quantisation, by their definitions."""

import math

import numpy as np


def _map(function, x):
    return np.vectorize(function, otypes=[np.float64])(x).astype(x.dtype)


def erf(x):
    return _map(math.erf, x)


def rsqrt(x):
    return 1 / np.sqrt(x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (_map(math.erfc, -x / math.sqrt(2)) / 2)


def relu(x):
    return np.maximum(x, 0)


def relu6(x):
    return np.clip(x, 0, 6)


def hardtanh(x, min_val=-1.0, max_val=1.0):
    return np.clip(x, min_val, max_val)


def leaky_relu(x, negative_slope=0.01):
    return np.where(x >= 0, x, x * negative_slope)


def prelu(x, weight):
    return leaky_relu(x, _channels(weight, x))


def threshold(x, threshold, value):
    return np.where(x <= threshold, value, x)


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def celu(x, alpha=1.0):
    return np.maximum(x, 0) + np.minimum(0, alpha * np.expm1(x / alpha))


def selu(x):
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def softplus(x, beta=1.0, threshold=20.0):
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def logsigmoid(x):
    return -np.logaddexp(0, -x)


def hardsigmoid(x):
    return np.clip(x / 6 + 0.5, 0, 1)


def hardswish(x):
    return x * hardsigmoid(x)


def silu(x):
    return x * sigmoid(x)


def mish(x):
    return x * np.tanh(softplus(x))


def softsign(x):
    return x / (1 + abs(x))


def hardshrink(x, lambd=0.5):
    return np.where(abs(x) <= lambd, 0, x)


def softshrink(x, lambd=0.5):
    return np.sign(x) * np.maximum(abs(x) - lambd, 0)


def tanhshrink(x):
    return x - np.tanh(x)


def glu(x, dim=-1):
    values, gates = np.split(x, 2, dim)
    return values * sigmoid(gates)


def logsumexp(x, axis, keepdims=False):
    return np.logaddexp.reduce(x, axis, keepdims=keepdims)


def log_softmax(x, dim):
    shifted = x - x.max(dim, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))


def softmax(x, dim):
    return np.exp(log_softmax(x, dim))


def softmin(x, dim):
    return softmax(-x, dim)


def linear(x, weight, bias=0):
    return x @ weight.T + bias


def _channels(vector, x):
    return vector.reshape(-1, *[1] * (x.ndim - 2)) if np.ndim(vector) else vector


def rms_norm(x, normalized_shape, weight=1, eps=2.0**-23):
    axes = tuple(range(-len(normalized_shape), 0))
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + eps) * weight


def layer_norm(x, normalized_shape, weight=1, bias=0, eps=1e-5):
    centred = x - x.mean(tuple(range(-len(normalized_shape), 0)), keepdims=True)
    return rms_norm(centred, normalized_shape, weight, eps) + bias


def batch_norm(x, mean, var, weight=1, bias=0, eps=1e-5):
    mean, var, weight, bias = [_channels(v, x) for v in (mean, var, weight, bias)]
    return (x - mean) / np.sqrt(var + eps) * weight + bias


def group_norm(x, num_groups, weight=1, bias=0, eps=1e-5):
    groups = [layer_norm(g, g.shape[1:], eps=eps) for g in np.split(x, num_groups, 1)]
    return np.concatenate(groups, 1) * _channels(weight, x) + _channels(bias, x)


def instance_norm(x, *running, use_input_stats=True, **options):
    if not use_input_stats:
        return batch_norm(x, *running, **options)
    return group_norm(x, x.shape[1], **options)


def normalize(x, p=2.0, dim=1, eps=1e-12):
    return x / np.maximum(np.linalg.vector_norm(x, axis=dim, keepdims=True, ord=p), eps)


def local_response_norm(x, size, alpha=1e-4, beta=0.75, k=1.0):
    near = [x[:, max(c - size // 2, 0) : c + (size + 1) // 2] for c in range(x.shape[1])]
    return x / (k + alpha / size * np.stack([(v * v).sum(1) for v in near], 1)) ** beta


def scaled_dot_product_attention(
    q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False
):
    if enable_gqa:
        k, v = [np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v)]
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if attn_mask is not None:
        scores = (
            np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
        )
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    return np.where((scores == -np.inf).all(-1, keepdims=True), 0, softmax(scores, -1)) @ v


def rotary_embedding(x, cos, sin, interleaved=False):
    result, pairs = x.copy(), cos.shape[-1]
    for i in range(pairs):
        a, b = (2 * i, 2 * i + 1) if interleaved else (i, i + pairs)
        result[..., a] = x[..., a] * cos[..., i] - x[..., b] * sin[..., i]
        result[..., b] = x[..., a] * sin[..., i] + x[..., b] * cos[..., i]
    return result


def _recur(
    step, count, x, w, r, wb=0, rb=0, hx=None, batch_first=False, reverse=False, lengths=None
):
    """Runs each sequence on its own. `state` is [count, N, H]."""
    x = x.swapaxes(0, 1) if batch_first else x
    y = np.zeros((*x.shape[:2], r.shape[1]), x.dtype)
    state = np.zeros((count, *y.shape[1:]), x.dtype) + (0 if hx is None else np.array(hx))
    for n in range(x.shape[1]):
        for t in range(len(x) if lengths is None else lengths[n])[:: -1 if reverse else 1]:
            state[:, n] = step(w @ x[t, n] + wb, r @ state[0, n] + rb, *state[:, n])
            y[t, n] = state[0, n]
    return y.swapaxes(0, 1) if batch_first else y, *state


def rnn(*operands, nonlinearity="tanh", **options):
    activation = np.tanh if nonlinearity == "tanh" else relu
    return _recur(lambda a, b, h: activation(a + b), 1, *operands, **options)


def gru(*operands, **options):
    def step(from_input, from_state, h):
        a, b = from_input.reshape(3, -1), from_state.reshape(3, -1)
        reset, update = sigmoid(a[:2] + b[:2])
        return (1 - update) * np.tanh(a[2] + reset * b[2]) + update * h

    return _recur(step, 1, *operands, **options)


def lstm(*operands, **options):
    def step(from_input, from_state, h, c):
        i, f, g, o = (from_input + from_state).reshape(4, -1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c

    return _recur(step, 2, *operands, **options)


def _per_element(parameter, x, axis, block_size):
    if np.size(parameter) == 1:
        return parameter
    if block_size:
        return np.take(parameter, np.arange(x.shape[axis]) // block_size, axis)
    return np.moveaxis(np.array(parameter, ndmin=x.ndim), -1, axis)


def quantize(x, scale, zero_point, axis=1, block_size=0):
    scale, zero = [_per_element(p, x, axis, block_size) for p in (scale, zero_point)]
    limits = np.iinfo(zero_point.dtype)
    return (np.rint(x / scale) + zero).clip(limits.min, limits.max).astype(zero_point.dtype)


def dequantize(x, scale, zero_point=0, axis=1, block_size=0):
    scale, zero = [_per_element(p, x, axis, block_size) for p in (scale, zero_point)]
    return ((x.astype(np.int64) - zero) * scale).astype(scale.dtype)


def matmul_integer(a, b, a_zero_point=0, b_zero_point=0):
    rows = a.astype(np.int32) - _per_element(a_zero_point, a, -2, 0)
    return rows @ (b.astype(np.int32) - b_zero_point)
