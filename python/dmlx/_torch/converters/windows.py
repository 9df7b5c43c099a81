"""Convolution, pooling, resizing and sampling."""

from __future__ import annotations

from functools import partial
from typing import Any

from ... import _ops as ops
from ..._ops.resampling import Axis, interpolate_to
from ..registry import Converter, table

# The mode of each operator, and whether it is antialiased.
RESIZING = {
    **{f"upsample_nearest{rank}d": ("nearest", False) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": ("nearest-exact", False) for rank in (1, 2, 3)},
    "upsample_linear1d": ("linear", False),
    "upsample_bilinear2d": ("bilinear", False),
    "upsample_trilinear3d": ("trilinear", False),
    "upsample_bicubic2d": ("bicubic", False),
    "_upsample_bilinear2d_aa": ("bilinear", True),
    "_upsample_bicubic2d_aa": ("bicubic", True),
}


def _per_axis(values: Any) -> Any:
    """ATen repeats a list of one, and takes an empty one for the default."""
    if not isinstance(values, list):
        return values
    return values[0] if len(values) == 1 else values or None


def convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    stride, padding, dilation, extra = map(_per_axis, (stride, padding, dilation, output_padding))
    if transposed:
        function = getattr(ops, f"conv_transpose{weight.ndim - 2}d")
        return function(x, weight, bias, stride, padding, extra, groups, dilation)
    return getattr(ops, f"conv{weight.ndim - 2}d")(
        x, weight, bias, stride, padding, dilation, groups
    )


def pooling(name: str) -> Converter:
    return lambda x, *options: getattr(ops, name)(x, *map(_per_axis, options))


def _with_indices(name: str) -> Converter:
    pool = pooling(name)
    return lambda *arguments: (pool(*arguments), lambda: pool(*arguments, True)[1])


def resize(mode: str, antialias: bool, x: Any, size: list[int], *options: Any) -> Any:
    *corners, factors = *options[: -len(size)], options[-len(size) :]
    targets = dict(enumerate(map(Axis, size, factors), 2))
    return interpolate_to(x, targets, mode, corners[0] if corners else None, antialias)


def _resize_by(mode: str, antialias: bool, x: Any, size: Any, *options: Any) -> Any:
    *corners, factors = options
    return ops.interpolate(x, size, factors, mode, corners[0] if corners else None, None, antialias)


def grid_sample(x: Any, grid: Any, mode: int, padding: int, align_corners: bool) -> Any:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return ops.grid_sample(x, grid, modes[mode], paddings[padding], align_corners)


table(
    {
        "convolution": convolution,
        "grid_sampler_2d grid_sampler_3d": grid_sample,
        "im2col": ops.unfold,
        "col2im": ops.fold,
        "pixel_shuffle": ops.pixel_shuffle,
        "pixel_unshuffle": ops.pixel_unshuffle,
    }
)
table({f"{name}.default": partial(resize, *how) for name, how in RESIZING.items()})
table({f"{name}.vec": partial(_resize_by, *how) for name, how in RESIZING.items()})
for _rank in ("2d", "3d"):
    table(
        {
            f"avg_pool{_rank}": pooling(f"avg_pool{_rank}"),
            f"_adaptive_avg_pool{_rank}": pooling(f"adaptive_avg_pool{_rank}"),
            f"max_pool{_rank}_with_indices": _with_indices(f"max_pool{_rank}"),
            f"adaptive_max_pool{_rank}": _with_indices(f"adaptive_max_pool{_rank}"),
        }
    )
