"""The fast Fourier transform, and `numpy.fft`.

A length is split into small factors, by Cooley and Tukey's method. Each factor is one matrix
product, the work that every backend does best. A length with a large prime factor becomes a
convolution, by Bluestein's method. Either way the work is O(n log n).
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from .._errors import ArgumentError, DTypeError
from .._graph import Expression
from .._runtime.arrays import Array
from .building import (
    Ints,
    Operand,
    at_least,
    axis_index,
    cast,
    integers,
    operator,
    permuted,
    require_choice,
    require_table,
    reshaped,
    tensor,
    widened,
)
from .complex_numbers import Complex, Parts, multiplied
from .dtypes import DType
from .indexing import positions
from .logic import where
from .movement import concatenate, pad_or_crop, roll, stack
from .statistics import as_float
from .views import flip, moveaxis

_Pair: TypeAlias = tuple[Expression, Expression]

# A factor costs its size in multiplications for each element, and a pass over memory.
_LARGEST_RADIX = 32
_LARGEST_PRIME = 127  # beyond which Bluestein's three transforms cost less than one product


def _roots(turns: Array, length: int) -> Array:
    """exp(-2 pi i turns / length), with exact zeros."""
    roots = np.exp(-2j * np.pi * (turns % length) / length)
    return np.asarray(np.where(4 * turns % length == 0, roots.round(), roots))


def _radices(length: int) -> list[int] | None:
    """Few factors of like size, the largest last; None if a prime factor is too large."""
    primes = []
    for prime in range(2, _LARGEST_PRIME + 1):
        while length % prime == 0:
            primes.append(prime)
            length //= prime
    if length > 1:
        return None
    for count in range(1, len(primes)):
        radices = [1] * count
        for prime in reversed(primes):
            radices[radices.index(min(radices))] *= prime
        if all(radix <= _LARGEST_RADIX or radix in primes for radix in radices):
            return sorted(radices)
    return primes or [1]


def _constant(table: Array, dtype: DType) -> tuple[Array, Array]:
    return table.real.astype(dtype), table.imag.astype(dtype)


def _cooley_tukey(x: Parts, radices: list[int]) -> _Pair:
    real, imag = x
    rows, length = real.shape
    packed = real[:, None] if imag is None else stack([real, imag], 1)
    for radix in radices:
        count, parts, span = packed.shape
        rest, digits = span // radix, np.arange(radix)
        c, s = _constant(_roots(np.outer(digits, digits), radix), real.dtype)
        matrix = np.block([[c, -s], [s, c]])[:, : parts * radix]
        if rest == 1:
            packed = reshaped(packed, (count, parts * radix)) @ matrix.T
            break
        mixed = matrix @ reshaped(packed, (count, parts * radix, rest))
        twiddles = _constant(_roots(np.outer(digits, np.arange(rest)), span), real.dtype)
        turned = multiplied((mixed[:, :radix], mixed[:, radix:]), twiddles)
        packed = reshaped(stack(turned, 2), (count * radix, 2, rest))
    # Each pass has split off the lowest digit that was left of the frequency.
    passes = len(radices)
    spectrum = reshaped(packed, (rows, *radices[:-1], 2, radices[-1]))
    spectrum = permuted(spectrum, (passes, 0, passes + 1, *range(passes - 1, 0, -1)))
    return reshaped(spectrum[0], (rows, length)), reshaped(spectrum[1], (rows, length))


def _bluestein(x: Parts) -> _Pair:
    """As 2 j k = j² + k² - (k - j)², the transform is a convolution between two chirps."""
    length, dtype = x[0].shape[1], x[0].dtype
    padded = min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5))
    chirp = _roots(np.arange(length) ** 2, 2 * length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    real, imag = [_resized(part, padded) for part in multiplied(x, _constant(chirp, dtype))]
    response = _constant(np.fft.fft(kernel) / padded, dtype)
    real, imag = multiplied(_forward((real, imag)), response)
    imag, real = _forward((imag, real))
    return multiplied((real[:, :length], imag[:, :length]), _constant(chirp, dtype))


def _forward(x: Parts) -> _Pair:
    """The transform of each row. With the parts exchanged before and after, it is the inverse."""
    radices = _radices(int(x[0].shape[1]))
    return _bluestein(x) if radices is None else _cooley_tukey(x, radices)


def _resized(rows: Expression, length: int) -> Expression:
    return pad_or_crop(rows, [(0, length - rows.shape[1])])


def _mirrored(half: Parts, length: int) -> Parts:
    """The whole spectrum of a real signal, from its first half."""
    real, imag = half
    others = slice(1, (length + 1) // 2)
    whole = concatenate([real, flip(real[:, others], 1)], 1)
    if imag is None:
        return whole, None
    imag = where(2 * positions(imag, imag.shape[1]) % length == 0, 0, imag)
    return whole, concatenate([imag, -flip(imag[:, others], 1)], 1)


def transform(
    x: Parts, length: int, axis: int, *, inverse: bool, onesided: bool, scale: float
) -> _Pair:
    """The discrete Fourier transform along `axis`, which is first cut or padded to fit `length`.

    A `onesided` transform gives the first half of the spectrum, and its inverse takes that half.
    """
    length = int(length)
    require_table(length)
    bins = length // 2 + 1 if onesided else length
    batch = moveaxis(x[0], axis, -1).shape[:-1]

    def as_rows(part: Expression) -> Expression:
        rows = reshaped(moveaxis(part, axis, -1), (math.prod(batch), part.shape[axis]))
        return _resized(widened(rows), bins if inverse else length)

    def restored(rows: Expression) -> Expression:
        rows = rows if inverse else rows[:, :bins]
        return moveaxis(reshaped(rows * scale, (*batch, rows.shape[1])), -1, axis)

    real, imag = as_rows(x[0]), None if x[1] is None else as_rows(x[1])
    if inverse and onesided:
        real, imag = _mirrored((real, imag), length)
    if not inverse:
        real, imag = _forward((real, imag))
    elif imag is None:
        real, imag = _forward((real, None))
        imag = -imag
    else:
        imag, real = _forward((imag, real))
    return restored(real), restored(imag)


def _along(x: Any, n: Any, axis: int, norm: Any, *, inverse: bool, onesided: bool) -> Expression:
    require_choice(norm, (None, "backward", "ortho", "forward"), "norm")
    if isinstance(x, Complex) and onesided and not inverse:
        raise DTypeError("takes real numbers; use fft for complex ones")
    parts: Parts = x._parts if isinstance(x, Complex) else (as_float(x), None)
    axis = axis_index(axis, x.ndim)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = int(at_least(1, n, "the number of points"))
    scale = length**-0.5 if norm == "ortho" else 1 / length if (norm == "forward") != inverse else 1
    real, imag = transform(parts, length, axis, inverse=inverse, onesided=onesided, scale=scale)
    return cast(real, parts[0].dtype) if inverse and onesided else Complex(real, imag)


def _over(x: Any, s: Any, axes: Any, norm: Any, *, inverse: bool, onesided: bool) -> Expression:
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    if s is not None and len(s) != len(axes):
        raise ArgumentError(f"the sizes {s} and the axes {axes} differ in length")
    sizes = [None] * len(axes) if s is None else s
    steps = [(x.shape[a] if n == -1 else n, a) for n, a in zip(sizes, axes, strict=True)]
    # The last axis is the one-sided one, and the signal is real only before or after all others.
    for step in range(len(steps)) if inverse else reversed(range(len(steps))):
        is_half = onesided and step == len(steps) - 1
        x = _along(x, *steps[step], norm, inverse=inverse, onesided=is_half)
    return tensor(x)


def _family(name: str, **kind: bool) -> list[Any]:
    def one(a: Operand, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
        return _along(a, n, axis, norm, **kind)

    def two(a: Operand, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Any:
        return _over(a, s, axes, norm, **kind)

    def many(a: Operand, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
        return _over(a, s, axes, norm, **kind)

    one.__name__, two.__name__, many.__name__ = name, f"{name}2", f"{name}n"
    return [operator(one), operator(two), operator(many)]


fft, fft2, fftn = _family("fft", inverse=False, onesided=False)
ifft, ifft2, ifftn = _family("ifft", inverse=True, onesided=False)
rfft, rfft2, rfftn = _family("rfft", inverse=False, onesided=True)
irfft, irfft2, irfftn = _family("irfft", inverse=True, onesided=True)


def _shifted(x: Expression, axes: Ints | None, direction: int) -> Expression:
    for axis in range(x.ndim) if axes is None else integers(axes, "an axis"):
        x = roll(x, direction * (x.shape[axis_index(axis, x.ndim)] // 2), axis)
    return x


@operator
def fftshift(x: Operand, axes: Ints | None = None) -> Expression:
    return _shifted(tensor(x), axes, 1)


@operator
def ifftshift(x: Operand, axes: Ints | None = None) -> Expression:
    return _shifted(tensor(x), axes, -1)
