"""The table of reverse rules, and what a rule is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from .._graph import Expression


class Step(NamedTuple):
    """One operator of the forward computation. Attributes that have their defaults are absent."""

    op: str
    operands: list[Expression]
    result: Expression
    attributes: dict[str, Any]
    wanted: list[bool]  # for each operand, whether anything will read its gradient


Gradients: TypeAlias = Sequence[Expression | None]
# From the gradient of a step's result to those of its operands. None stands for zeros, and may
# stand for one that is not wanted. A branch or a loop is given a dict, by its results' positions.
Rule: TypeAlias = Callable[[Step, Any], Gradients]

RULES: dict[str, Rule] = {}
# These are constant between their jumps.
FLAT = frozenset({"sign", "floor", "ceil", "trunc", "rint", "floor_divide", "stop_gradient"})

_Rule = TypeVar("_Rule", bound=Rule)


def rule(*ops: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register
