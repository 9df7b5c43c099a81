"""Branches and loops. They run as such, unless they carry what a program cannot hold.

A sequence, or a rank that depends on the way taken, exists only while importing. The branch is then
chosen, or the loop unrolled, for the call at hand, and a call that goes another way is translated
again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._errors import Error, UnsupportedError
from ..._graph import Expression
from ..._graph.sizes import agree, hint, larger
from ..._ops.building import filled, read_sizes, sliced, tensor
from ..._ops.dtypes import BOOL, INT64
from ..._ops.indexing import positions
from ..._ops.regions import Loop, Mark, as_flag, branch, differing_axes
from .._ir import Body, ValueInfo
from .._limits import MAX_ITERATIONS, LimitError, check_limit
from .._registry import converts
from .._translate import Call, Value

_FIRST_CAPACITY = 16  # rows, of a stack whose length only running will tell


def _attempt(call: Call, build: Callable[[], Sequence[Expression]]) -> tuple[Value, ...] | None:
    start = Mark(call.graph)
    try:
        return tuple(map(Value.of, build()))
    except LimitError:
        raise
    except Error:
        start.abandon()
        return None


def _expressions(call: Call, values: Sequence[Value]) -> list[Expression]:
    return [call.translator.expression(value) for value in values]


def _traced(
    call: Call, body: Body, inputs: Sequence[Expression], *trip: Expression
) -> list[Expression]:
    return _expressions(call, call.run(body, [Value.of(x) for x in inputs], trips=trip))


@converts("Identity", raw=True)
def _identity(call: Call, x: Value) -> Value:
    return x


@converts("If", raw=True)
def _if(call: Call, condition: Value, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    def at_run_time() -> list[Expression]:
        return branch(
            as_flag(call.translator.expression(condition), call.graph),
            lambda: _traced(call, then_branch, ()),
            lambda: _traced(call, else_branch, ()),
        )

    if call.constant(condition) is None and (results := _attempt(call, at_run_time)):
        return results
    return tuple(call.run(then_branch if call.known(condition).item() else else_branch, ()))


@converts("Loop", raw=True)
def _loop(
    call: Call,
    trip_count: Value | None = None,
    condition: Value | None = None,
    *initial: Value,
    body: Body,
) -> tuple[Value, ...]:
    condition = condition or Value(np.array(True))
    results = _attempt(call, lambda: _looped(call, trip_count, condition, initial, body))
    return results or _unrolled(call, trip_count, condition, initial, body)


def _keeps_going(body: Body) -> bool:
    """Whether a loop's body plainly hands its condition on, or answers with a constant true."""
    name = body.outputs[0]
    for node in reversed(body.nodes):
        if node.op == "Identity" and node.outputs == (name,):
            name = node.inputs[0]
    weight = body.weights.get(name)
    return name == body.inputs[1] or bool(weight and weight.small)


def _looped(
    call: Call, trip_count: Value | None, condition: Value, initial: Sequence[Value], body: Body
) -> list[Expression]:
    """Traces the body until it is known which axes of the carried values change."""
    is_counted = trip_count is not None and _keeps_going(body) and call.constant(condition)
    states = _expressions(call, initial)
    varying: list[set[int]] = [set() for _ in states]
    while True:
        start = Mark(call.graph)
        loops = (
            _Counted(call, trip_count, states, varying)
            if is_counted and trip_count is not None
            else _Tested(call, trip_count, condition, states, varying)
        )
        going, *results = _traced(call, body, loops.inputs, loops.inputs[0])
        pairs = zip(loops.inputs[2:], results, strict=False)
        found = [axes | _changing(*pair) for axes, pair in zip(varying, pairs, strict=True)]
        if found == varying:
            return loops.close(going, results[: len(states)], results[len(states) :])
        start.abandon()
        varying = found


def _changing(current: Expression, following: Expression) -> set[int]:
    axes = differing_axes(current, following, "a value that a loop carries")
    gaps = {axis: current.shape[axis] - following.shape[axis] for axis in axes}
    return {axis for axis, gap in gaps.items() if hint(gap) != 0 or not agree(gap, 0)}


class _Counted:
    """A loop whose trips are known before it starts, so that the host need not watch it."""

    def __init__(
        self, call: Call, trip_count: Value, states: list[Expression], varying: list[set[int]]
    ) -> None:
        self._trips = larger(call.known(trip_count).item(), 0)
        self._loop = loop = Loop(call.graph)
        self.inputs = [loop.carry(tensor(0, call.graph, INT64)), tensor(True, call.graph)]
        self.inputs += map(loop.carry, states, varying)

    def close(
        self, going: Expression, states: list[Expression], rows: list[Expression]
    ) -> list[Expression]:
        place = self.inputs[0]
        stacks = [self._loop.stack(row, place, self._trips) for row in rows]
        return self._loop.close([place + 1, *states, *stacks], self._trips)[1:]


class _Tested:
    """A loop that may stop on any trip. It runs inside another, which doubles its full stacks."""

    def __init__(
        self,
        call: Call,
        trip_count: Value | None,
        condition: Value,
        states: list[Expression],
        varying: list[set[int]],
    ) -> None:
        self._graph = graph = call.graph
        self._limit = call.translator.expression(trip_count).reshape(()) if trip_count else None
        self._outer, self._inner = Loop(graph), Loop(graph)
        first = tensor(0, graph, INT64)
        initial = [self._goes_on(call.translator.expression(condition), first), first, *states]
        axes = [set(), set(), *varying]
        outer = list(map(self._outer.carry, initial, axes))
        _, place, *current = map(self._inner.carry, outer, axes)
        self.inputs = [place, tensor(True, graph, BOOL), *current]

    def _goes_on(self, going: Expression, place: Expression) -> Expression:
        flag = as_flag(going, self._graph)
        return flag if self._limit is None else flag & (place < self._limit)

    def close(
        self, going: Expression, states: list[Expression], rows: list[Expression]
    ) -> list[Expression]:
        place, stacks, more = self.inputs[0], [], None
        for row in rows:
            full = self._outer.carry(filled(self._graph, (0, *row.shape), 0, row.dtype), [0])
            more = larger(full.shape[0], _FIRST_CAPACITY)
            room = filled(self._graph, (more, *row.shape), 0, row.dtype)
            stacks.append(self._inner.stack(row, place, ops.concatenate([full, room])))
        results = [self._goes_on(going, place + 1), place + 1, *states, *stacks]
        results = self._inner.close(results, more, tested=True)
        _, trips, *last = self._outer.close(results, tested=True)
        count = read_sizes(trips, "trips", low=0)[0] if rows else 0
        return [*last[: len(states)], *[sliced(x, 0, 0, count) for x in last[len(states) :]]]


def _unrolled(
    call: Call, trip_count: Value | None, condition: Value, initial: Sequence[Value], body: Body
) -> tuple[Value, ...]:
    limit = np.inf if trip_count is None else int(call.known(trip_count).item())
    going = bool(call.known(condition).item())
    may_stop_early = not _keeps_going(body)
    repeats = 1 if may_stop_early or not going else limit
    check_limit(repeats, MAX_ITERATIONS, "iterations")
    carried = list(initial)
    rows: list[list[Value]] = []
    while going and len(rows) < limit:
        check_limit(len(rows) + 1, MAX_ITERATIONS, "iterations")
        counters = Value(np.array(len(rows), np.int64)), Value(np.array(True))
        proceed, *results = call.run(body, [*counters, *carried], int(repeats))
        carried = results[: len(initial)]
        rows.append(results[len(initial) :])
        if may_stop_early:
            going = bool(call.known(proceed).item())
    infos = body.output_infos[1 + len(initial) :]
    stacks = [_stack(call, [row[i] for row in rows], info) for i, info in enumerate(infos)]
    return (*carried, *stacks)


def _stack(call: Call, items: Sequence[Value], info: ValueInfo) -> Value:
    if items:
        return call.apply("ConcatFromSequence", Value(items=tuple(items)), axis=0, new_axis=1)[0]
    if info.dtype is None:
        raise UnsupportedError("a loop that never runs needs declared types for its scan outputs")
    shape = [size if isinstance(size, int) else 0 for size in info.shape or ()]
    return Value(np.empty([0, *shape], info.dtype))


@converts("Scan")
def _scan(
    call: Call, *inputs: Any, body: Body, num_scan_inputs: int, **options: Sequence[int]
) -> tuple[Expression, ...]:
    if call.node.opset >= 9:
        return _scanned(call, inputs, body, num_scan_inputs, **options)
    # Opset 8 begins with the sequence lengths, and gives everything a leading batch axis.
    if inputs[0] is not None:
        raise UnsupportedError("opset 8's sequence_lens is not implemented")
    directions = options.get("directions", ())

    def one(_: None, items: Sequence[Expression]) -> tuple[None, tuple[Expression, ...]]:
        return None, _scanned(call, items, body, num_scan_inputs, scan_input_directions=directions)

    return tuple(ops.scan(one, None, inputs[1:])[1])


def _scanned(
    call: Call,
    inputs: Sequence[Expression],
    body: Body,
    scanned: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Expression, ...]:
    def setting(values: Sequence[int], i: int) -> int:
        return values[i] if values else 0

    def directed(x: Expression, directions: Sequence[int], i: int) -> Expression:
        return x[::-1] if setting(directions, i) else x

    def step(states: list[Expression], items: list[Expression]) -> tuple[Any, Any]:
        results = _traced(call, body, [*states, *items[:scanned]], *items[scanned:])
        return results[: len(states)], results[len(states) :]

    columns = [
        directed(ops.moveaxis(x, setting(scan_input_axes, i), 0), scan_input_directions, i)
        for i, x in enumerate(inputs[-scanned:])
    ]
    if call.translator.source.is_random:
        columns.append(positions(columns[0], columns[0].shape[0]))
    states, stacks = ops.scan(step, list(inputs[:-scanned]), columns)
    return *states, *[
        ops.moveaxis(directed(x, scan_output_directions, i), 0, setting(scan_output_axes, i))
        for i, x in enumerate(stacks)
    ]
