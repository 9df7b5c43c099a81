"""Sampling an image or a volume at coordinates that are known only at run time."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import larger, same, shapes_agree
from .arithmetic import clip, floor, rint
from .building import (
    Ints,
    Operand,
    along,
    cast,
    extent_from,
    extents,
    operator,
    require_choice,
    require_float,
    require_rank,
    reshaped,
    tensor,
    tensors,
    widened,
)
from .dtypes import index_type
from .indexing import positions, take
from .logic import where
from .resampling import cubic_far, cubic_near
from .views import moveaxis

_CUBIC_A = -0.75


class _Edges(NamedTuple):
    """One axis, and what lies beyond its ends."""

    size: int
    padding_mode: str
    align_corners: bool

    def pixels(self, normalized: Expression) -> Expression:
        span = self.size - 1 if self.align_corners else self.size
        return ((normalized + 1) * span - (0 if self.align_corners else 1)) / 2

    def folded(self, place: Expression) -> Expression:
        """`place`, moved inside the axis unless the padding is zeros."""
        if self.padding_mode == "zeros":
            return place
        low, span = (0.0, self.size - 1) if self.align_corners else (-0.5, self.size)
        if self.padding_mode == "reflection" and not same(span, 0):
            place = span - abs((place - low) % larger(2 * span, 1) - span) + low
        return clip(place, 0, self.size - 1)


def _taps(place: Expression, edges: _Edges, mode: str) -> list[tuple[Expression, Expression | int]]:
    """The (whole coordinate, weight) of each element that is read along one axis."""
    if mode == "nearest":
        return [(rint(edges.folded(place)), 1)]
    if mode == "bilinear":
        place = edges.folded(place)
        left = floor(place)
        return [(left, 1 - (place - left)), (left + 1, place - left)]
    left = floor(place)
    t = place - left
    far, near = cubic_far, cubic_near
    weights = [far(t + 1, _CUBIC_A), near(t, _CUBIC_A), near(1 - t, _CUBIC_A), far(2 - t, _CUBIC_A)]
    return [(edges.folded(left + step), weight) for step, weight in enumerate(weights, -1)]


def weighted(pixels: Expression, weight: Expression, counted: Operand = True) -> Expression:
    """pixels [..., C] times weight [...]. Even an infinity adds 0 if it has no weight."""
    read = ((weight != 0) & counted)[..., None]
    return where(read, pixels, 0) * cast(weight, pixels.dtype)[..., None]


@operator
def grid_sample(
    x: Operand,
    grid: Operand,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Expression:
    """Samples x [N, C, H, W] at grid [N, H', W', 2], or likewise with any number of spatial axes.

    A grid point lists its coordinates from the last axis to the first, each from -1 to 1. `mode`
    is "bilinear", "nearest" or "bicubic"; `padding_mode` is "zeros", "border" or "reflection".

    >>> x = constant([[[[0.0, 4.0]]]])
    >>> run(dmlx.grid_sample(x, [[[[0.5, 0.0]]]], align_corners=True))
    [[[[3.0]]]]
    """
    require_choice(mode, ("bilinear", "nearest", "bicubic"), "mode")
    require_choice(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    x, grid = tensors(x, grid)
    require_rank(x, 3)
    batch, channels, *spatial = x.shape
    if grid.ndim != x.ndim or not shapes_agree(
        (grid.shape[0], grid.shape[-1]), (batch, len(spatial))
    ):
        raise ShapeError(f"the grid must be [{batch}, {len(spatial)} output sizes, {len(spatial)}]")
    values = x if mode == "nearest" else widened(require_float(x))
    rows = reshaped(moveaxis(values, 1, -1), (batch * math.prod(spatial), channels))
    points, dtype, axes = widened(require_float(grid)), index_type(rows.shape[0]), []
    for axis, size in enumerate(spatial):
        edges = _Edges(size, padding_mode, bool(align_corners))
        axes.append(_taps(edges.pixels(points[..., -1 - axis]), edges, mode))
    samples, terms = along(cast(positions(x, batch), dtype), 0, grid.ndim - 1), []
    for corner in itertools.product(*axes):
        row, inside = samples, tensor(True, x._graph)
        for size, (place, _) in zip(spatial, corner, strict=True):
            row = row * size + cast(clip(place, 0, size - 1), dtype)
            inside = inside & (place >= 0) & (place < size)
        weight = math.prod([weight for _, weight in corner])
        if isinstance(weight, Expression):
            terms.append(weighted(take(rows, row, 0), weight, inside))
        else:
            terms.append(where(inside[..., None], take(rows, row, 0), rows.dtype.type(0)))
    return cast(moveaxis(sum(terms[1:], terms[0]), -1, 1), x.dtype)


@operator
def affine_grid(theta: Operand, size: Ints, align_corners: bool | None = None) -> Expression:
    """The grid of `size` for `grid_sample` that applies theta [N, 2, 3] or [N, 3, 4]."""
    theta, sizes = require_float(tensor(theta)), extents(size, "size")
    rank = len(sizes) - 2
    if rank < 1 or not shapes_agree(theta.shape, (sizes[0], rank, rank + 1)):
        raise ShapeError(f"theta of shape {theta.shape} does not transform an output of {sizes}")
    columns = reshaped(widened(theta), (sizes[0], *[1] * rank, rank, rank + 1))
    grid = columns[..., rank]
    for axis, count in enumerate(sizes[2:], 1):
        span = larger(count - 1, 1) if align_corners else count
        steps = cast(positions(theta, extent_from(1, count, "size")), grid.dtype)
        places = (2 * steps - (count - 1)) / span
        grid = grid + along(places, axis, rank + 2) * columns[..., rank - axis]
    return cast(grid, theta.dtype)
