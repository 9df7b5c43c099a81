"""`x[key] = values`, as an updated copy. Only advanced indices take a table of positions."""

from __future__ import annotations

import math
from typing import Any

from .._graph import Expression
from .._graph.sizes import Size, is_fixed, same, shapes_agree, smaller
from . import arithmetic
from .building import (
    AxisError,
    Operand,
    Shape,
    apply,
    broadcasted,
    graph_of,
    operator,
    permuted,
    replaced,
    require_choice,
    reshaped,
    sliced,
    tensor,
)
from .dtypes import BOOL
from .indexing import Subscript, getitem, merged_indices, positions, resolve
from .logic import where
from .updates import COMBINE, scattered


def _fitted(values: Expression, shape: Shape) -> Expression:
    """As in NumPy, the values may have more axes than their place, if those have size 1."""
    extra = max(values.ndim - len(shape), 0)
    if shapes_agree(values.shape[:extra], (1,) * extra):
        values = reshaped(values, values.shape[extra:])
    return broadcasted(values, shape)


def _merged(old: Expression, values: Expression, reduce: str | None) -> Expression:
    values, name = _fitted(values, old.shape), COMBINE[reduce]
    return values if name is None else tensor(getattr(arithmetic, name)(old, values))


def _under_mask(x: Expression, key: Any, values: Expression) -> tuple[Any, Expression] | None:
    """For one mask whose elements all get the same values: the key without it, and the mask."""
    items = key if isinstance(key, tuple) else (key,)
    is_axis = [item is None or isinstance(item, slice) for item in items]
    others = [
        i
        for i, item in enumerate(items)
        if not (is_axis[i] or item is ... or type(item) in (int, Size))
    ]
    if len(others) != 1 or getattr(mask := items[others[0]], "dtype", None) != BOOL:
        return None
    [place] = others
    key = (*items[:place], *[slice(None)] * mask.ndim, *items[place + 1 :])
    shape = getitem(x, key).shape
    first = sum(is_axis[:place])
    if any(item is ... for item in items[:place]):
        first = len(shape) - mask.ndim - sum(is_axis[place:])
    later = len(shape) - first - mask.ndim
    if not shapes_agree(shape[first : first + mask.ndim], mask.shape):
        raise AxisError(f"a mask of shape {mask.shape} does not fit {x.shape}")
    if values.ndim > later:
        return None
    return key, reshaped(tensor(mask, x._graph), mask.shape + (1,) * later)


def _updated(
    window: Expression, subscript: Subscript, values: Expression, reduce: str | None
) -> Expression:
    """What a key's slices select, after the update. This undoes the steps of `getitem`."""
    indices, place = subscript.indices, subscript.place
    kept = [a for a in range(window.ndim) if a not in subscript.dropped and a not in indices]
    sizes = tuple([window.shape[a] for a in kept])
    if not indices:
        return reshaped(_merged(reshaped(window, sizes), values, reduce), window.shape)
    indexed = tuple([window.shape[a] for a in indices])
    index = merged_indices(window, list(indices.values()), indexed)
    order = [*kept[:place], *indices, *subscript.dropped, *kept[place:]]
    moved = permuted(window, order)
    slices = reshaped(moved, (*sizes[:place], math.prod(indexed), *sizes[place:]))
    updates = _fitted(values, (*sizes[:place], *index.shape, *sizes[place:]))
    moved = reshaped(scattered(slices, place, index, updates, reduce), moved.shape)
    return permuted(moved, [order.index(a) for a in range(window.ndim)])


def _pasted(x: Expression, new: Expression, axis: int, start: int, step: int) -> Expression:
    """`x` with the slices of `new` along `axis`, from `start` and `step` apart."""
    count = new.shape[axis]
    if same(count, 0):
        return x
    if not is_fixed(count) and step != 1:
        return scattered(x, axis, positions(x, count) * step + start, new, None)
    if not is_fixed(count):
        start = smaller(start, x.shape[axis])  # an empty slice may start anywhere
    if step < 0:
        new = sliced(new, axis, count - 1, count, -1)
        start, step = start + (count - 1) * step, -step
    end, pieces = start + (count - 1) * step + 1, [new]
    if step > 1 and count > 1:
        # Each new slice but the last leads a group of `step`.
        old = sliced(x, axis, start, end - 1 - start)
        groups = reshaped(old, replaced(x.shape, axis, count - 1, step))
        leaders = reshaped(sliced(new, axis, 0, count - 1), replaced(x.shape, axis, count - 1, 1))
        groups = apply("concat", leaders, sliced(groups, axis + 1, 1, step - 1), axes=(axis + 1,))
        pieces = [reshaped(groups, old.shape), sliced(new, axis, count - 1, 1)]
    pieces = [sliced(x, axis, 0, start), *pieces, sliced(x, axis, end, x.shape[axis] - end)]
    pieces = [piece for piece in pieces if not same(piece.shape[axis], 0)]
    return apply("concat", *pieces, axes=(axis,)) if len(pieces) > 1 else pieces[0]


@operator
def index_put(x: Operand, key: Any, values: Operand, *, reduce: str | None = None) -> Expression:
    """What `x` would be after NumPy's `x[key] = values`. `reduce` is as for `scatter`.

    >>> run(dmlx.index_put(constant([[1, 2], [3, 4]]), np.s_[:, 0], 0))
    [[0, 2], [0, 4]]
    """
    require_choice(reduce, COMBINE, "reduce")
    x = tensor(x, graph_of(x, key, values))
    values = tensor(values, x._graph, x.dtype)
    if masked := _under_mask(x, key, values):
        key, chosen = masked
        old = getitem(x, key)
        return index_put(x, key, where(chosen, _merged(old, values, reduce), old))
    subscript = resolve(x.shape, key)
    windows = [reshaped(x, subscript.shape)]
    for axis, span in enumerate(subscript.spans):
        windows.append(sliced(windows[-1], axis, span.start, span.count, span.step))
    new = _updated(windows.pop(), subscript, values, reduce)
    for axis, span in reversed(list(enumerate(subscript.spans))):
        new = _pasted(windows[axis], new, axis, span.start, span.step)
    return reshaped(new, x.shape)
