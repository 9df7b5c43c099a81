"""Recurrent layers. Weights and gate orders are those of `torch.nn`'s layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import same
from .activations import relu, sigmoid
from .building import (
    Operand,
    graph_of,
    operator,
    require_choice,
    require_float,
    require_shape,
    tensor,
)
from .control import scan
from .indexing import positions
from .logic import where
from .movement import split, zeros_like
from .products import linear
from .transcendental import tanh
from .views import swapaxes

Activation: TypeAlias = Callable[[Expression], Expression]
State: TypeAlias = tuple[Expression, ...]
# weight_ih [gates * H, I], weight_hh [gates * H, H], and their biases [gates * H].
Weights: TypeAlias = tuple[Operand, Operand, Operand | None, Operand | None]


class Cell(NamedTuple):
    """`step(projected input, state, weight_hh, bias_hh)` gives the next state, output first."""

    gates: int
    step: Callable[[Expression, State, Expression, Expression | None], State]
    adds_biases: bool = True  # so that bias_hh may join bias_ih, outside the loop


def rnn_cell(activation: Activation = tanh) -> Cell:
    return Cell(1, lambda x, state, weight, bias: (activation(x + linear(state[0], weight, bias)),))


def gru_cell(
    f: Activation = sigmoid, g: Activation = tanh, linear_before_reset: bool = True
) -> Cell:
    """The gates are reset, update and new."""

    def step(x: Expression, state: State, weight: Expression, bias: Expression | None) -> State:
        [h] = state
        cut = 2 * h.shape[-1]

        def project(v: Expression, rows: slice) -> Expression:
            return linear(v, weight[rows], None if bias is None else bias[rows])

        hidden = linear(h, weight, bias) if linear_before_reset else project(h, slice(cut))
        reset, update = split(f(x[:, :cut] + hidden[:, :cut]), 2, 1)
        if linear_before_reset:
            new = g(x[:, cut:] + reset * hidden[:, cut:])
        else:
            new = g(x[:, cut:] + project(reset * h, slice(cut, None)))
        return (new + update * (h - new),)

    return Cell(3, step, adds_biases=False)


def lstm_cell(
    f: Activation = sigmoid,
    g: Activation = tanh,
    h: Activation = tanh,
    peepholes: Sequence[Operand] | None = None,
    couple: bool = False,
) -> Cell:
    """The gates are input, forget, cell and output; peepholes are for input, forget and output."""

    def gate(x: Expression, memory: Expression, which: int) -> Expression:
        return f(x if peepholes is None else x + memory * peepholes[which])

    def step(x: Expression, state: State, weight: Expression, bias: Expression | None) -> State:
        hidden, memory = state
        enter, forget, cell, leave = split(x + linear(hidden, weight, bias), 4, 1)
        enter = gate(enter, memory, 0)
        memory = (1 - enter if couple else gate(forget, memory, 1)) * memory + enter * g(cell)
        return gate(leave, memory, 2) * h(memory), memory

    return Cell(4, step)


def recur(
    cell: Cell,
    x: Expression,
    state: Sequence[Operand | None],
    weights: Weights,
    reverse: bool = False,
    lengths: Operand | None = None,
) -> tuple[Expression, State]:
    """The outputs [T, N, H] for x [T, N, I], and the last state. None in `state` is zeros."""
    if x.ndim != 3 or same(x.shape[0], 0):
        raise ShapeError(f"the input must be [steps, batch, features] with steps, not {x.shape}")

    def parameter(value: Operand, shape: tuple[int, ...], name: str) -> Expression:
        return require_shape(tensor(value, x._graph, require_float(x).dtype), shape, name)

    recurrent = tensor(weights[1], x._graph, x.dtype)
    width = recurrent.shape[-1] if recurrent.ndim else 0
    rows, shape = cell.gates * width, (x.shape[1], width)
    require_shape(recurrent, (rows, width), "weight_hh")
    biases = [None if bias is None else parameter(bias, (rows,), "a bias") for bias in weights[2:]]
    if cell.adds_biases and biases[1] is not None:
        biases = [biases[1] if biases[0] is None else biases[0] + biases[1], None]
    projected = linear(x, parameter(weights[0], (rows, x.shape[2]), "weight_ih"), biases[0])
    zeros = zeros_like(x, shape=shape)
    current = tuple([zeros if s is None else parameter(s, shape, "the state") for s in state])
    ends = (
        None if lengths is None else require_shape(tensor(lengths, x._graph), shape[:1], "lengths")
    )

    def advance(
        state: State, item: tuple[Expression, Expression | None]
    ) -> tuple[State, Expression]:
        following, active = cell.step(item[0], state, recurrent, biases[1]), item[1]
        if active is not None:
            following = tuple([where(active, *pair) for pair in zip(following, state, strict=True)])
        return following, following[0]

    actives = None if ends is None else positions(x, x.shape[0])[:, None, None] < ends[:, None]
    last, outputs = scan(advance, current, (projected, actives), reverse=reverse)
    return outputs if actives is None else where(actives, outputs, 0), last


def _layer(
    cell: Cell,
    x: Operand,
    state: Sequence[Operand | None],
    weights: Weights,
    batch_first: bool,
    reverse: bool,
    lengths: Operand | None,
) -> tuple[Expression, State]:
    x = tensor(x, graph_of(x, *weights))
    y, last = recur(cell, swapaxes(x, 0, 1) if batch_first else x, state, weights, reverse, lengths)
    return swapaxes(y, 0, 1) if batch_first else y, last


@operator
def rnn(
    x: Operand,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand | None = None,
    bias_hh: Operand | None = None,
    *,
    hx: Operand | None = None,
    nonlinearity: str = "tanh",
    batch_first: bool = False,
    reverse: bool = False,
    lengths: Operand | None = None,
) -> tuple[Expression, Expression]:
    """One layer and direction of `torch.nn.RNN`: the outputs [T, N, H] and the last state [N, H].

    x is [T, N, I], and `hx` is the first state, by default zeros.
    `reverse` runs from the last step to the first. Past its entry in `lengths` [N], a sequence
    keeps its state and gives zeros.

    >>> x = constant([[[1.0]], [[2.0]]])
    >>> run(dmlx.rnn(x, [[1.0]], [[10.0]], nonlinearity="relu")[0])
    [[[1.0]], [[12.0]]]
    """
    require_choice(nonlinearity, ("tanh", "relu"), "nonlinearity")
    cell = rnn_cell(tanh if nonlinearity == "tanh" else relu)
    weights = (weight_ih, weight_hh, bias_ih, bias_hh)
    y, [h] = _layer(cell, x, [hx], weights, batch_first, reverse, lengths)
    return y, h


@operator
def gru(
    x: Operand,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand | None = None,
    bias_hh: Operand | None = None,
    *,
    hx: Operand | None = None,
    batch_first: bool = False,
    reverse: bool = False,
    lengths: Operand | None = None,
) -> tuple[Expression, Expression]:
    """One layer and direction of `torch.nn.GRU`, with the arguments and results of `rnn`."""
    weights = (weight_ih, weight_hh, bias_ih, bias_hh)
    y, [h] = _layer(gru_cell(), x, [hx], weights, batch_first, reverse, lengths)
    return y, h


@operator
def lstm(
    x: Operand,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand | None = None,
    bias_hh: Operand | None = None,
    *,
    hx: tuple[Operand, Operand] | None = None,
    batch_first: bool = False,
    reverse: bool = False,
    lengths: Operand | None = None,
) -> tuple[Expression, tuple[Expression, Expression]]:
    """One layer and direction of `torch.nn.LSTM`. As `rnn`, but a state is the pair (h, c)."""
    if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
        raise ShapeError("hx must be the pair (h, c)")
    weights = (weight_ih, weight_hh, bias_ih, bias_hh)
    y, [h, c] = _layer(lstm_cell(), x, hx or (None, None), weights, batch_first, reverse, lengths)
    return y, (h, c)
