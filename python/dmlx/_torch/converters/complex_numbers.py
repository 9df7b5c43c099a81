"""Complex tensors and Fourier transforms. Arithmetic on them follows the operators' own rules."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._ops.building import is_complex
from ..._ops.complex_numbers import Complex, angle, as_pairs, conjugate, from_pairs, imag, real
from ..._ops.dtypes import is_float
from ..._ops.fourier import transform
from ..registry import CONVERTERS, Call, Converter, table
from . import indexing, shapes  # noqa: F401  (whose converters are wrapped below)

# These move the elements of their tensors, whatever the type.
_MOVING = """expand prims::broadcast_in_dim squeeze.default squeeze.dim squeeze.dims unfold
    split_with_sizes slice_scatter select_scatter diagonal_scatter gather index_select"""


def _by_parts(function: Converter) -> Converter:
    def convert(call: Call, x: Any, *others: Any, **options: Any) -> Any:
        if not is_complex(x):
            return function(call, x, *others, **options)
        first, second = [
            function(call, part(x), *[part(y) if is_complex(y) else y for y in others], **options)
            for part in (real, imag)
        ]
        return list(map(Complex, first, second)) if type(first) is list else Complex(first, second)

    return convert


def _along(x: Any, axis: int, length: int, norm: int, inverse: bool, onesided: bool) -> Any:
    """`norm` is 0 to leave the sums as they are, 1 to divide by √length, and 2 by the length."""
    parts = (real(x), imag(x) if is_complex(x) else None)
    scale = int(length) ** (-norm / 2)
    return Complex(*transform(parts, length, axis, inverse=inverse, onesided=onesided, scale=scale))


def _complex_to_complex(x: Any, dims: list[int], norm: int, forward: bool) -> Any:
    for axis in dims:
        x = _along(x, axis, x.shape[axis], norm, not forward, onesided=False)
    return x


def _real_to_complex(x: Any, dims: list[int], norm: int, onesided: bool) -> Any:
    x = _along(x, dims[-1], x.shape[dims[-1]], norm, False, onesided)
    return _complex_to_complex(x, dims[:-1], norm, forward=True)


def _complex_to_real(x: Any, dims: list[int], norm: int, length: int) -> Any:
    x = _complex_to_complex(x, dims[:-1], norm, forward=False)
    return real(_along(x, dims[-1], length, norm, True, onesided=True))


def _window(form: Converter, length: int, periodic: bool = True) -> Any:
    return form(int(length) + (periodic and length > 1))[: int(length)]


def _hamming(length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46) -> Any:
    if length == 1:
        return np.ones(1)
    return alpha - beta * (1 - 2 * _window(np.hanning, length, periodic))


def _angle(x: Any) -> Any:
    if is_complex(x):
        return angle(x)
    return angle(ops.where(x == 0, 0, x if is_float(x.dtype) else x.astype("float32")))


table(
    {
        "complex": Complex,
        "polar": lambda length, turn: Complex(length * ops.cos(turn), length * ops.sin(turn)),
        "view_as_complex": from_pairs,
        "view_as_real": as_pairs,
        "_conj _conj_physical conj_physical": conjugate,
        "_neg_view": ops.negative,
        "angle": _angle,
        "hamming_window": _hamming,
        "blackman_window": partial(_window, np.blackman),
        "bartlett_window": partial(_window, np.bartlett),
        "fft_fftfreq": lambda count, spacing: np.fft.fftfreq(int(count), spacing),
        "fft_rfftfreq": lambda count, spacing: np.fft.rfftfreq(int(count), spacing),
        "_fft_c2c": _complex_to_complex,
        "_fft_r2c": _real_to_complex,
        "_fft_c2r": _complex_to_real,
    }
)
CONVERTERS.update({name: _by_parts(CONVERTERS[name]) for name in _MOVING.split()})
