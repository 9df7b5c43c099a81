"""Resizing: each axis in turn is a weighted sum of taps that are worked out while building."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import ArgumentError, ShapeError
from .._expression import Expression
from . import reductions
from .arithmetic import clip, rint
from .building import (
    Ints,
    Operand,
    along,
    cast,
    operator,
    require_choice,
    require_float,
    require_rank,
    require_table,
    tensor,
    widened,
)
from .dtypes import FLOAT32, FLOAT64, is_float, is_integer
from .indexing import take
from .logic import where
from .movement import repeat
from .windows import each_axis, per_axis

# More taps than this are summed by a reduction, so that the graph stays small.
_MOST_UNROLLED_TAPS = 8
# The tables of taps are held on the host, so a resized axis has a limit of its own.
MAX_RESIZED_AXIS = 2**24

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda v: np.ceil(v - 0.5),
    "round_prefer_ceil": lambda v: np.floor(v + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RANKS_OF_MODES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


class Axis(NamedTuple):
    """What one axis is resized to. `scale` is output over input; `roi` is a share of the input."""

    size: int
    scale: float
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


def weighted_sum(
    x: Expression, axis: int, taps: NDArray[np.int64], weights: NDArray[np.float64]
) -> Expression:
    """Output i along `axis` is the sum over j of `x[taps[i, j]] * weights[i, j]`."""
    if taps.shape[1] > _MOST_UNROLLED_TAPS:
        factors = weights.reshape(weights.shape + (1,) * (x.ndim - axis - 1)).astype(x.dtype)
        return reductions.sum(take(x, taps, axis) * factors, axis + 1)
    first, *others = [
        take(x, column, axis) * along(tensor(factors, x._graph, x.dtype), axis, x.ndim)
        for column, factors in zip(taps.T, weights.T, strict=True)
    ]
    return sum(others, first)


def _sources(size: int, target: Axis, coordinates: str) -> NDArray[np.float64]:
    """The input coordinate of each output element."""
    outputs = np.arange(target.size, dtype=np.float64)
    centres = (outputs + 0.5) / target.scale - 0.5
    shares = outputs / max(target.size - 1, 1)
    low, high = target.roi
    choices: dict[str, Callable[[], NDArray[np.float64]]] = {
        "half_pixel": lambda: centres,
        "half_pixel_symmetric": lambda: centres + (size - target.size / target.scale) / 2,
        "pytorch_half_pixel": lambda: centres * (target.size > 1),
        "tf_half_pixel_for_nn": lambda: centres + 0.5,
        "align_corners": lambda: shares * (size - 1),
        "asymmetric": lambda: outputs / target.scale,
        "tf_crop_and_resize": lambda: (
            (low + (shares + (target.size == 1) / 2) * (high - low)) * (size - 1)
        ),
    }
    require_choice(coordinates, choices, "the coordinate transformation")
    sources = choices[coordinates]()
    # Rounding errors must not move a coordinate off the whole or half number that it stands for.
    return np.round(sources, 10) if size < 2**16 else sources


def cubic_near(distance: Any, a: float) -> Any:
    """Keys's cubic kernel, for a distance of up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Any, a: float) -> Any:
    """Keys's cubic kernel, for a distance from 1 to 2."""
    return a * (distance - 1) * (distance - 2) * (distance - 2)


def _filtered(
    x: Expression, axis: int, sources: NDArray[np.float64], scale: float, how: Filter
) -> Expression:
    size = x.shape[axis]
    narrowing = min(max(scale, 0.5 / size), 1.0) if how.antialias else 1.0
    radius = math.ceil((1 if how.mode == "linear" else 2) / narrowing)
    require_table(2 * radius * len(sources))
    taps = np.floor(sources).astype(np.int64)[:, None] + np.arange(1 - radius, radius + 1)
    distance = np.abs(taps - sources[:, None]) * narrowing
    if how.mode == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        far = cubic_far(np.minimum(distance, 2), how.cubic_a)
        weights = np.where(distance <= 1, cubic_near(distance, how.cubic_a), far)
    if how.exclude_outside:
        weights = weights * ((taps >= 0) & (taps < size))
    totals = weights.sum(axis=1, keepdims=True)
    return weighted_sum(x, axis, taps.clip(0, size - 1), weights / np.where(totals, totals, 1))


def _picked(x: Expression, axis: int, places: NDArray[Any]) -> Expression:
    """`take`, or a broadcast where every element is repeated equally."""
    places = places.astype(np.int64).clip(0, x.shape[axis] - 1)
    times, rest = divmod(len(places), x.shape[axis])
    if times and not rest and (places == np.arange(len(places)) // times).all():
        return repeat(x, times, axis)
    return take(x, places, axis)


def _check_size(old: int, new: int) -> None:
    if not (old and 0 < new <= MAX_RESIZED_AXIS):
        raise ShapeError(
            f"cannot resize an axis from {old} to {new}; "
            f"both must be positive, and the result at most {MAX_RESIZED_AXIS}"
        )


def _check_sizes(x: Expression, targets: Mapping[int, Axis]) -> None:
    for axis, target in targets.items():
        _check_size(x.shape[axis], target.size)


def _as_type_of(result: Expression, x: Expression) -> Expression:
    if is_integer(x.dtype) and is_float(result.dtype):
        result = clip(rint(result), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return cast(result, x.dtype)


def resize(x: Expression, targets: Mapping[int, Axis], how: Filter) -> Expression:
    """Resizes the axes in `targets`. Interpolated integers are rounded and saturate."""
    require_choice(how.mode, ("nearest", "linear", "cubic"), "mode")
    require_choice(how.rounding, _ROUNDINGS, "the rounding")
    _check_sizes(x, {a: t for a, t in targets.items() if t.size or x.shape[a]})
    result, outside = x, []
    if how.mode != "nearest":
        exact = FLOAT32 if x.dtype.itemsize <= 2 else FLOAT64
        result = widened(x) if is_float(x.dtype) else cast(x, exact)
    # Axes that shrink go first, and inner ones before outer ones, which then copy whole rows.
    for axis, target in sorted(targets.items(), key=lambda item: (item[1].scale > 1, -item[0])):
        size = x.shape[axis]
        sources = _sources(size, target, how.coordinates)
        if np.array_equal(sources, np.arange(size)):
            continue
        if how.mode == "nearest":
            result = _picked(result, axis, _ROUNDINGS[how.rounding](sources))
        else:
            result = _filtered(result, axis, sources, target.scale, how)
        if how.coordinates == "tf_crop_and_resize":
            outside.append(
                along(tensor((sources < 0) | (sources > size - 1), x._graph), axis, x.ndim)
            )
    for mask in outside:
        result = where(mask, tensor(how.extrapolation, x._graph, result.dtype), result)
    return _as_type_of(result, x)


def _targets(
    x: Expression, size: Ints | None, factor: float | Sequence[float] | None, recompute: bool
) -> dict[int, Axis]:
    spatial = x.shape[2:]
    if (size is None) == (factor is None):
        raise ArgumentError("give either size or scale_factor")
    if size is None:
        factors = [float(f) for f in each_axis(factor, len(spatial), "scale_factor")]
        if not all(0 < f < math.inf for f in factors):
            raise ArgumentError(f"scale_factor must be positive and finite, not {factor}")
        axes = [Axis(math.floor(n * f), f) for n, f in zip(spatial, factors, strict=True)]
        if not recompute:
            return dict(enumerate(axes, 2))
        size = [axis.size for axis in axes]
    sizes = zip(per_axis(size, len(spatial), "size"), spatial, strict=True)
    return dict(enumerate([Axis(new, new / max(old, 1)) for new, old in sizes], 2))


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
    _check_sizes(x, targets)
    if mode in _RANKS_OF_MODES:
        if x.ndim != _RANKS_OF_MODES[mode] + 2:
            raise ShapeError(f"mode {mode!r} needs {_RANKS_OF_MODES[mode]} spatial axes")
        return _interpolated(x, targets, mode == "bicubic", bool(align_corners), antialias)
    if align_corners is not None or antialias:
        raise ArgumentError(f"align_corners and antialias do not apply to mode {mode!r}")
    if mode == "area":
        return area_means(x, tuple([target.size for target in targets.values()]))
    for axis, target in targets.items():
        # PyTorch finds the nearest element in float32, which decides the ties.
        outputs = np.arange(target.size, dtype=FLOAT32) + (0.5 if mode == "nearest-exact" else 0)
        x = _picked(x, axis, np.floor(outputs * np.float32(1 / target.scale)))
    return x


def _interpolated(
    x: Expression, targets: dict[int, Axis], cubic: bool, align_corners: bool, antialias: bool
) -> Expression:
    how = Filter(
        mode="cubic" if cubic else "linear",
        coordinates="align_corners" if align_corners else "half_pixel",
        cubic_a=-0.5 if antialias else -0.75,
        exclude_outside=antialias,
        antialias=antialias,
    )
    if align_corners:
        spans = {a: max(t.size - 1, 1) / max(x.shape[a] - 1, 1) for a, t in targets.items()}
        targets = {axis: Axis(target.size, spans[axis]) for axis, target in targets.items()}
    return resize(x, targets, how)


def covering_taps(size: int, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The taps of `count` windows that cover `size`, and their lengths. Short ones repeat a tap."""
    _check_size(size, count)
    require_table(size + 2 * count)
    outputs = np.arange(count)[:, None]
    starts, ends = outputs * size // count, -(-(outputs + 1) * size // count)
    return np.minimum(starts + np.arange((ends - starts).max()), ends - 1), ends - starts


def area_means(x: Expression, output: tuple[int, ...]) -> Expression:
    """The mean of the input elements that each output element overlaps."""
    result = widened(require_float(x))
    for axis, count in enumerate(output, 2):
        taps, lengths = covering_taps(x.shape[axis], count)
        result = weighted_sum(result, axis, taps, (np.arange(taps.shape[1]) < lengths) / lengths)
    return cast(result, x.dtype)
