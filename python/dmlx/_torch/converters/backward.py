"""Backward operators that PyTorch does not break down, as pullbacks of the forward ones."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ... import _ops as ops
from ..._autodiff import vjp
from ..._ops.building import reshaped
from ..registry import Converter, table
from .layers import attend, distances, pairwise_distances
from .recurrent import lstm_layer
from .shapes import pad
from .windows import RESIZING, convolution, grid_sample, pooling, resize


def _convolution(grad: Any, x: Any, weight: Any, bias_sizes: Any, *options: Any) -> Any:
    _, pullback = vjp(lambda x, w: convolution(x, w, None, *options[:-1]), x, weight)
    return *pullback(grad), ops.sum(grad, (0, *range(2, grad.ndim)))


def _attention(
    grad: Any, q: Any, k: Any, v: Any, out: Any, logsumexp: Any, *options: Any, **named: Any
) -> Any:
    return vjp(lambda *qkv: attend(*qkv, *options, **named), q, k, v)[1](grad)


def _weight_norm(grad: Any, v: Any, g: Any, norms: Any, dim: int) -> Any:
    others = tuple([axis for axis in range(v.ndim) if axis != dim % v.ndim])
    return vjp(lambda v, g: v * (g / ops.vector_norm(v, axis=others, keepdims=True)), v, g)[1](grad)


def _of_first(forward: Converter) -> Converter:
    return lambda grad, x, *options: vjp(lambda v: forward(v, *options), x)[1](grad)[0]


def _adaptive_mean(rank: int, grad: Any, x: Any) -> Any:
    return _of_first(pooling(f"adaptive_avg_pool{rank}d"))(grad, x, grad.shape[-rank:])


def _maxima(rank: int, grad: Any, x: Any, *options: Any) -> Any:
    """The forward pass has saved where they are, as the last argument."""

    def planes(y: Any) -> Any:
        return reshaped(y, (math.prod(y.shape[:-rank]), math.prod(y.shape[-rank:])))

    total = ops.scatter_add(ops.zeros_like(planes(x)), 1, planes(options[-1]), planes(grad))
    return reshaped(total, x.shape)


def _resize(how: Any, grad: Any, size: Any, input_size: Any, *options: Any) -> Any:
    x = ops.zeros_like(grad, shape=input_size)  # any will do, as resizing is linear
    return _of_first(partial(resize, *how))(grad, x, size, *options)


def _grid_sample(grad: Any, x: Any, grid: Any, *options: Any) -> Any:
    return vjp(lambda x, grid: grid_sample(x, grid, *options[:-1]), x, grid)[1](grad)


def _distances(grad: Any, a: Any, b: Any, p: float, result: Any) -> Any:
    a = ops.broadcast_to(a, (*grad.shape[:-1], a.shape[-1]))  # autograd sums over the batch
    return _of_first(distances)(grad, a, b, p)


def _masked_scatter(grad: Any, mask: Any, sizes: list[int]) -> Any:
    count, mask = math.prod(sizes), ops.ravel(ops.broadcast_to(mask, grad.shape))
    places = ops.where(mask, ops.cumsum(mask, dtype="int32") - 1, count)
    taken = ops.index_copy(ops.zeros_like(grad, shape=(count + 1,)), 0, places, ops.ravel(grad))
    return reshaped(taken[:count], sizes)


def _lstm(*arguments: Any) -> Any:
    """The inputs, the three results and their gradients come before the options."""
    inputs, grads, (reverse, _, _, _, has_biases, *_) = (
        arguments[:7],
        arguments[10:13],
        arguments[13:],
    )
    return vjp(lambda *given: lstm_layer(*given, reverse, has_biases), *inputs)[1](grads)


def _shrink(grad: Any, x: Any, bound: float) -> Any:
    return ops.where(abs(x) <= bound, 0, grad)


table(
    {
        "convolution_backward": _convolution,
        "_weight_norm_interface_backward": _weight_norm,
        "_scaled_dot_product_flash_attention_for_cpu_backward": _attention,
        "grid_sampler_2d_backward grid_sampler_3d_backward": _grid_sample,
        "masked_scatter_backward": _masked_scatter,
        "mkldnn_rnn_layer_backward": _lstm,
        "_cdist_backward": _distances,
        "_pdist_backward": lambda grad, x, p, result: _of_first(pairwise_distances)(grad, x, p),
        "hardshrink_backward softshrink_backward": _shrink,
    }
)
table({f"{name}_backward": partial(_resize, how) for name, how in RESIZING.items()})
table({f"replication_pad{rank}d_backward": _of_first(partial(pad, "edge")) for rank in (1, 2, 3)})
for _rank in (2, 3):
    table(
        {
            f"avg_pool{_rank}d_backward": _of_first(pooling(f"avg_pool{_rank}d")),
            f"_adaptive_avg_pool{_rank}d_backward": partial(_adaptive_mean, _rank),
            f"max_pool{_rank}d_with_indices_backward": partial(_maxima, _rank),
            f"adaptive_max_pool{_rank}d_backward": partial(_maxima, _rank),
        }
    )
