"""Sorting and selection. Every sort is stable, and NaN counts as the largest value."""

from __future__ import annotations

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import at_most, same
from .building import (
    Operand,
    apply,
    cast,
    either_axis,
    extent_from,
    flat_or_along,
    operator,
    sliced,
)
from .indexing import take_along_axis
from .reductions import argmax, ordered


@operator
def argsort(
    x: Operand,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Expression:
    """The int64 indices that sort `x` along `axis`. NumPy's `kind` and `stable` have no effect.

    >>> run(dmlx.argsort(constant([3, 1, 3, 2])))
    [1, 3, 0, 2]
    """
    x, axis = flat_or_along(x, axis)
    return apply("arg_sort", ordered(x), axes=(axis,), descending=bool(descending))


@operator
def sort(
    x: Operand,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Expression:
    """The elements of `x` in the order of `argsort`."""
    x, axis = flat_or_along(x, axis)
    return cast(apply("sort", ordered(x), axes=(axis,), descending=bool(descending)), x.dtype)


@operator
def topk(
    x: Operand,
    k: int,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    *,
    dim: int | None = None,
) -> tuple[Expression, Expression]:
    """The `k` largest or smallest values along `axis` (or `dim`), and their int64 indices.

    The axis defaults to the last. The results are always sorted, and the first of a tie wins.

    >>> [run(part) for part in dmlx.topk(constant([3, 9, 1, 5]), 2)]
    [[9, 5], [1, 3]]
    """
    x, axis = flat_or_along(x, either_axis(axis, dim, -1))
    k = extent_from(0, k, "k")
    if not at_most(k, x.shape[axis]):
        raise ShapeError(f"cannot pick {k} of {x.shape[axis]} elements")
    if same(k, 1) and largest:
        indices = argmax(x, axis, keepdims=True)
    else:
        indices = sliced(argsort(x, axis, descending=largest), axis, 0, k)
    return take_along_axis(x, indices, axis), indices
