"""Rules of branches and loops. Each builds its bodies again, with their reverse passes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from .. import _ops as ops
from .._errors import UnsupportedError
from .._graph import Expression
from .._ops.building import reshaped
from .._ops.dtypes import is_float
from .._ops.meanings import Body
from .._ops.regions import branch
from .nodes import replayed, require_settled_sizes
from .reverse import vjp, zeros
from .rules import Gradients, Step, rule


def _through(
    body: Body,
    arguments: Sequence[Expression],
    chosen: Sequence[int],
    given: dict[int, Expression],
) -> tuple[Expression, ...]:
    """The gradients of the chosen arguments, from those of the results at the given positions."""

    def function(*varied: Expression) -> list[Expression]:
        changed = dict(zip(chosen, varied, strict=True))
        values = [changed.get(i, x) for i, x in enumerate(arguments)]
        return replayed(arguments[0]._graph, body, values)

    results, pullback = vjp(function, *[arguments[i] for i in chosen])
    return pullback(
        [reshaped(given[i], y.shape) if i in given else None for i, y in enumerate(results)]
    )


@rule("if")
def _branch(step: Step, given: dict[int, Expression]) -> Gradients:
    flag, *outer = step.operands
    require_settled_sizes(flag._graph, step.result._node)
    chosen = [i for i, wanted in enumerate(step.wanted[1:]) if wanted]
    yes, no = step.attributes["bodies"]
    parts = branch(
        flag,
        lambda: _through(yes, outer, chosen, given),
        lambda: _through(no, outer, chosen, given),
    )
    found = dict(zip(chosen, parts, strict=True))
    return [None, *[found.get(i) for i in range(len(outer))]]


@rule("scan")
def _scan(step: Step, given: dict[int, Expression]) -> Gradients:
    """Runs forward again to keep each trip's state, and then takes the trips from the last.

    The operands are the first state, the scanned inputs and the outer values. The results are the
    counter, the last state and the stacked outputs.
    """
    graph, operands = step.result._graph, step.operands
    require_settled_sizes(graph, step.result._node)
    [body], trips, reverse = [step.attributes[name] for name in ("bodies", "trips", "reverse")]
    states = step.attributes["states"]
    scanned = states + step.attributes["columns"]
    initial, columns, outer = operands[:states], operands[states:scanned], operands[scanned:]

    def forward(state: list[Expression], rows: list[Expression]) -> tuple[Any, Any]:
        return replayed(graph, body, [*state, *rows, *outer])[:states], state

    history = ops.scan(forward, initial, columns, trips, reverse)[1] if states else []
    carried = [i for i in range(states) if is_float(operands[i].dtype)]
    stacked = [i for i in range(states, scanned) if step.wanted[i]]
    summed = [i for i in range(scanned, len(operands)) if step.wanted[i]]
    chosen = carried + stacked + summed

    def backward(totals: dict[int, Expression], rows: Any) -> tuple[Any, Any]:
        state, inputs, of_outputs = rows
        of_results = {i: totals[i] for i in carried} | of_outputs
        parts = _through(body, [*state, *inputs, *outer], chosen, of_results)
        found = dict(zip(chosen, parts, strict=True))
        following = {i: found[i] for i in carried} | {i: totals[i] + found[i] for i in summed}
        return following, {i: found[i] for i in stacked}

    last = {i: zeros(operands[i]) for i in carried + summed}
    last |= {i - 1: g for i, g in given.items() if i <= states}
    of_stacks = {i - 1: g for i, g in given.items() if i > states}
    totals, stacks = ops.scan(backward, last, (history, columns, of_stacks), trips, not reverse)
    return [totals.get(i, stacks.get(i)) for i in range(len(operands))]


@rule("loop")
def _loop(step: Step, given: dict[int, Expression]) -> NoReturn:
    raise UnsupportedError(
        "cannot differentiate while_loop, whose number of trips is not known when it starts; "
        "use scan, or put what the loop reads in stop_gradient"
    )
