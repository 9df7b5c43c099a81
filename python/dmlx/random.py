"""Random numbers as a function of a key, as in JAX: the same key gives the same numbers.

Pass the key to a `jit` function as an argument, and `split` it for each new draw. Given arrays or
Tensors rather than Expressions, these functions compute their results at once.

The generator is Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as
1, 2, 3", 2011). It needs only 32-bit sums, rotations and exclusive ors, so every backend gives the
same bits. It is not for secrets.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np
from numpy.typing import DTypeLike

from . import _ops as ops
from ._errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from ._graph import Expression
from ._graph.sizes import Size, at_most, shapes_agree
from ._jit import jit
from ._ops import building
from ._ops.building import Ints, Operand, broadcasted, integer, tensor
from ._ops.dtypes import DType, is_float, is_integer, working_type
from ._ops.indexing import positions
from ._runtime.arrays import Array, as_dtype
from ._runtime.device import Tensor

__all__ = [
    "bernoulli",
    "bits",
    "categorical",
    "fold_in",
    "integers",
    "key",
    "normal",
    "split",
    "uniform",
]

_Parameters = ParamSpec("_Parameters")

_WORD = np.dtype(np.uint32)
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


def _draws(function: Callable[_Parameters, Expression]) -> Callable[_Parameters, Any]:
    """Lets `function` take its key as an array or a Tensor too."""
    signature, function = inspect.signature(function), building.operator(function)
    on_host, beside_tensors = jit(function, device="cpu"), jit(function)

    @functools.wraps(function)
    def draw(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        if given.get("shape") is not None:
            given["shape"] = building.extents(given["shape"], "a size")
        values = [*given.values(), *(given.get("shape") or ())]
        if any(isinstance(value, Expression | Size) for value in values):
            given["key"] = tensor(given["key"], building.graph_of(*values))
            return function(**given)  # type: ignore[call-arg]
        if not isinstance(given["key"], np.ndarray | Tensor):
            raise DTypeError(f"a key comes from dmlx.random.key, and is not {given['key']!r}")
        has_tensors = any(isinstance(value, Tensor) for value in given.values())
        return (beside_tensors if has_tensors else on_host)(**given)

    return draw


def _threefry(key: Expression, high: Operand, low: Expression) -> tuple[Expression, Expression]:
    """The two words for each counter (`high`, `low`)."""
    if not shapes_agree(key.shape, (2,)) or key.dtype != _WORD:
        raise DTypeError(f"a key is a uint32(2,) from dmlx.random.key, not {key.dtype}{key.shape}")
    schedule = key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY
    a, b = schedule[0] + high, schedule[1] + low
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = (b << turn | b >> 32 - turn) ^ a
        a, b = a + schedule[group % 3], b + (schedule[(group + 1) % 3] + group)
    return a, b


def _words(key: Any, shape: Any) -> tuple[Expression, Expression]:
    """Each element's counter is its position in C order."""
    if not all(at_most(0, size) for size in shape):
        raise ShapeError(f"a shape cannot have a negative size, but is {shape}")
    count = math.prod(shape)
    if not at_most(count, 2**32):
        raise UnsupportedError(f"one key gives at most 2**32 numbers, not {count}")
    return _threefry(key, 0, positions(key, count).astype(_WORD).reshape(shape))


def _float_type(dtype: DTypeLike) -> DType:
    if not is_float(dtype := as_dtype(dtype)):
        raise DTypeError(f"dtype must be a float, not {dtype}")
    return dtype


def _fraction(word: Expression, bits: int, dtype: DTypeLike) -> Expression:
    """The leading `bits` of a word as a number in [0, 1), which takes no rounding."""
    return (word >> 32 - bits).astype(dtype) * 2.0**-bits


def _open_fraction(word: Expression, dtype: DType) -> Expression:
    """In (0, 1), so that it has a logarithm, and that one too."""
    bits = min(_FRACTION_BITS[dtype.name], 32)
    return _fraction(word, bits, dtype) + 2.0 ** -(bits + 1)


def _log_of_fraction(fraction: Expression) -> Expression:
    """Negative, though a GPU's logarithm may err by more than the result near 1."""
    return ops.minimum(ops.log(fraction), fraction - 1)


def key(seed: int) -> Array:
    """The key for an integer from 0 to 2**64 - 1: an array of two uint32.

    >>> dmlx.random.key(7)
    array([0, 7], dtype=uint32)
    """
    if not isinstance(seed, int | np.integer) or not 0 <= int(seed) < 2**64:
        raise ArgumentError(f"a seed is an integer from 0 to 2**64 - 1, not {seed!r}")
    return np.array(divmod(int(seed), 2**32), _WORD)


@_draws
def split(key: Operand, num: int = 2) -> Expression:
    """`num` independent keys, as the rows of the result. Draw nothing more from `key` itself."""
    return ops.stack(_words(key, (integer(num, "num"),)), -1)


def fold_in(key: Operand, data: Operand) -> Any:
    """A new key from `key` and an integer below 2**32, such as the number of a step."""
    if isinstance(data, int):
        if not 0 <= data < 2**32:
            raise ArgumentError(f"data must be from 0 to 2**32 - 1, not {data}")
        data = np.array(data, _WORD)  # as an array, a new value compiles nothing
    return _fold_in(key, data)


@_draws
def _fold_in(key: Any, data: Operand) -> Expression:
    data = tensor(data, key._graph)
    if data.shape or not is_integer(data.dtype):
        raise DTypeError(f"data must be one integer, not {data.dtype}{data.shape}")
    return ops.stack(_threefry(key, 0, data.astype(_WORD)))


@_draws
def bits(key: Operand, shape: Ints = ()) -> Expression:
    """uint32 values whose every bit is random."""
    a, b = _words(key, shape)
    return a ^ b


@_draws
def uniform(
    key: Operand,
    shape: Ints = (),
    dtype: DTypeLike = np.float32,
    minval: Operand = 0.0,
    maxval: Operand = 1.0,
) -> Expression:
    """Floats in [`minval`, `maxval`). The bounds broadcast to `shape`."""
    dtype = _float_type(dtype)
    (a, b), wide, count = _words(key, shape), working_type(dtype), _FRACTION_BITS[dtype.name]
    if count <= 32:
        unit = _fraction(a ^ b, count, wide)
    else:
        unit = _fraction(a, 32, wide) + _fraction(b, count - 32, wide) * 2.0**-32
    low, high = (broadcasted(tensor(x, a._graph, dtype), a.shape) for x in (minval, maxval))
    start = low.astype(wide)
    values = (start + unit * (high.astype(wide) - start)).astype(dtype)
    return ops.where(values < high, values, low)  # rounding may reach the upper bound


@_draws
def normal(key: Operand, shape: Ints = (), dtype: DTypeLike = np.float32) -> Expression:
    """Floats of mean 0 and variance 1, by the Box-Muller transform."""
    wide = working_type(dtype := _float_type(dtype))
    radius, angle = (_open_fraction(word, wide) for word in _words(key, shape))
    return (ops.sqrt(-2 * _log_of_fraction(radius)) * ops.sin((angle - 0.5) * math.tau)).astype(
        dtype
    )


def _high_product(a: Expression, b: Expression) -> Expression:
    """The upper word of `a * b`, from halves, as not every GPU has 64-bit integers."""
    a_high, a_low, b_high, b_low = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    middle = a_high * b_low + (a_low * b_low >> 16)
    return a_high * b_high + (middle >> 16) + (a_low * b_high + (middle & 0xFFFF) >> 16)


@_draws
def integers(
    key: Operand, shape: Ints, minval: Operand, maxval: Operand, dtype: DTypeLike = np.int32
) -> Expression:
    """Integers in [`minval`, `maxval`), a range of fewer than 2**32. The bounds broadcast."""
    if not is_integer(dtype := as_dtype(dtype)):
        raise DTypeError(f"dtype must be an integer, not {dtype}")
    a, b = _words(key, shape)
    if isinstance(minval, int) and isinstance(maxval, int):
        if not 0 < maxval - minval < 2**32:
            raise ArgumentError(f"[{minval}, {maxval}) must hold from 1 to 2**32 - 1 integers")
        if minval < np.iinfo(dtype).min or maxval - 1 > np.iinfo(dtype).max:
            raise ArgumentError(f"[{minval}, {maxval}) does not fit in {dtype}")
    low, high = (
        broadcasted(tensor(x % 2**32 if isinstance(x, int) else x, a._graph, _WORD), a.shape)
        for x in (minval, maxval)
    )
    # floor(span * ab / 2**64) for the 64-bit number ab, whose bias is below 2**-32.
    span = high - low
    middle = a * span
    carry = middle + _high_product(b, span) < middle
    offset = _high_product(a, span) + carry.astype(_WORD)
    return offset.astype(dtype) + tensor(minval, a._graph, dtype)


@_draws
def bernoulli(key: Any, p: Operand = 0.5, shape: Ints | None = None) -> Expression:
    """Booleans that are true with probability `p`. `shape` is by default that of `p`."""
    p = tensor(p, key._graph, np.dtype(np.float32))
    unit = _fraction(bits(key, p.shape if shape is None else shape), 23, p.dtype)
    return unit < broadcasted(p, unit.shape)


@_draws
def categorical(key: Any, logits: Operand, axis: int = -1, shape: Any = None) -> Expression:
    """Indices along `axis`, with the probabilities `softmax(logits)`, as int64.

    `shape` is by default that of the other axes, which must broadcast to it.
    """
    logits = building.widened(building.require_float(tensor(logits, key._graph)))
    logits = ops.moveaxis(logits, axis, -1)
    shape = logits.shape if shape is None else (*shape, logits.shape[-1])
    gumbel = -ops.log(-_log_of_fraction(_open_fraction(bits(key, shape), logits.dtype)))
    return ops.argmax(broadcasted(logits, shape) + gumbel, -1)
