"""Embedding bags, and their gradients."""

from __future__ import annotations

from typing import Any

from ... import _ops as ops
from ..._errors import UnsupportedError
from ..._ops.building import or_filled
from ..._ops.indexing import positions
from ..registry import Call, converter, table
from .indexing import scatter_reduce

_SUM, _MEAN, _MAX = range(3)


def _bags(indices: Any, offsets: Any, count: int, padding: int) -> Any:
    """The bag of each index. Padding goes to a spare one, after the last."""
    bags = ops.searchsorted(offsets, positions(indices, indices.size), "right") - 1
    return ops.where(indices == padding, count, bags)


def _of_bags(values: Any, bags: Any) -> Any:
    """Each index's row of `values`, which is zeros for the spare bag."""
    return ops.take(ops.pad(values, [(0, 1), (0, 0)]), bags, 0)


@converter("_embedding_bag", "_embedding_bag_forward_only")
def _forward(call: Call, weight: Any, indices: Any, offsets: Any, *options: Any) -> Any:
    _, mode, _, factors, include_last_offset, padding = options
    count = offsets.size - include_last_offset
    bags, rows = _bags(indices, offsets, count, padding), ops.take(weight, indices, 0)
    rows = rows if factors is None else rows * factors[:, None]

    def pooled(values: Any, how: str, empty: int = 0) -> Any:
        start = ops.full_like(values, empty, shape=(count + 1, values.shape[1]))
        index = ops.broadcast_to(bags[:, None], values.shape)
        return scatter_reduce(start, 0, index, values, how, how == "sum")[:count]

    result = pooled(rows, ("sum", "mean", "amax")[mode])

    def sizes() -> Any:
        return pooled(ops.ones_like(indices)[:, None], "sum")[:, 0]

    def winners() -> Any:
        if mode != _MAX:
            return ops.zeros_like(offsets, shape=(count,))
        places = positions(indices, indices.size)[:, None]
        first = pooled(ops.where(rows == _of_bags(result, bags), places, indices.size), "amin", -1)
        return ops.where(first < 0, -1, ops.take(or_filled(indices, 0, 0), first))

    # For a plain sum, PyTorch leaves the bags out.
    has_bags = str(call.node.meta["val"][1].shape[0]) != "0"
    return result, bags if has_bags else bags[:0], sizes, winners


def _by_weight(grad: Any, indices: Any, offsets: Any, *options: Any) -> Any:
    _, sizes, winners, rows, by_frequency, mode, _, factors, padding = options
    if by_frequency:
        raise UnsupportedError("an embedding bag's gradient cannot be scaled by frequency")
    total = ops.zeros_like(grad, shape=(rows, grad.shape[1]))
    if mode == _MAX:
        return ops.scatter_add(total, 0, winners, ops.where(winners < 0, 0, grad))
    if mode == _MEAN:
        grad = grad / ops.maximum(sizes, 1).astype(grad.dtype)[:, None]
    shares = _of_bags(grad, _bags(indices, offsets, grad.shape[0], padding))
    return ops.index_add(
        total, 0, indices, shares if factors is None else shares * factors[:, None]
    )


def _by_factors(grad: Any, weight: Any, indices: Any, offsets: Any, *options: Any) -> Any:
    bags = _bags(indices, offsets, grad.shape[0], padding=options[-1])
    return ops.sum(_of_bags(grad, bags) * ops.take(weight, indices, 0), 1)


table(
    {
        "_embedding_bag_backward": _by_weight,
        "_embedding_bag_per_sample_weights_backward": _by_factors,
    }
)
