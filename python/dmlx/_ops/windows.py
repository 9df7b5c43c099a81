"""The geometry of a window that slides over the spatial axes of [N, C, ...]."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import at_most, larger, smaller
from .building import (
    Ints,
    Shape,
    along,
    at_least,
    cast,
    extent_from,
    is_sequence,
    require_choice,
    require_table,
    reshaped,
)
from .dtypes import index_type
from .indexing import positions

# One amount, an amount or a (before, after) pair for each axis, "valid" or "same".
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]


class Window(NamedTuple):
    """Every field has one entry for each spatial axis."""

    size: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[int, int]]

    @property
    def rank(self) -> int:
        return len(self.size)

    def extent(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilations[axis] + 1

    def axes(self, which: slice) -> Window:
        return Window(*[field[which] for field in self])  # type: ignore[arg-type]

    def planar(self) -> Window:
        """A 1-D window as a 2-D one over a single row."""
        return Window(
            (1, *self.size), (1, *self.strides), (1, *self.dilations), ((0, 0), *self.pads)
        )

    def check(self, x: Expression) -> None:
        if x.ndim != self.rank + 2 or any(len(field) != self.rank for field in self):
            raise ShapeError(f"{self} does not fit the spatial axes of {x.shape}")
        at_least(1, min(self.size), "the size of the window")
        at_least(1, min(self.strides), "stride")
        at_least(1, min(self.dilations), "dilation")

    def output_shape(self, spatial: Shape) -> Shape:
        sizes = []
        for axis, size in enumerate(spatial):
            padded, extent = size + sum(self.pads[axis]), self.extent(axis)
            if not at_most(extent, padded):
                raise ShapeError(f"a window that spans {extent} exceeds the padded size {padded}")
            sizes.append((padded - extent) // self.strides[axis] + 1)
        return tuple(sizes)

    def input_shape(self, output: Shape) -> Shape:
        """The smallest sizes whose `output_shape` is `output`."""
        return tuple(
            (count - 1) * self.strides[axis] + self.extent(axis) - sum(self.pads[axis])
            for axis, count in enumerate(output)
        )

    def rounded_up(self) -> Window:
        """With the padding for one more, partial window, if that starts before the input's end."""
        pads = [
            (before, larger(after, smaller(after + self.strides[axis] - 1, self.extent(axis) - 1)))
            for axis, (before, after) in enumerate(self.pads)
        ]
        return self._replace(pads=pads)

    def taps(self, x: Expression, axis: int) -> Expression:
        """The coordinates [element, window] along a spatial axis of `x`; outside is padding."""
        count, size = self.output_shape(x.shape[2:])[axis], self.size[axis]
        require_table(count * size)
        stride, dilation, (before, _) = self.strides[axis], self.dilations[axis], self.pads[axis]
        dtype = index_type(count * stride + size * dilation + before)
        steps = along(cast(positions(x, size), dtype) * dilation, 0, 2)
        return steps + (cast(positions(x, count), dtype) * stride - before)

    def attributes(self) -> dict[str, Any]:
        before, after = zip(*self.pads, strict=True)
        return {
            "steps": self.strides,
            "dilations": self.dilations,
            "pad_before": before,
            "pad_after": after,
        }


def each_axis(values: Any, rank: int, name: str) -> list[Any]:
    items = list(values) if is_sequence(values) else [values]
    if len(items) not in (1, rank):
        raise ShapeError(f"{name} needs one value or {rank}, not {values}")
    return items if len(items) == rank else items * rank


def per_axis(values: Ints, rank: int, name: str, minimum: int = 1) -> Shape:
    return tuple([at_least(minimum, value, name) for value in each_axis(values, rank, name)])


def extents_per_axis(values: Ints, rank: int, name: str) -> Shape:
    """As `per_axis`, for sizes that may vary."""
    return tuple([extent_from(1, value, name) for value in each_axis(values, rank, name)])


def window_of(rank: int, size: Ints, stride: Ints, padding: Padding, dilation: Ints) -> Window:
    """A Window from PyTorch's arguments."""
    window = Window(
        per_axis(size, rank, "kernel_size"),
        per_axis(stride, rank, "stride"),
        per_axis(dilation, rank, "dilation"),
        ((0, 0),) * rank,
    )
    if not isinstance(padding, str):
        pairs = [per_axis(pad, 2, "padding", 0) for pad in each_axis(padding, rank, "padding")]
        return window._replace(pads=[(before, after) for before, after in pairs])
    require_choice(padding, ("valid", "same"), "padding")
    if padding == "valid":
        return window
    if max(window.strides) > 1:
        raise ShapeError("padding='same' needs a stride of 1; give (before, after) pairs instead")
    extents = [window.extent(axis) for axis in range(rank)]
    return window._replace(pads=[((extent - 1) // 2, extent // 2) for extent in extents])


def batched(x: Expression, rank: int, function: Callable[[Expression], Expression]) -> Expression:
    """`function` of [N, C, ...] with `rank` spatial axes, also for an `x` without the N axis."""
    if x.ndim == rank + 2:
        return function(x)
    if x.ndim != rank + 1:
        raise ShapeError(f"the input must be [N, C] or [C] and then {rank} spatial axes")
    result = function(reshaped(x, (1, *x.shape)))
    return reshaped(result, result.shape[1:])
