"""Products, norms and attention."""

from __future__ import annotations

from string import ascii_letters
from typing import Any

from ... import _ops as ops
from ..._ops.attention import scores_of
from ..._ops.building import reshaped, widened
from ..._ops.normalization import inverse_deviation
from ..._ops.products import scaled_product
from ..registry import table


def _addmm(bias: Any, a: Any, b: Any, *, beta: Any, alpha: Any) -> Any:
    return scaled_product(a, b, bias, alpha, beta)


def _statistics(x: Any, axes: Any, eps: float, keepdims: bool) -> tuple[Any, Any]:
    """What a norm saves for its backward pass: the mean and the reciprocal deviation."""
    return (
        lambda: ops.mean(widened(x), axes, keepdims=keepdims),
        lambda: inverse_deviation(widened(x), axes, eps, keepdims),
    )


def _layer_norm(x: Any, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    saved = _statistics(x, tuple(range(-len(shape), 0)), eps, True)
    return ops.layer_norm(x, shape, weight, bias, eps), *saved


def _group_norm(
    x: Any, weight: Any, bias: Any, batch: int, channels: int, area: int, groups: int, eps: float
) -> Any:
    saved = _statistics(reshaped(x, (batch, groups, channels // groups * area)), 2, eps, False)
    return ops.group_norm(x, groups, weight, bias, eps), *saved


def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Any:
    return ops.batch_norm(x, mean, variance, weight, bias, eps=eps), mean[:0], mean[:0]


def _flash_attention(
    q: Any, k: Any, v: Any, dropout_p: float, is_causal: bool, *, attn_mask: Any, scale: Any
) -> Any:
    def log_of_denominator() -> Any:
        keys = ops.repeat(widened(k), q.shape[-3] // k.shape[-3], -3)
        scores = widened(q) @ keys.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
        return ops.logsumexp(scores_of(scores, attn_mask, is_causal), -1)

    return attend(
        q, k, v, dropout_p, is_causal, attn_mask=attn_mask, scale=scale
    ), log_of_denominator


def attend(
    q: Any, k: Any, v: Any, dropout_p: float, is_causal: bool, *, attn_mask: Any, scale: Any
) -> Any:
    return ops.scaled_dot_product_attention(
        q, k, v, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=True
    )


def distances(a: Any, b: Any, p: float, compute_mode: Any = None) -> Any:
    return ops.vector_norm(a[..., None, :] - b[..., None, :, :], axis=-1, ord=p)


def _trilinear(a: Any, b: Any, c: Any, *options: Any) -> Any:
    """Each operand gains the axes that its list names. The fourth list is summed over."""
    *gained, summed, _ = options
    letters = ascii_letters[: a.ndim + len(gained[0])]
    *given, result = [
        "".join(x for axis, x in enumerate(letters) if axis not in axes)
        for axes in (*gained, summed)
    ]
    return ops.einsum(f"{','.join(given)}->{result}", a, b, c)


def pairwise_distances(x: Any, p: float) -> Any:
    every = distances(x, x, p)
    return every[ops.triu(ops.ones_like(every, bool), 1)]


table(
    {
        "mm.default bmm.default mv dot": ops.matmul,
        "addmm.default baddbmm.default addmv": _addmm,
        "addbmm": lambda bias, a, b, **factors: _addmm(
            bias, ops.flatten(ops.moveaxis(a, 0, 1), 1), ops.flatten(b, 0, 1), **factors
        ),
        "linear": ops.linear,
        "_trilinear": _trilinear,
        "native_layer_norm": _layer_norm,
        "native_group_norm": _group_norm,
        "_native_batch_norm_legit_no_training": _batch_norm,
        "_scaled_dot_product_flash_attention_for_cpu": _flash_attention,
        "_cdist_forward": distances,
        "_pdist_forward": pairwise_distances,
    }
)
