"""Building branches and loops. A body is traced into the graph, and then cut out of it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from .._errors import DTypeError, ShapeError
from .._graph import Expression, Graph
from .._graph.sizes import Size, from_core, same, shapes_agree
from .building import Operand, Shape, apply, filled, reshaped, tensor
from .dtypes import BOOL
from .meanings import Body, means


def _new_size(graph: Graph) -> int:
    return from_core(graph, graph._names.add(f"size#{len(graph._names.all)}"))


def _opened(graph: Graph, shape: Shape, axes: Collection[int]) -> dict[str, Any]:
    """The attributes of a value whose `axes` have sizes that only running will tell."""
    sizes = [_new_size(graph) if axis in axes else size for axis, size in enumerate(shape)]
    return {"shape": sizes, "defines": [sizes[axis] for axis in axes]}


def differing_axes(a: Expression, b: Expression, what: str) -> set[int]:
    """Raises unless the two have one type and rank."""
    if a.dtype != b.dtype:
        raise DTypeError(f"{what} must have one type, not {a.dtype} and {b.dtype}")
    if a.ndim != b.ndim:
        raise ShapeError(f"{what} must have one rank, not the shapes {a.shape} and {b.shape}")
    return {axis for axis in range(a.ndim) if not same(a.shape[axis], b.shape[axis])}


def as_flag(value: Operand, graph: Graph) -> Expression:
    flag = tensor(value, graph, BOOL)
    if not shapes_agree(flag.shape, (1,) * flag.ndim):
        raise ShapeError(f"a condition must have one element, but has the shape {flag.shape}")
    return reshaped(flag, ())


class Mark:
    """A point in the building of a graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes, self.checks = len(graph._core), graph._core.check_count

    def abandon(self) -> None:
        """Drops what was required of the sizes since, as nothing built since will be used."""
        self.graph._core.cut_branch(self.nodes, self.checks, [])


def branch(
    flag: Expression,
    first: Callable[[], Sequence[Any]],
    second: Callable[[], Sequence[Any]],
    pair: Callable[[Any, Any], Sequence[Expression]] = lambda a, b: (a, b),
) -> list[Expression]:
    """The results of `first` if `flag` is true, else those of `second`. Their sizes may differ.

    `pair` turns the two candidates for a result into Expressions.
    """
    graph = flag._graph
    start, yes = Mark(graph), first()
    middle, no = Mark(graph), second()
    if len(yes) != len(no):
        raise ShapeError(f"one branch has {len(yes)} results, and the other {len(no)}")
    pairs = [pair(a, b) for a, b in zip(yes, no, strict=True)]
    if not pairs:
        start.abandon()
        return []
    varying = [differing_axes(a, b, "the branches' results") for a, b in pairs]
    cuts = [
        graph._core.cut_branch(start.nodes, mark.checks, graph._nodes([x[side] for x in pairs]))
        for side, mark in ((1, middle), (0, start))
    ][::-1]
    operands = [flag, *[graph._node(node) for _, inputs, _ in cuts for node in inputs]]
    sizes = [size for _, _, outer in cuts for size in outer]
    step = graph._apply("if", operands, [body for body, _, _ in cuts], sizes=sizes)
    sides = [Body(start.nodes, (), tuple([x[side]._node for x in pairs])) for side in (0, 1)]
    means(step, "if", flag, traced=sides)
    return [
        apply("result", step, position=i, dtype=a.dtype, **_opened(graph, a.shape, axes))
        for i, ((a, _), axes) in enumerate(zip(pairs, varying, strict=True))
    ]


class Loop:
    """Call `carry` for each value that the loop carries, build the body on those, then `close`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._first_name = len(graph._names.all)
        self._carried: list[tuple[Expression, Expression, Collection[int]]] = []

    def carry(self, initial: Expression, varying: Collection[int] = ()) -> Expression:
        """The value as the body sees it. Its `varying` axes may change from trip to trip."""
        attributes = _opened(self._graph, initial.shape, varying)
        current = self._graph._apply("parameter", [], dtype=initial.dtype, **attributes)
        self._carried.append((initial, current, varying))
        return current

    def stack(self, row: Expression, place: Expression, rows: Expression | int) -> Expression:
        """Carries `rows`, or so many of zeros, and gives them with `row` written at `place`."""
        if not isinstance(rows, Expression):
            rows = filled(self._graph, (rows, *row.shape), 0, row.dtype)
        current = self.carry(rows)
        if same(rows.shape[0], 0):
            return current
        return apply("scatter", current, reshaped(place, (1,)), row[None], axes=(0,))

    def close(
        self, results: Sequence[Expression], trips: int | None = None, tested: bool = False
    ) -> list[Expression]:
        """The last values. If `tested`, the first one is a bool that says whether to go on."""
        graph, following = self._graph, []
        for (_, current, varying), result in zip(self._carried, results, strict=True):
            differing_axes(current, result, "a value that a loop carries")
            shape = [(result if a in varying else current).shape[a] for a in range(current.ndim)]
            if not shapes_agree(shape, result.shape):
                raise ShapeError(f"a loop must carry the shape {current.shape}, not {result.shape}")
            following.append(reshaped(result, shape))
        currents = graph._nodes([current for _, current, _ in self._carried])
        body, inputs, outer = graph._core.cut_loop_body(currents, graph._nodes(following))
        self._refuse_inner_sizes({symbol for size in outer for symbol in size.symbols})  # type: ignore[union-attr]
        operands = [initial for initial, _, _ in self._carried]
        operands += [graph._node(node) for node in inputs[len(operands) :]]
        counts = [] if trips is None else [trips]
        step = graph._apply("loop", operands, [body], sizes=outer, trips=counts, tested=tested)
        return [
            apply("result", step, position=i, dtype=x.dtype, **_opened(graph, x.shape, varying))
            for i, (x, _, varying) in enumerate(self._carried)
        ]

    def _refuse_inner_sizes(self, outer: set[int]) -> None:
        for initial, _, varying in self._carried:
            for axis, size in enumerate(initial.shape):
                symbols = (
                    size._core.symbols if isinstance(size, Size) and axis not in varying else []
                )
                if any(symbol >= self._first_name and symbol not in outer for symbol in symbols):
                    raise ShapeError(
                        f"the rows that a loop stacks cannot differ in size, as {size} may"
                    )
