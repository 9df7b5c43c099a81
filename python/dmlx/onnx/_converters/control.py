"""Branches and loops, which are decided and unrolled while a model is specialised."""

from collections.abc import Sequence

import numpy as np

from ..._errors import ShapeError, UnsupportedError
from ..._ops.building import axis_index
from .._ir import SMALL, Body, ValueInfo
from .._limits import MAX_ITERATIONS, check_limit
from .._registry import converts
from .._translate import Call, Value


@converts("Identity", raw=True)
def _identity(call: Call, x: Value) -> Value:
    return x


@converts("If", raw=True)
def _if(call: Call, condition: Value, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    return tuple(call.run(then_branch if call.known(condition).item() else else_branch, ()))


@converts("Loop", raw=True)
def _loop(
    call: Call,
    trip_count: Value | None = None,
    condition: Value | None = None,
    *initial: Value,
    body: Body,
) -> tuple[Value, ...]:
    limit = np.inf if trip_count is None else call.known(trip_count).item()
    going = condition is None or bool(call.known(condition).item())
    may_stop_early = condition is not None and not _keeps_going(body)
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
            _settle(call, carried)
    infos = body.output_infos[1 + len(initial) :]
    stacks = [_stack(call, [row[i] for row in rows], 0, info) for i, info in enumerate(infos)]
    return (*carried, *stacks)


def _keeps_going(body: Body) -> bool:
    """Whether a loop's body plainly hands its condition on, or answers with a constant true."""
    name = body.outputs[0]
    for node in reversed(body.nodes):
        if node.op == "Identity" and node.outputs == (name,):
            name = node.inputs[0]
    weight = body.weights.get(name)
    return name == body.inputs[1] or bool(weight and weight.small)


def _settle(call: Call, values: Sequence[Value]) -> None:
    """Computes small constants now, lest each test of the condition start from iteration 0."""
    for value in values:
        if value.expression is not None and not value.sources and value.expression.size <= SMALL:
            call.known(value)
            value.expression = None


def _stack(call: Call, items: Sequence[Value], axis: int, info: ValueInfo) -> Value:
    if items:
        return call.apply("ConcatFromSequence", Value(items=tuple(items)), axis=axis, new_axis=1)[0]
    if info.dtype is None:
        raise UnsupportedError("a loop that never runs needs declared types for its scan outputs")
    shape = [size if isinstance(size, int) else 0 for size in info.shape or ()]
    shape.insert(axis_index(axis, len(shape) + 1), 0)
    return Value(np.empty(shape, info.dtype))


@converts("Scan", raw=True)
def _scan(
    call: Call, *inputs: Value, body: Body, num_scan_inputs: int, **options: Sequence[int]
) -> tuple[Value, ...]:
    if call.node.opset >= 9:
        return _unroll_scan(call, inputs, body, num_scan_inputs, **options)
    # Opset 8 begins with the sequence lengths, and gives everything a leading batch axis.
    if inputs[0] is not None:
        raise UnsupportedError("opset 8's sequence_lens is not implemented")
    batch = zip(*(_unstack(call, value, 0) for value in inputs[1:]), strict=True)
    directions = options.get("directions", ())
    rows = [
        _unroll_scan(call, items, body, num_scan_inputs, scan_input_directions=directions)
        for items in batch
    ]
    infos = enumerate(body.output_infos)
    return tuple(_stack(call, [row[i] for row in rows], 0, info) for i, info in infos)


def _unroll_scan(
    call: Call,
    inputs: Sequence[Value],
    body: Body,
    scanned: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    def setting(values: Sequence[int], i: int) -> int:
        return values[i] if values else 0

    def directed(items: Sequence[Value], directions: Sequence[int], i: int) -> Sequence[Value]:
        return items[::-1] if setting(directions, i) else items

    states = list(inputs[:-scanned])
    columns = [
        directed(_unstack(call, value, setting(scan_input_axes, i)), scan_input_directions, i)
        for i, value in enumerate(inputs[-scanned:])
    ]
    if len(lengths := sorted(set(map(len, columns)))) != 1:
        raise ShapeError(f"the scanned inputs have the different lengths {lengths}")
    rows = []
    for items in zip(*columns, strict=True):
        results = call.run(body, [*states, *items], lengths[0])
        states = results[: len(states)]
        rows.append(results[len(states) :])
    stacks = []
    for i, info in enumerate(body.output_infos[len(states) :]):
        column = directed([row[i] for row in rows], scan_output_directions, i)
        stacks.append(_stack(call, column, setting(scan_output_axes, i), info))
    return (*states, *stacks)


def _unstack(call: Call, value: Value, axis: int) -> Sequence[Value]:
    return call.apply("SplitToSequence", value, axis=axis, keepdims=0)[0].items or ()
