"""Operators whose results have a size that data decides. The host reads it in mid-run."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._errors import ArgumentError, ShapeError
from .._graph import Expression
from .._graph.sizes import Size, agree, at_most, from_core, larger, same, smaller
from .._runtime.arrays import as_dtype
from .arithmetic import ceil
from .building import (
    Operand,
    apply,
    axis_index,
    cast,
    common_type,
    extent,
    filled,
    flat_or_along,
    graph_of,
    operator,
    promote,
    read_sizes,
    require_rank,
    require_shape,
    reshaped,
    tensor,
    tensors,
    widened,
)
from .control import scan
from .dtypes import BOOL, FLOAT32, INT64, is_float
from .indexing import positions, take, true_coordinates, true_places
from .logic import isnan
from .movement import concatenate, stack
from .sorting import argsort
from .updates import index_copy
from .views import moveaxis, ravel


@operator
def arange(
    start: Operand, stop: Operand | None = None, step: Operand = 1, dtype: DTypeLike | None = None
) -> Any:
    """`numpy.arange`, whose arguments may be sizes that vary, or computed numbers.

    >>> x = dmlx.Graph().input("x", ("length",))
    >>> dmlx.arange(x.shape[0]).shape
    (length,)
    """
    values: list[Any] = [0, start, step] if stop is None else [start, stop, step]
    if not any(isinstance(value, Expression | Size) for value in values):
        return np.arange(*values, dtype=dtype)
    wanted = common_type(*values) if dtype is None else as_dtype(dtype)
    first, last, stride = promote(*values)
    if is_float(first.dtype):
        first, last, stride = widened(first), widened(last), widened(stride)
        [count] = read_sizes(cast(ceil((last - first) / stride), INT64), "length")
    else:
        begin, end, gap = [extent(value, "a bound") for value in values]
        if same(gap, 0):
            raise ArgumentError("the step cannot be 0")
        count = -((begin - end) // gap)
    steps = cast(positions(first, larger(count, 0)), first.dtype)
    return cast(steps * stride + first, wanted)


@operator
def nonzero(x: Operand) -> tuple[Expression, ...]:
    """The int64 coordinates of the elements that are not zero, as a vector for each axis.

    >>> [run(axis) for axis in dmlx.nonzero(constant([[0, 5], [7, 0]]))]
    [[0, 1], [1, 0]]
    """
    x = tensor(x)
    require_rank(x, 1)
    return tuple([cast(column, INT64) for column in true_coordinates(x)])


@operator
def flatnonzero(x: Operand) -> Expression:
    """`nonzero` of the flattened tensor."""
    return cast(true_places(tensor(x)), INT64)


@operator
def argwhere(x: Operand) -> Expression:
    """`nonzero`, as a row for each element."""
    x = tensor(x)
    return stack(nonzero(x), 1) if x.ndim else filled(x._graph, (true_places(x).size, 0), 0, INT64)


@operator
def compress(condition: Operand, x: Operand, axis: int | None = None) -> Expression:
    """The slices along `axis` for which the vector `condition` is true. It may be shorter."""
    condition, x = tensors(condition, x)
    x, axis = flat_or_along(x, axis)
    if condition.ndim != 1 or not at_most(condition.size, x.shape[axis]):
        raise ShapeError(f"a condition of shape {condition.shape} does not fit axis {axis}")
    return take(x, true_places(condition), axis)


@operator
def extract(condition: Operand, x: Operand) -> Expression:
    """`compress`, with both operands flattened."""
    condition, x = tensors(condition, x)
    return compress(ravel(condition), x)


def _lexical_order(rows: Expression) -> Expression:
    """A stable sort by each column, from the last to the first."""
    if same(rows.shape[1], 1):
        return argsort(rows[:, 0])

    def refine(order: Expression, column: Expression) -> tuple[Expression, None]:
        return take(order, argsort(take(column, order))), None

    first = cast(positions(rows, rows.shape[0]), INT64)
    order: Expression = scan(refine, first, rows.T, reverse=True)[0]
    return order


@operator
def unique(
    x: Operand,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along `axis`, in ascending order, as `numpy.unique`.

    >>> [run(part) for part in dmlx.unique(constant([3, 1, 3]), return_counts=True)]
    [[1, 3], [1, 2]]
    """
    x = tensor(x)
    items = ravel(x) if axis is None else moveaxis(x, axis, 0)
    total = items.shape[0]
    rows = reshaped(items, (total, math.prod(items.shape[1:])))
    order = _lexical_order(rows)
    ascending = take(rows, order, 0)
    differs = ascending[1:] != ascending[:-1]
    if equal_nan and items.ndim == 1:
        differs = differs & ~isnan(ascending[:-1])
    head = filled(x._graph, (smaller(total, 1),), True, BOOL)
    is_first = reshaped(concatenate([head, differs.any(1)]), (total,))
    starts = true_places(is_first)
    firsts = take(order, starts)
    values = take(items, firsts, 0)
    results = [values if axis is None else moveaxis(values, 0, axis_index(axis, x.ndim))]
    if return_index:
        results.append(firsts)
    if return_inverse:
        inverse = index_copy(order, 0, order, is_first.cumsum() - 1)
        results.append(reshaped(inverse, x.shape) if axis is None else inverse)
    if return_counts:
        ends = concatenate([starts, filled(x._graph, (1,), total, starts.dtype)])
        results.append(cast(ends[1:] - starts, INT64))
    return tuple(results) if len(results) > 1 else results[0]


def suppress(
    boxes: Expression, scores: Expression, most: Operand, overlap: Operand, threshold: Operand
) -> Expression:
    """Rows of (batch, class, box) for boxes [B, N, 4] and scores [B, C, N]. NaN is no threshold."""
    graph = boxes._graph
    require_rank(scores, 3, "scores")
    require_shape(boxes, (scores.shape[0], scores.shape[2], 4), "boxes")
    limits = [
        reshaped(tensor(value, graph, dtype), ())
        for value, dtype in ((most, INT64), (overlap, FLOAT32), (threshold, FLOAT32))
    ]
    kept = from_core(graph, graph._names.add(f"kept#{len(graph._names.all)}"))
    step = apply("suppress", cast(boxes, FLOAT32), cast(scores, FLOAT32), *limits)
    return apply("result", step, shape=(kept, 3), dtype=INT64, defines=[kept])


@operator
def nms(
    boxes: Operand,
    scores: Operand,
    iou_threshold: Operand,
    *,
    score_threshold: Operand | None = None,
    max_boxes: Operand | None = None,
) -> Expression:
    """Non-maximum suppression, as in torchvision: the indices of the boxes kept, best first.

    `boxes` [N, 4] holds opposite corners. A box is dropped if its intersection over union with a
    better one that was kept exceeds `iou_threshold`, or its score is at most `score_threshold`.

    >>> boxes = constant([[0.0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]])
    >>> run(dmlx.nms(boxes, [0.5, 0.9, 0.1], 0.5))
    [1, 2]
    """
    graph = graph_of(boxes, scores)
    boxes, scores = tensor(boxes, graph), tensor(scores, graph)
    if boxes.ndim != 2 or scores.ndim != 1 or not agree(boxes.shape[0], scores.shape[0]):
        raise ShapeError(f"needs boxes [N, 4] and scores [N], not {boxes.shape} and {scores.shape}")
    most = np.iinfo(INT64).max if max_boxes is None else max_boxes
    threshold = math.nan if score_threshold is None else score_threshold
    return suppress(boxes[None], scores[None, None], most, iou_threshold, threshold)[:, 2]
