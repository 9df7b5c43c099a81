"""Weighted sums along one axis, whose tables of places and weights are computed in the graph.

The tables come from `positions`, so they follow a size that changes, and fold to constants when
it does not. Each has a row for every tap and a column for every output.
"""

from __future__ import annotations

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import at_most, hint, is_fixed, same
from . import reductions
from .arithmetic import minimum
from .building import along, cast, require_float, require_table, reshaped, widened
from .dtypes import index_type
from .indexing import positions, take
from .logic import where

# More taps than this are summed by a reduction, so that the graph stays small.
_MOST_UNROLLED_TAPS = 8
# Coordinates are float32, which counts no further.
MAX_RESIZED_AXIS = 2**24
# Lost in the rounding of any sum that also holds the same element at an ordinary weight.
_NEGLIGIBLE = 2.0**-64


def check_resizable(old: int, new: int) -> None:
    if not (at_most(1, old) and at_most(1, new) and at_most(new, MAX_RESIZED_AXIS)):
        raise ShapeError(
            f"cannot resize an axis from {old} to {new}; "
            f"both must be positive, and the result at most {MAX_RESIZED_AXIS}"
        )


def whole_ratio(large: int, small: int) -> int:
    """`large / small` if that is one whole number in every call, and otherwise 0."""
    a, b = hint(large), hint(small)
    ratio = a // b if a and b else 1
    return ratio if same(large, ratio * small) else 0


def weighted_sum(
    x: Expression, axis: int, taps: Expression, weights: Expression, anchors: Expression
) -> Expression:
    """Output i along `axis` sums `x[taps[j, i]] * weights[j, i]` over the weights that are not 0.

    `anchors[i]` is a tap of positive weight. A tap of weight 0 would turn an infinity into NaN, so
    it reads the anchor instead, at a negligible weight. That costs the run nothing.
    """
    unused = weights == 0
    taps, weights = where(unused, anchors, taps), where(unused, _NEGLIGIBLE, weights)
    count = taps.shape[0]
    if not is_fixed(count) or count > _MOST_UNROLLED_TAPS:
        factors = reshaped(weights, weights.shape + (1,) * (x.ndim - axis - 1))
        return reductions.sum(take(x, taps, axis) * factors, axis)
    first, *others = [
        take(x, taps[tap], axis) * along(weights[tap], axis, x.ndim) for tap in range(count)
    ]
    return sum(others, first)


def _covering_windows(x: Expression, axis: int, count: int) -> tuple[Expression, Expression]:
    """The places from each window's start on, for the longest of them, and where each one ends."""
    size = x.shape[axis]
    check_resizable(size, count)
    require_table(size + 2 * count)
    outputs = cast(positions(x, count), index_type((size + 2) * count))
    starts, ends = outputs * size // count, ((outputs + 1) * size + (count - 1)) // count
    return starts + along(positions(x, (size + 2 * count - 2) // count), 0, 2), ends


def covering_taps(x: Expression, axis: int, count: int) -> Expression:
    """The taps of `count` windows that cover an axis. Short ones repeat their last tap."""
    places, ends = _covering_windows(x, axis, count)
    return minimum(places, ends - 1)


def area_means(x: Expression, output: tuple[int, ...]) -> Expression:
    """The mean of the input elements that each output element overlaps."""
    result = widened(require_float(x))
    for axis, count in enumerate(output, 2):
        if same(count, x.shape[axis]):
            continue
        places, ends = _covering_windows(x, axis, count)
        weights = cast(places < ends, result.dtype) / cast(ends - places[0], result.dtype)
        result = weighted_sum(result, axis, places, weights, places[0])
    return cast(result, x.dtype)
