"""Small computations written once for every library. `xp` is numpy, torch or dmlx."""

from types import ModuleType
from typing import Any

import numpy as np

CHAIN = "cos(sin(x))*y + x*x - 0.5*y"


def chain(xp: ModuleType, x: Any, y: Any) -> Any:
    return xp.cos(xp.sin(x)) * y + x * x - 0.5 * y


def three_nodes(xp: ModuleType, x: Any, y: Any) -> Any:
    return xp.cos(xp.sin(x)) + y


def matmul(_: ModuleType, a: Any, b: Any) -> Any:
    return a @ b


def softmax(xp: ModuleType, x: Any, *, axis: int) -> Any:
    if xp is not np:
        return xp.softmax(x, axis)
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def attention(xp: ModuleType, query: Any, key: Any, value: Any) -> Any:
    if xp is np:
        return softmax(np, query @ key.mT * query.shape[-1] ** -0.5, axis=-1) @ value
    layers = xp.nn.functional if xp.__name__ == "torch" else xp
    return layers.scaled_dot_product_attention(query, key, value)


def layer_norm(xp: ModuleType, x: Any, weight: Any, bias: Any) -> Any:
    if xp is not np:
        return xp.layer_norm(x, x.shape[-1:], weight, bias)
    deviation = np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return (x - x.mean(-1, keepdims=True)) / deviation * weight + bias


def total(_: ModuleType, x: Any, *, axis: int) -> Any:
    return x.sum(axis)


def sort(xp: ModuleType, x: Any) -> Any:
    return xp.sort(x)
