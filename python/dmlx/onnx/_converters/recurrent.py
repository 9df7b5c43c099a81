"""RNN, GRU and LSTM."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ... import _ops as ops
from ..._ops import recurrent
from .._registry import CONVERTERS, Operand, converts
from .._schemas import definition
from .._translate import Call
from .common import at, one_of

_STANDARD = "Relu Tanh Sigmoid LeakyRelu ThresholdedRelu HardSigmoid Elu Softsign Softplus"
_ACTIVATIONS = {name.lower(): name for name in _STANDARD.split()}
_WITH_TWO_PARAMETERS: dict[str, Callable[[Operand, float, float], Operand]] = {
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "scaledtanh": lambda x, alpha, beta: alpha * ops.tanh(beta * x),
}


class _Layer(NamedTuple):
    gates: tuple[int, ...]  # for each gate of dmlx's cell, its position among ONNX's
    activations: tuple[str, ...]
    states: int


_LAYERS = {
    "RNN": _Layer((0,), ("Tanh",), 1),
    "GRU": _Layer((1, 0, 2), ("Sigmoid", "Tanh"), 1),
    "LSTM": _Layer((0, 2, 3, 1), ("Sigmoid", "Tanh", "Tanh"), 2),
}


def _activation(
    call: Call, name: str, parameters: dict[str, Iterator[float]], clip: float | None
) -> recurrent.Activation:
    """Takes as many of the `parameters`, alpha and beta, as the function `name` has."""
    one_of("an activation", name, [*_ACTIVATIONS, *_WITH_TWO_PARAMETERS])
    defaults = {"alpha": 1.0, "beta": 0.0}
    if name in _ACTIVATIONS:
        defaults = definition(_ACTIVATIONS[name], 10).defaults
    values = {key: next(parameters[key], default) for key, default in defaults.items()}

    def activation(x: Operand) -> Operand:
        x = x if clip is None else ops.clip(x, -clip, clip)
        if name in _ACTIVATIONS:
            return CONVERTERS[_ACTIVATIONS[name]].function(call, x, **values)
        return _WITH_TWO_PARAMETERS[name](x, values["alpha"], values["beta"])

    return activation


def _cell(call: Call, functions: Sequence[recurrent.Activation], peepholes: Any) -> recurrent.Cell:
    if call.node.op == "RNN":
        return recurrent.rnn_cell(functions[0])
    if call.node.op == "GRU":
        f, g = functions
        return recurrent.gru_cell(f, g, bool(call.attributes["linear_before_reset"]))
    if peepholes is not None:
        enter, leave, forget = ops.split(peepholes, 3)
        peepholes = enter, forget, leave
    f, g, h = functions
    return recurrent.lstm_cell(f, g, h, peepholes, bool(call.attributes["input_forget"]))


def _with_rounded_state(cell: recurrent.Cell, rounded: recurrent.Activation) -> recurrent.Cell:
    return cell._replace(step=lambda x, s, *rest: cell.step(x, (rounded(s[0]), *s[1:]), *rest))


def _reordered(x: Operand, gates: Sequence[int]) -> Operand:
    parts = ops.split(x, len(gates))
    return ops.concatenate([parts[gate] for gate in gates])


@converts(*_LAYERS)
def _recurrent_layer(
    call: Call,
    x: Operand,
    w: Operand,
    r: Operand,
    b: Operand = None,
    lengths: Operand = None,
    initial_h: Operand = None,
    initial_c: Operand = None,
    peepholes: Operand = None,
    *,
    direction: str,
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    rounded: recurrent.Activation | None = None,  # no attribute: see DynamicQuantizeLSTM
    **_of_the_cell: int,
) -> tuple[Operand, ...]:
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    one_of("direction", direction, directions)
    layer = _LAYERS[call.node.op]
    names = iter(activations or 2 * layer.activations)
    parameters = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    steps = ops.swapaxes(x, 0, 1) if layout else x
    clips = (clip, clip, None)  # ONNX Runtime clips the gates, but not an LSTM's memory
    outputs, states = [], []
    for i, reverse in enumerate(directions[direction]):
        functions = [
            _activation(call, next(names, name).lower(), parameters, bound)
            for name, bound in zip(layer.activations, clips, strict=False)
        ]
        cell = _cell(call, functions, None if peepholes is None else peepholes[i])
        cell = cell if rounded is None else _with_rounded_state(cell, rounded)
        given = (w[i], r[i], *([None, None] if b is None else ops.split(b[i], 2)))
        weights: Any = tuple(None if p is None else _reordered(p, layer.gates) for p in given)
        initial = [None if s is None else at(s, layout, i) for s in (initial_h, initial_c)]
        y, last = recurrent.recur(cell, steps, initial[: layer.states], weights, reverse, lengths)
        outputs.append(ops.swapaxes(y, 0, 1) if layout else y)
        states.append(last)
    finals = (ops.stack(state, layout) for state in zip(*states, strict=True))
    return ops.stack(outputs, 1 + layout), *finals
