"""The gated recurrent unit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .. import _ops as ops
from .._errors import ArgumentError, ShapeError
from .._graph import Expression as Value
from .._ops.building import operator, require_shape
from .._ops.recurrent import gru_cell, recur
from ._activations import FusedActivation
from ._enums import OutputOptions, RecurrentNetworkDirection, member
from ._expression import Buffers, Expression, node_of, record_all, require_one_type


@dataclass
class GRUOutputs:
    """The results of `gru`: [steps, directions, N, H] and [1, directions, N, H]."""

    sequence: Expression
    single: Expression


def _reset_gate_first(rows: Value) -> Value:
    update, reset, new = ops.split(rows, 3)
    return ops.concatenate([reset, update, new])


def _require_sizes(directions: int, x: Value, *operands: Value | None) -> None:
    if x.ndim != 4 or x.shape[0] != 1:
        raise ShapeError(f"the input must be [1, steps, batch, features], not {x.shape}")
    assert operands[1] is not None
    batch, features, hidden = *x.shape[2:], operands[1].shape[-1]
    expected = {
        "weight": (1, directions, 3 * hidden, features),
        "recurrence": (1, directions, 3 * hidden, hidden),
        "bias": (1, 1, directions, 6 * hidden),
        "hidden_init": (1, directions, batch, hidden),
        "sequence_lengths": (1, 1, 1, batch),
    }
    for operand, (name, shape) in zip(operands, expected.items(), strict=True):
        if operand is not None:
            require_shape(operand, shape, name)


@operator
def gru(
    input: Expression,
    weight: Expression,
    recurrence: Expression,
    bias: Expression | None = None,
    hidden_init: Expression | None = None,
    sequence_lengths: Expression | None = None,
    activation_descs: Sequence[FusedActivation] = (),
    direction: RecurrentNetworkDirection = RecurrentNetworkDirection.FORWARD,
    linear_before_reset: bool = True,
    output_options: OutputOptions = OutputOptions.Both,
) -> GRUOutputs:
    """One GRU layer over `input` [1, steps, N, I], with the gates update, reset and hidden.

    For D directions, `weight` is [1, D, 3H, I], `recurrence` [1, D, 3H, H], `bias` [1, 1, D, 6H],
    `hidden_init` [1, D, N, H] and `sequence_lengths` [1, 1, 1, N]. Each direction takes two
    activations: the gates', then the hidden state's.
    """
    node_of(weight), node_of(recurrence)
    require_one_type(input, weight, recurrence, bias, hidden_init)
    reversals = ([False], [True], [False, True])[member(RecurrentNetworkDirection, direction)]
    options = member(OutputOptions, output_options)
    functions = [activation._apply for activation in activation_descs]
    if len(functions) != 2 * len(reversals):
        raise ArgumentError(f"needs {2 * len(reversals)} activations, not {len(functions)}")

    def layer(
        x: Value, w: Value, r: Value, b: Value | None, first: Value | None, lengths: Value | None
    ) -> Buffers:
        _require_sizes(len(reversals), x, w, r, b, first, lengths)
        ends = None if lengths is None else lengths.ravel()
        sequences, states = [], []
        for d, reverse in enumerate(reversals):
            cell = gru_cell(functions[2 * d], functions[2 * d + 1], bool(linear_before_reset))
            b_w, b_r = (
                (None, None) if b is None else map(_reset_gate_first, ops.split(b[0, 0, d], 2))
            )
            weights = (_reset_gate_first(w[0, d]), _reset_gate_first(r[0, d]), b_w, b_r)
            start = None if first is None else first[0, d]
            sequence, [state] = recur(cell, x[0], [start], weights, reverse, ends)
            sequences.append(sequence)
            states.append(state)
        return ops.stack(sequences, 1), ops.stack(states)[None]

    sequence, single = record_all(
        layer, input, weight, recurrence, bias, hidden_init, sequence_lengths
    )
    return GRUOutputs(
        Expression() if options is OutputOptions.Single else sequence,
        Expression() if options is OutputOptions.Sequence else single,
    )
