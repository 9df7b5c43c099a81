"""Random operators. They have PyTorch's distributions, but not its numbers."""

from __future__ import annotations

from typing import Any

from ... import _ops as ops
from ... import random
from ..._ops.building import replaced, widened
from ..._ops.order_statistics import lexsort
from ..registry import Call, converter


@converter("rand.default", draws=True)
def _rand(call: Call, size: Any) -> Any:
    return random.uniform(call.new_key(), size, call.dtype)


@converter("randn.default", draws=True)
def _randn(call: Call, size: Any) -> Any:
    return random.normal(call.new_key(), size, call.dtype)


@converter("rand_like.default", draws=True)
def _rand_like(call: Call, x: Any) -> Any:
    return _rand(call, x.shape)


@converter("randn_like.default", draws=True)
def _randn_like(call: Call, x: Any) -> Any:
    return _randn(call, x.shape)


@converter("uniform", draws=True)
def _uniform(call: Call, x: Any, low: float, high: float, generator: None) -> Any:
    return random.uniform(call.new_key(), x.shape, call.dtype, low, high)


@converter("normal_functional", draws=True)
def _normal(call: Call, x: Any, mean: float, deviation: float, generator: None) -> Any:
    return _randn(call, x.shape) * deviation + mean


@converter("prims::normal", draws=True)
def _normal_of_shape(call: Call, size: Any, *, mean: float, std: float, **unused: Any) -> Any:
    return _randn(call, size) * std + mean


@converter("randint.default", "randint.low", draws=True)
def _randint(call: Call, *arguments: Any) -> Any:
    low, high, size = (0, *arguments)[-3:]
    return random.integers(call.new_key(), size, low, high, "int64")


@converter("randint_like.default", "randint_like.low_dtype", draws=True)
def _randint_like(call: Call, x: Any, *bounds: Any) -> Any:
    return _randint(call, *bounds, x.shape)


@converter("multinomial", draws=True)
def _multinomial(call: Call, weights: Any, count: int, replacement: bool, generator: None) -> Any:
    """Each category waits for an exponential time at the rate of its weight. The first ones win."""
    rates = widened(weights[..., None, :] if replacement else weights)
    shape = replaced(rates.shape, rates.ndim - 2, count) if replacement else rates.shape
    waits = -ops.log1p(-random.uniform(call.new_key(), shape, rates.dtype))
    speeds = ops.where(rates > 0, rates / waits, -1)
    return ops.argmax(speeds, -1) if replacement else ops.topk(speeds, count)[1]


@converter("rrelu_with_noise_functional", draws=True)
def _rrelu(call: Call, x: Any, noise: Any, low: float, high: float, *options: Any) -> Any:
    training, _ = options
    if not training:
        return ops.leaky_relu(x, (low + high) / 2), noise
    slopes = ops.where(x > 0, 1, random.uniform(call.new_key(), x.shape, x.dtype, low, high))
    return x * slopes, slopes


@converter("randperm.default", draws=True)
def _permutation(call: Call, count: int) -> Any:
    return lexsort([random.bits(call.new_key(), (count,)) for _ in range(2)])


@converter("bernoulli", draws=True)
def _bernoulli(call: Call, x: Any, p: Any = None, *, generator: None) -> Any:
    return random.bernoulli(call.new_key(), x if p is None else p, x.shape)
