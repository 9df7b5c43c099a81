"""Resizing and grid sampling, one output element at a time."""

import itertools
import math

import numpy as np

from .windowed import adaptive_avg_pool2d


def _kernel(distance, cubic, a=-0.75):
    d = abs(distance)
    if not cubic:
        return max(1 - d, 0)
    return np.polyval([a + 2, -a - 3, 0, 1] if d <= 1 else [a, -5 * a, 8 * a, -4 * a], d) * (d < 2)


def _resize_taps(i, old, new, step, mode, align_corners, antialias):
    """The (place, weight) of each element that output `i` reads."""
    if mode.startswith("nearest"):
        return [
            (min(int(np.float32(i + 0.5 * (mode != "nearest")) * np.float32(step)), old - 1), 1)
        ]
    centre = i * (old - 1) / max(new - 1, 1) if align_corners else (i + 0.5) * step - 0.5
    if antialias:
        row = [_kernel((j - centre) / max(step, 1), mode == "bicubic", -0.5) for j in range(old)]
        return [(j, weight / sum(row)) for j, weight in enumerate(row)]
    near = range(math.floor(centre) - 1, math.floor(centre) + 3)
    return [(min(max(j, 0), old - 1), _kernel(j - centre, mode == "bicubic")) for j in near]


def interpolate(
    x, size=None, scale_factor=None, mode="nearest", align_corners=None, antialias=False
):
    if mode == "area":
        return adaptive_avg_pool2d(x, size)
    given = np.broadcast_to(size or scale_factor, x.ndim - 2).tolist()
    for axis, (old, value) in enumerate(zip(x.shape[2:], given, strict=True), 2):
        new, step = (value, old / value) if size else (int(old * value), 1 / value)
        rows = [_resize_taps(i, old, new, step, mode, align_corners, antialias) for i in range(new)]
        lines = [sum(x.take(j, axis) * float(w) for j, w in taps if w) for taps in rows]
        x = np.stack(lines, axis).astype(x.dtype)
    return x


def _padded(place, size, padding_mode, align_corners):
    low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
    while padding_mode == "reflection" and high > low and not low <= place <= high:
        place = 2 * (low if place < low else high) - place
    return place if padding_mode == "zeros" else min(max(place, 0), size - 1)


def _grid_taps(value, size, mode, padding_mode, align_corners):
    place = (value + 1) / 2 * (size - 1) if align_corners else (value + 1) / 2 * size - 0.5
    if mode != "bicubic":
        place = _padded(place, size, padding_mode, align_corners)
    if mode == "nearest":
        return [(round(place), 1)]
    near = range(math.floor(place) - 1, math.floor(place) + 3)
    weights = [_kernel(j - place, mode == "bicubic") for j in near]
    near = [round(_padded(j, size, padding_mode, align_corners)) for j in near]
    return list(zip(near, weights, strict=True))


def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    y, spatial = np.zeros((*x.shape[:2], *grid.shape[1:-1]), x.dtype), x.shape[2:]
    for n, *output in np.ndindex(grid.shape[:-1]):
        point = zip(grid[n, *output].tolist()[::-1], spatial, strict=True)
        axes = [_grid_taps(value, size, mode, padding_mode, align_corners) for value, size in point]
        for taps in itertools.product(*axes):
            place, weights = zip(*taps, strict=True)
            if all(weights) and all(0 <= i < size for i, size in zip(place, spatial, strict=True)):
                y[n, :, *output] += x[n, :, *place] * math.prod(weights)
    return y


def affine_grid(theta, size, align_corners=False):
    axes = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.einsum("...k,njk->n...j", points.astype(theta.dtype), theta)
