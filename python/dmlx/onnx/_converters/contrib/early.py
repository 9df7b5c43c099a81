"""Operators that ONNX Runtime keeps in the default domain, though the standard has none such."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .... import _ops as ops
from ...._ops.building import in_working_type
from ..._registry import Operand
from ..._translate import Call, Value
from .common import defines

_STANDARD_MEAN_VARIANCE_OPSET = 9


@defines("MemcpyFromHost", domain="", raw=True)
@defines("MemcpyToHost", domain="", raw=True)
def _memcpy(call: Call, x: Value) -> Value:
    return x


@defines("Affine", domain="")
def _affine(call: Call, x: Operand, *, alpha: float = 1, beta: float = 0) -> Operand:
    return in_working_type(lambda x: x * alpha + beta, x)


@defines("Scale", domain="")
def _scale(call: Call, x: Operand, *, scale: float = 1) -> Operand:
    return x * scale


@defines("ScaledTanh", domain="")
def _scaled_tanh(call: Call, x: Operand, *, alpha: float, beta: float) -> Operand:
    return in_working_type(lambda x: ops.tanh(x * beta) * alpha, x)


@defines("ParametricSoftplus", domain="")
def _parametric_softplus(call: Call, x: Operand, *, alpha: float, beta: float) -> Operand:
    return in_working_type(lambda x: ops.softplus(x * beta, threshold=np.inf) * alpha, x)


@defines("ImageScaler", domain="")
def _image_scaler(call: Call, x: Operand, *, bias: Sequence[float], scale: float = 1) -> Operand:
    return x * scale + np.array(bias, x.dtype)[:, None, None]


@defines("Crop", domain="")
def _crop(call: Call, x: Operand, *, border: Sequence[int], scale: Sequence[int] = ()) -> Operand:
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return x[:, :, top : top + height, left : left + width]


@defines("DynamicSlice", domain="", raw=True)
def _dynamic_slice(
    call: Call, x: Value, starts: Value, ends: Value, axes: Value | None = None
) -> Value:
    return call.apply("Slice", x, starts, ends, axes)[0]


@defines("MeanVarianceNormalization", domain="")
def _mean_variance_normalization(
    call: Call, x: Operand, *, across_channels: int = 0, normalize_variance: int = 1, **_axes: Any
) -> Operand:
    if call.node.opset >= _STANDARD_MEAN_VARIANCE_OPSET:
        return call.standard_body()
    axes = (0, 1, 2, 3) if across_channels else (0, 2, 3)
    centred = x - ops.mean(x, axes, keepdims=True)
    return centred / ops.std(x, axes, keepdims=True) if normalize_variance else centred
