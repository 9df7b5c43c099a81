"""Resizing, and sampling at coordinates that are known only at run time."""

import itertools
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._errors import UnsupportedError
from ..._graph.sizes import at_most
from ..._ops.building import along, axis_indices, widened
from ..._ops.indexing import positions
from ..._ops.resampling import Axis, Filter, checked_scale, resize
from ..._ops.sampling import weighted
from .._registry import Operand, converts
from .._translate import Call
from .common import at, ints, one_of
from .windows import filter_window

# Along one axis, the (index, weight) of each pixel that a sample reads.
_Taps = list[tuple[Operand, Operand]]


def _scaled_size(size: int, scale: float) -> int:
    """`floor(size * scale)` with the product rounded to float32, so that 10 * 0.7 gives 7."""
    top, bottom = scale.as_integer_ratio()
    if top == 1 or bottom == 1:
        return size * top // bottom
    # A scale that is a simple fraction, or rounded up from one, gives that fraction's floor, and
    # so does one rounded down by too little to show in the product.
    simple = Fraction(scale).limit_denominator(1000)
    if -(2**-25) < Fraction(scale) / (simple or 1) - 1 <= 2**-24 and at_most(
        size * simple.numerator, 2**22
    ):
        return size * simple.numerator // simple.denominator
    half_unit = bottom >> 25  # in the last place, just below the next whole number
    for bits in range(1, 25):
        if size * top // bottom < 2 ** (bits - 1):
            break
        half_unit = bottom << bits >> 25
    return (size * top + half_unit) // bottom


def _scaled(sizes: Sequence[int], scales: Any) -> list[Axis]:
    pairs = zip(sizes, np.asarray(scales, np.float32).tolist(), strict=True)
    return [Axis(_scaled_size(size, checked_scale(scale)), scale) for size, scale in pairs]


def _sized(sizes: Sequence[int], counts: Sequence[int], policy: str) -> list[Axis]:
    one_of("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    if policy == "stretch":
        return [Axis(count) for count in counts]
    pairs = zip(counts, sizes, strict=True)
    scales = [np.float32(count / size if size else 1) for count, size in pairs]
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [Axis(int(float(scale * size) + 0.5), float(scale)) for size in sizes]


def _keeps_shape(sizes: Sequence[int], targets: Iterable[Axis]) -> bool:
    """ONNX Runtime then copies, even for a scale such as 1.02."""
    pairs = list(zip(sizes, targets, strict=True))
    return all(1 <= (t.scale or 1) < 2 for _, t in pairs) and all(t.size == n for n, t in pairs)


@converts("Upsample", known=(1,))
def _upsample(call: Call, x: Operand, scales: Any, *, mode: str) -> Operand:
    targets = dict(enumerate(_scaled(x.shape, scales)))
    if _keeps_shape(x.shape, targets.values()):
        return x
    if mode != "nearest":
        return resize(x, targets, Filter("linear" if mode == "bilinear" else mode, "asymmetric"))
    # Opset 10 leaves the rounding open. ONNX Runtime rounds up along an axis that shrinks.
    for axis, target in targets.items():
        rounding = "ceil" if scales[axis] < 1 else "floor"
        x = resize(x, {axis: target}, Filter(mode, "asymmetric", rounding))
    return x


@converts("Resize", known=(1, 2, 3))
def _resize(
    call: Call,
    x: Operand,
    roi: Any = None,
    scales: Any = None,
    counts: Any = None,
    *,
    mode: str,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **options: Any,
) -> Operand:
    if call.node.opset == 10:  # its second input is the scales
        return _upsample(call, x, roi, mode=mode)
    how = Filter(
        mode,
        options["coordinate_transformation_mode"],
        options["nearest_mode"],
        options["cubic_coeff_a"],
        bool(options["exclude_outside"]),
        bool(options.get("antialias")),
        options["extrapolation_value"],
    )
    axes = axis_indices(axes or None, x.ndim)
    sizes = [x.shape[axis] for axis in axes]
    if counts is None or counts.size == 0:
        targets = _scaled(sizes, scales)
        if how.coordinates != "tf_crop_and_resize" and _keeps_shape(sizes, targets):
            return x
    else:
        targets = _sized(sizes, ints(counts), keep_aspect_ratio_policy)
    if how.coordinates == "tf_crop_and_resize" and roi is not None and roi.size:
        regions = zip(targets, roi.reshape(2, -1).T.tolist(), strict=True)
        targets = [target._replace(roi=tuple(region)) for target, region in regions]
    return resize(x, dict(zip(axes, targets, strict=True)), how)


@converts("GridSample")
def _grid_sample(
    call: Call, x: Operand, grid: Operand, *, mode: str, padding_mode: str, align_corners: int
) -> Operand:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return ops.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


@converts("AffineGrid", known=(1,))
def _affine_grid(call: Call, theta: Operand, size: Any, *, align_corners: int) -> Operand:
    return ops.affine_grid(theta, ints(size), bool(align_corners))


def _neighbours(place: Operand, size: int, counted: Operand = True) -> _Taps:
    """The pixels either side of `place`. One outside the axis weighs 0."""
    low = ops.floor(place)
    return [
        (
            ops.clip(pixel, 0, size - 1).astype(np.int32),
            ops.where((pixel >= 0) & (pixel < size) & counted, weight, 0),
        )
        for pixel, weight in ((low, 1 - (place - low)), (low + 1, place - low))
    ]


def _corners(x: Operand, samples: Operand, axes: Sequence[_Taps]) -> list[Operand]:
    """The terms [..., C] whose sum interpolates x [N, C, ...], reading the images `samples`."""
    pixels = ops.moveaxis(widened(x), 1, -1)
    corners = (zip(*corner, strict=True) for corner in itertools.product(*axes))
    return [
        weighted(pixels[samples, *indices], math.prod(others, start=first))
        for indices, (first, *others) in corners
    ]


@converts("RoiAlign")
def _roi_align(
    call: Call,
    x: Operand,
    rois: Operand,
    batch_indices: Operand,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Operand:
    one_of("mode", mode, ("avg", "max"))
    if sampling_ratio < 1:
        raise UnsupportedError("without a sampling_ratio, the work depends on the regions' sizes")
    centred = coordinate_transformation_mode == "half_pixel"
    corners = widened(rois) * spatial_scale - (0.5 if centred else 0)
    axes = []
    for axis, bins in enumerate((output_height, output_width)):
        start, end = corners[:, 1 - axis, None], corners[:, 3 - axis, None]
        extent = end - start if centred else ops.maximum(end - start, 1)
        samples = positions(x, bins * sampling_ratio).astype(corners.dtype) + 0.5
        place = ops.expand_dims(start + samples * (extent / samples.size), 2 - axis)
        size = x.shape[2 + axis]
        near = (place >= -1) & (place <= size)
        axes.append(_neighbours(ops.clip(place, 0, size - 1), size, near))
    terms = _corners(x, batch_indices[:, None, None], axes)
    combine, pool = (ops.add, ops.avg_pool2d) if mode == "avg" else (ops.maximum, ops.max_pool2d)
    return pool(ops.moveaxis(reduce(combine, terms), -1, 1), sampling_ratio).astype(x.dtype)


@converts("DeformConv")
def _deform_conv(
    call: Call,
    x: Operand,
    w: Operand,
    offsets: Operand,
    bias: Operand = None,
    mask: Operand = None,
    *,
    group: int,
    offset_group: int,
    **geometry: Any,
) -> Operand:
    """Samples each tap where its offset puts it, then multiplies the columns by the weights."""
    batch, channels, *spatial = x.shape
    count = batch * offset_group
    window = filter_window(x, w, geometry)
    rank, output, taps = window.rank, window.output_shape(x.shape[2:]), math.prod(window.size)
    offsets = widened(offsets).reshape((count, *window.size, rank, *output))
    axes = []
    for axis, size in enumerate(spatial):
        starts = positions(x, output[axis]) * window.strides[axis] - window.pads[axis][0]
        steps = positions(x, window.size[axis]) * window.dilations[axis]
        regular = along(starts, rank + axis, 2 * rank) + along(steps, axis, 2 * rank)
        axes.append(_neighbours(regular.astype(offsets.dtype) + at(offsets, rank + 1, axis), size))
    images = x.reshape((count, channels // offset_group, *spatial))
    first, *others = _corners(images, along(positions(x, count), 0, 2 * rank + 1), axes)
    columns = ops.moveaxis(sum(others, first), -1, 1)
    if mask is not None:
        columns = columns * mask.reshape((count, 1, *window.size, *output))
    columns = columns.reshape((batch, group, w.shape[1] * taps, math.prod(output)))
    y = (w.reshape((group, -1, w.shape[1] * taps)) @ columns).reshape((batch, w.shape[0], *output))
    return (y if bias is None else y + along(bias, 1, y.ndim)).astype(x.dtype)
