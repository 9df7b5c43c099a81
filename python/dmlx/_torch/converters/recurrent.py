"""Recurrent layers, as loops. PyTorch would unroll them for one length."""

from __future__ import annotations

from functools import partial
from typing import Any

from ... import _ops as ops
from ..._errors import UnsupportedError
from ..registry import Converter, table

RECURRENT: dict[str, Converter] = {
    "lstm": ops.lstm,
    "gru": ops.gru,
    "rnn_tanh": ops.rnn,
    "rnn_relu": partial(ops.rnn, nonlinearity="relu"),
}


def _stack(layer: Converter, x: Any, hx: Any, parameters: list[Any], *options: Any) -> Any:
    """All the layers and directions of one module."""
    has_biases, depth, dropout, train, bidirectional, batch_first = options
    each, directions = 4 if has_biases else 2, 1 + bidirectional
    if train and dropout and depth > 1:
        raise UnsupportedError("a recurrent layer cannot have dropout: call the module's eval()")
    if len(parameters) != each * depth * directions:
        raise UnsupportedError("an LSTM cannot have a proj_size")
    is_pair, finals = isinstance(hx, list), []
    for level in range(depth):
        outputs = []
        for direction in range(directions):
            i = level * directions + direction
            state = (hx[0][i], hx[1][i]) if is_pair else hx[i]
            weights = parameters[each * i : each * (i + 1)]
            y, last = layer(x, *weights, hx=state, batch_first=batch_first, reverse=direction == 1)
            outputs.append(y)
            finals.append(last if is_pair else (last,))
        x = ops.concatenate(outputs, -1)
    return x, *[ops.stack(parts) for parts in zip(*finals, strict=True)]


def lstm_layer(x: Any, *others: Any) -> Any:
    """One layer and direction, as `torch.compile` hands them over."""
    *weights, hidden, memory, reverse, has_biases = others
    state = ops.reshape(hidden, hidden.shape[-2:]), ops.reshape(memory, memory.shape[-2:])
    y, last = ops.lstm(x, *weights[: 4 if has_biases else 2], hx=state, reverse=reverse)
    return y, *[ops.reshape(part, hidden.shape) for part in last]


def _lstm_with_workspace(x: Any, *others: Any) -> Any:
    *tensors, reverse, _, _, _, _, has_biases, _, _, _ = others
    return *lstm_layer(x, *tensors, reverse, has_biases), ops.zeros_like(x, shape=(0,))


table({f"{name}.input": partial(_stack, layer) for name, layer in RECURRENT.items()})
table({"mkldnn_rnn_layer": _lstm_with_workspace})
