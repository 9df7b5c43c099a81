"""Grouped products, in which each run of rows has a matrix of its own: a mixture of experts.

The runs' lengths are data. So that no size depends on them, each run is padded to whole blocks, and
the blocks make one batched product. That at most doubles the work, and never waits for the host.
"""

from __future__ import annotations

from typing import Any

from ... import _ops as ops
from ..._graph.sizes import larger, smaller
from ..._ops.building import reshaped
from ..._ops.indexing import positions
from ..registry import table


class _Blocks:
    """The blocks for `rows` rows, whose runs stop at `ends`. Any later rows are in none."""

    def __init__(self, ends: Any, rows: int) -> None:
        groups = ends.size
        height = larger((rows + groups - 1) // groups, 1)
        blocks = positions(ends, smaller(rows, 2 * groups))
        starts = ops.pad(ends, [(1, 0)])[:-1]
        counts = (ends - starts + height - 1) // height
        firsts = ops.cumsum(counts) - counts
        shifts = firsts * height - starts  # from a row to its place among the blocks' rows

        self.groups = ops.searchsorted(firsts, blocks, "right") - 1
        places = blocks[:, None] * height + positions(ends, height)
        self._sources = places - ops.take(shifts, self.groups)[:, None]
        self._is_row = self._sources < ops.take(ends, self.groups)[:, None]

        each = positions(ends, rows)
        self._places = each + ops.take(shifts, ops.searchsorted(starts, each, "right") - 1)
        self._is_placed = each < ends[-1]

    def split(self, x: Any) -> Any:
        """[rows, n] to [blocks, height, n], padded with zeros."""
        return _rows(x, self._sources, self._is_row)

    def join(self, y: Any) -> Any:
        count, height, width = y.shape
        return _rows(reshaped(y, (count * height, width)), self._places, self._is_placed)


def _rows(x: Any, indices: Any, is_wanted: Any) -> Any:
    return ops.where(is_wanted[..., None], ops.take(x, ops.where(is_wanted, indices, 0), 0), 0)


def _product(a: Any, b: Any, ends: Any) -> Any:
    """The runs are of the rows of `a`, the columns of `b`, or if both are matrices, the sums."""
    if a.ndim == 3:
        return a @ b if b.ndim == 3 else _product(b.mT, a.mT, ends).mT
    if b.ndim == 3:
        blocks = _Blocks(ends, a.shape[0])
        return blocks.join(blocks.split(a) @ ops.take(b, blocks.groups, 0))
    blocks = _Blocks(ends, b.shape[0])
    parts = blocks.split(a.mT).mT @ blocks.split(b)
    totals = ops.zeros_like(parts, shape=(ends.size, *parts.shape[1:]))
    return ops.index_add(totals, 0, blocks.groups, parts)


table(
    {
        # PyTorch refuses a bias.
        "_grouped_mm": lambda a, b, ends, bias, out_dtype: _product(a, b, ends),
        "transformers::grouped_mm_fallback": _product,
        "transformers::grouped_mm_fallback_backward": lambda a, b, ends, grad: (
            _product(grad, b.mT, ends),
            _product(a.mT, grad, ends),
        ),
    }
)
