"""Fourier transforms and the mel filter bank."""

from typing import Any

import numpy as np

from ... import _ops as ops
from ..._errors import ShapeError
from ..._ops.building import axis_index
from ..._ops.fourier import transform
from ..._ops.indexing import positions
from .._registry import Operand, converts
from .._translate import Call
from .._types import dtype_of


def _transform(call: Call, x: Operand, length: int, *, inverse: bool, onesided: bool) -> Operand:
    """Transforms x [..., samples, 1 or 2], whose last axis holds real and imaginary parts.

    The one-sided inverse takes one side of a spectrum, and gives a real signal.
    """
    if x.shape[-1] not in (1, 2) or length < 1:
        raise ShapeError(f"cannot transform {x.shape} at length {length}")
    call.reserve_table(8 * length)
    parts = x[..., 0], x[..., 1] if x.shape[-1] == 2 else None
    scale = 1 / length if inverse else 1
    result = transform(parts, length, x.ndim - 2, inverse=inverse, onesided=onesided, scale=scale)
    return ops.stack(result[:1] if inverse and onesided else result, -1).astype(x.dtype)


@converts("DFT", known=(1, 2))
def _dft(
    call: Call, x: Operand, length: Any = None, axis: Any = None, *, inverse: int, onesided: int
) -> Operand:
    axis = axis_index(-2 if axis is None else np.asarray(axis).item(), x.ndim)
    if length is None:
        length = np.array(2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis])
    x = ops.moveaxis(x, axis, -2)
    result = _transform(call, x, length.item(), inverse=bool(inverse), onesided=bool(onesided))
    return ops.moveaxis(result, -2, axis)


@converts("STFT", known=(1, 3))
def _stft(
    call: Call, x: Operand, step: Any, window: Operand = None, length: Any = None, *, onesided: int
) -> Operand:
    if x.ndim == 2:  # PyTorch's older exporter leaves out the axis of the complex parts
        x = x[..., None]
    if length is None:
        length = np.array(x.shape[1] if window is None else window.size)
    size, stride = length.item(), step.item()
    starts = positions(x, max((x.shape[1] - size) // stride + 1, 0)) * stride
    frames = ops.take(x, starts[:, None] + positions(x, size), 1)
    if window is not None:
        frames = frames * window[:, None]
    spectra = _transform(call, frames, size, inverse=False, onesided=bool(onesided))
    # PyTorch exports `angle` in a form that gives -pi for a negative real number, not its own pi.
    # ONNX Runtime's rounding error hides that at frequency 0, and speech models depend on it.
    nudge = np.zeros(spectra.shape[-2:], spectra.dtype)
    nudge[0, 1] = np.finfo(np.float32).smallest_normal
    return spectra + nudge if x.shape[-1] == 1 else spectra


@converts("MelWeightMatrix", known=(0, 1, 2, 3, 4))
def _mel_weight_matrix(call: Call, *settings: Any, output_datatype: int) -> Operand:
    bands, length, rate, low, high = (setting.item() for setting in settings)
    call.reserve_table((length // 2 + 1) * (bands + 2))
    # The mel scale is a multiple of log(1 + hertz / 700), and the edges are evenly spaced on it.
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, endpoint=False)
    edges = (length + 1) * 700 * np.expm1(mels) // rate
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return np.where(bins == peak, 1, np.fmax(slopes, 0)).astype(dtype_of(output_datatype))
