"""Random operators. Each run of the model brings a key, from which each node makes its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from ... import _ops as ops
from ... import random
from ..._errors import ShapeError
from .._registry import Operand, converts
from .._translate import Call
from .._types import dtype_of

# Odd, and with no pattern in its bits, so that the trips of nested loops seldom add up alike.
_TRIP_FACTOR = 0x9E3779B1


def _key(call: Call, seed: float | None) -> Operand:
    """The generator makes unrelated numbers from keys that differ at all, so sums will do."""
    translator = call.translator
    assert translator.random_state is not None
    first, second, run = translator.random_state
    translator.draws += 1
    entropy = [translator.draws, int(np.float32(seed or 0).view(np.uint32))]
    own = np.random.SeedSequence(entropy).generate_state(2)
    if seed is not None:  # the node's own seed replaces the model's
        first = second = ops.zeros_like(run)
    trips: Operand = 0
    for trip in call.frame.trips:
        trips = trips * _TRIP_FACTOR + trip.astype(np.uint32)
    return ops.stack([first + own[0] + run, second + own[1] + trips])


@converts("RandomUniform")
def _random_uniform(
    call: Call,
    *,
    shape: Sequence[int],
    dtype: int,
    low: float,
    high: float,
    seed: float | None = None,
) -> Operand:
    return random.uniform(_key(call, seed), shape, dtype_of(dtype), low, high)


@converts("RandomNormal")
def _random_normal(
    call: Call,
    *,
    shape: Sequence[int],
    dtype: int,
    mean: float,
    scale: float,
    seed: float | None = None,
) -> Operand:
    return random.normal(_key(call, seed), shape, dtype_of(dtype)) * scale + mean


@converts("RandomUniformLike", "RandomNormalLike", described=(0,))
def _random_like(call: Call, like: Operand, *, dtype: int = 0, **attributes: Any) -> Operand:
    draw = _random_uniform if call.node.op == "RandomUniformLike" else _random_normal
    code = dtype or helper.np_dtype_to_tensor_dtype(like.dtype)
    return draw(call, shape=like.shape, dtype=code, **attributes)


@converts("Bernoulli")
def _bernoulli(call: Call, p: Operand, *, dtype: int = 0, seed: float | None = None) -> Operand:
    return random.bernoulli(_key(call, seed), p).astype(dtype_of(dtype) if dtype else p.dtype)


@converts("Multinomial")
def _multinomial(
    call: Call, logits: Operand, *, dtype: int, sample_size: int, seed: float | None = None
) -> Operand:
    if logits.ndim != 2:
        raise ShapeError(f"the input must be [batch, classes], not {logits.shape}")
    shape = (logits.shape[0], sample_size)
    return random.categorical(_key(call, seed), logits[:, None], -1, shape).astype(dtype_of(dtype))
