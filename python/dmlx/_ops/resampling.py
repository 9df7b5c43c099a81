"""Resizing, one axis at a time.

Which element is nearest depends on how a coordinate is rounded. So coordinates are worked out as
ONNX Runtime and PyTorch work them out: in float32, and in each one's own order of operations.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .._core import MAX_RANK
from .._errors import ArgumentError, ShapeError
from .._graph import Expression
from .._graph.sizes import hint, larger, same, scaled, smaller
from . import reductions
from .arithmetic import ceil, clip, floor, maximum, minimum, rint
from .building import (
    Ints,
    Operand,
    along,
    broadcasted,
    cast,
    operator,
    require_choice,
    require_rank,
    require_table,
    reshaped,
    sliced,
    tensor,
    widened,
)
from .dtypes import FLOAT32, FLOAT64, DType, index_type, is_float, is_integer
from .indexing import positions, take
from .logic import where
from .movement import repeat
from .taps import area_means, check_resizable, weighted_sum, whole_ratio
from .windows import each_axis, extents_per_axis

# ONNX Runtime takes a coordinate this close to a half for a tie.
_TIE = 1e-6
_ROUNDINGS: dict[str, Callable[[Expression], Expression]] = {
    "round_prefer_floor": lambda v: where(v - floor(v) - 0.5 <= _TIE, floor(v), ceil(v)),
    "round_prefer_ceil": lambda v: where(v - floor(v) - 0.5 >= -_TIE, ceil(v), floor(v)),
    "floor": floor,
    "ceil": ceil,
}
# Each transformation, with the roundings under which a whole scale only repeats the elements.
_COORDINATES = {
    "half_pixel": ("round_prefer_floor", "round_prefer_ceil"),
    "half_pixel_symmetric": ("round_prefer_floor", "round_prefer_ceil"),
    "pytorch_half_pixel": ("round_prefer_floor", "round_prefer_ceil"),
    "tf_half_pixel_for_nn": ("floor",),
    "asymmetric": ("floor",),
    "align_corners": (),
    "tf_crop_and_resize": (),
}
_RANKS_OF_MODES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


class Axis(NamedTuple):
    """What one axis is resized to.

    `scale` is output over input, or None for the ratio of the sizes. `roi` is a share of the input.
    """

    size: int
    scale: float | None = None
    roi: tuple[float, float] = (0.0, 1.0)


class Filter(NamedTuple):
    """How to resize, in the terms of ONNX's Resize."""

    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    extrapolation: float = 0.0
    as_pytorch: bool = False  # which multiplies by input over output, where ONNX divides


def checked_scale(scale: float) -> float:
    if not 0 < scale < math.inf:
        raise ArgumentError(f"a scale must be positive and finite, not {scale}")
    return scale


def _sources(x: Expression, size: int, target: Axis, how: Filter, dtype: DType) -> Expression:
    """The input coordinate of each output element."""
    outputs = cast(positions(x, target.size), dtype)
    old, new = (tensor(n, x._graph, dtype) for n in (size, target.size))
    gaps = maximum(new - 1, 1)
    if how.coordinates == "align_corners":
        if not how.as_pytorch:
            return outputs * (old - 1) / gaps
        step = where(new > 1, (old - 1) / gaps, 0)
        return (outputs + 0.5) * step - 0.5 if how.antialias else outputs * step
    if how.coordinates == "tf_crop_and_resize":
        low, high = (tensor(share, x._graph, dtype) for share in target.roi)
        spread = low * (old - 1) + outputs * (high - low) * (old - 1) / gaps
        return where(new > 1, spread, 0.5 * (low + high) * (old - 1))
    if how.coordinates != "asymmetric":
        outputs = outputs + 0.5
    scale = new / old if target.scale is None else target.scale
    if how.as_pytorch:
        sources = outputs * (old / new if target.scale is None else 1 / target.scale)
        if how.mode == "linear":  # which keeps an axis of unchanged size as it is, at any scale
            sources = where(old == new, outputs, sources)
    else:
        sources = outputs / scale
    if how.coordinates in ("asymmetric", "tf_half_pixel_for_nn"):
        return sources
    if how.coordinates == "half_pixel_symmetric":
        return old / 2 * (1 - new / (scale * old)) + (sources - 0.5)
    if how.coordinates == "pytorch_half_pixel":
        return where(new > 1, sources - 0.5, 0)
    return sources - 0.5


def cubic_near(distance: Expression, a: float) -> Expression:
    """Keys's cubic kernel, for a distance of up to 1."""
    return (distance - 1) * (((a + 2) * distance - 1) * distance - 1)


def cubic_far(distance: Expression, a: float) -> Expression:
    """Keys's cubic kernel, for a distance from 1 to 2."""
    return a * (distance - 1) * (distance - 2) * (distance - 2)


def _stretch(size: int, target: Axis, how: Filter) -> tuple[int, int]:
    """Input over output, as a fraction: antialiasing widens the kernel by it."""
    if how.as_pytorch and how.coordinates == "align_corners":
        return (size - 1) * smaller(target.size - 1, 1), larger(target.size - 1, 1)
    if target.scale is None:
        return size, target.size
    return Fraction(1 / target.scale).limit_denominator(2**20).as_integer_ratio()


def _filtered(
    x: Expression, axis: int, sources: Expression, target: Axis, how: Filter
) -> Expression:
    size, radius = x.shape[axis], 1 if how.mode == "linear" else 2
    stretch = tensor(1, x._graph, x.dtype)
    if how.antialias:
        old, new = _stretch(size, target, how)
        radius = larger((radius * old + new - 1) // new, radius)
        stretch = maximum(stretch * old / new, 1)
    require_table(2 * radius * target.size)
    places = floor(sources) + along(cast(positions(x, 2 * radius) + (1 - radius), x.dtype), 0, 2)
    distance = abs(places - sources) / stretch
    if how.mode == "linear":
        weights = maximum(1 - distance, 0)
    else:
        far = cubic_far(minimum(distance, 2), how.cubic_a)
        weights = where(distance <= 1, cubic_near(distance, how.cubic_a), far)
    if how.exclude_outside:
        weights = where((places >= 0) & (places < size), weights, 0)
    if how.exclude_outside or how.antialias:
        totals = reductions.sum(weights, 0)
        weights = weights / where(totals == 0, 1, totals)
    return weighted_sum(x, axis, _inside(places, size), weights, _inside(rint(sources), size))


def _inside(places: Expression, size: int) -> Expression:
    """Whole coordinates as indices."""
    return cast(clip(places, 0, size - 1), index_type(size))


def _repeats(size: int, target: Axis, how: Filter) -> int | None:
    """How often each element is repeated, if the resizing does nothing else."""
    if target.scale is None:
        times = whole_ratio(target.size, size)
    else:
        times = 0 if target.scale % 1 else int(target.scale)
    if times == 1 and target.roi == (0, 1):
        return 1
    if not times or how.mode != "nearest" or how.rounding not in _COORDINATES[how.coordinates]:
        return None
    # 41 times float32's 1 / 41 is less than 1.
    return None if how.as_pytorch and float(np.float32(1 / times)) < 1 / times else times


def _repeated(x: Expression, repeats: Mapping[int, int]) -> Expression:
    """Repeats the elements along several axes by one broadcast, which is one copy at most."""
    if x.ndim + len(repeats) > MAX_RANK:
        for axis, times in repeats.items():
            x = repeat(x, times, axis)
        return x
    apart: list[int] = []
    spread: list[int] = []
    for axis, size in enumerate(x.shape):
        apart += [size, 1] if axis in repeats else [size]
        spread += [size, repeats[axis]] if axis in repeats else [size]
    shape = tuple([size * repeats.get(axis, 1) for axis, size in enumerate(x.shape)])
    return reshaped(broadcasted(reshaped(x, tuple(apart)), tuple(spread)), shape)


def _as_type_of(result: Expression, x: Expression) -> Expression:
    if is_integer(x.dtype) and is_float(result.dtype):
        result = clip(rint(result), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return cast(result, x.dtype)


def _grows(size: int, target: Axis) -> bool:
    if target.scale is not None:
        return target.scale > 1
    return (hint(target.size) or 0) > (hint(size) or 0)


def resize(x: Expression, targets: Mapping[int, Axis], how: Filter) -> Expression:
    """Resizes the axes in `targets`. Interpolated integers are rounded and saturate."""
    require_choice(how.mode, ("nearest", "linear", "cubic"), "mode")
    require_choice(how.rounding, _ROUNDINGS, "the rounding")
    require_choice(how.coordinates, _COORDINATES, "the coordinate transformation")
    result, outside, dtype = x, [], FLOAT32
    if how.mode != "nearest":
        exact = FLOAT32 if x.dtype.itemsize <= 2 else FLOAT64
        result = widened(x) if is_float(x.dtype) else cast(x, exact)
        dtype = result.dtype
    repeats: dict[int, int] = {}
    # Axes that shrink go first, and inner ones before outer ones, which then copy whole rows.
    for axis in sorted(targets, key=lambda a: (_grows(x.shape[a], targets[a]), -a)):
        size, target = x.shape[axis], targets[axis]
        times = _repeats(size, target, how)
        if times == 1:
            continue
        if same(target.size, 0):
            result = sliced(result, axis, 0, 0)
            continue
        check_resizable(size, target.size)
        if times:
            repeats[axis] = times
            continue
        sources = _sources(x, size, target, how, dtype)
        if how.mode == "nearest":
            result = take(result, _inside(_ROUNDINGS[how.rounding](sources), size), axis)
        else:
            result = _filtered(result, axis, sources, target, how)
        if how.coordinates == "tf_crop_and_resize":
            outside.append(along((sources < 0) | (sources > size - 1), axis, x.ndim))
    result = _repeated(result, repeats)
    for mask in outside:
        result = where(mask, tensor(how.extrapolation, x._graph, result.dtype), result)
    return _as_type_of(result, x)


def _targets(
    x: Expression, size: Ints | None, factor: float | Sequence[float] | None, recompute: bool
) -> dict[int, Axis]:
    spatial = x.shape[2:]
    if (size is None) == (factor is None):
        raise ArgumentError("give either size or scale_factor")
    if size is not None:
        return dict(enumerate(map(Axis, extents_per_axis(size, len(spatial), "size")), 2))
    factors = [float(f) for f in each_axis(factor, len(spatial), "scale_factor")]
    return {
        axis: Axis(scaled(x.shape[axis], checked_scale(f)), None if recompute else f)
        for axis, f in enumerate(factors, 2)
    }


@operator
def interpolate(
    x: Operand,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Expression:
    """Resizes the spatial axes of x [N, C, ...] to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear" or "area".

    >>> run(dmlx.interpolate(constant([[[0.0, 4.0]]]), 4, mode="linear"))
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    x = tensor(x)
    require_rank(x, 3)
    require_choice(mode, ("nearest", "nearest-exact", "area", *_RANKS_OF_MODES), "mode")
    targets = _targets(x, size, scale_factor, bool(recompute_scale_factor))
    return interpolate_to(x, targets, mode, align_corners, antialias)


def interpolate_to(
    x: Expression, targets: dict[int, Axis], mode: str, align_corners: bool | None, antialias: bool
) -> Expression:
    for axis, target in targets.items():
        check_resizable(x.shape[axis], target.size)
    if mode in _RANKS_OF_MODES:
        if x.ndim != _RANKS_OF_MODES[mode] + 2:
            raise ShapeError(f"mode {mode!r} needs {_RANKS_OF_MODES[mode]} spatial axes")
        how = Filter(
            mode="cubic" if mode == "bicubic" else "linear",
            coordinates="align_corners" if align_corners else "half_pixel",
            cubic_a=-0.5 if antialias else -0.75,
            exclude_outside=antialias,
            antialias=antialias,
            as_pytorch=True,
        )
        return resize(x, targets, how)
    if align_corners is not None or antialias:
        raise ArgumentError(f"align_corners and antialias do not apply to mode {mode!r}")
    if mode == "area":
        return area_means(x, tuple([target.size for target in targets.values()]))
    coordinates = "asymmetric" if mode == "nearest" else "tf_half_pixel_for_nn"
    return resize(x, targets, Filter("nearest", coordinates, "floor", as_pytorch=True))
