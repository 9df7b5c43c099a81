"""The special functions that `torch.distributions` needs, from series and continued fractions."""

from __future__ import annotations

import math
from typing import Any

from ... import _ops as ops
from ..._errors import UnsupportedError
from ..._ops.building import widened
from ..registry import Call, Converter, converter, table

# B2, B4... of Stirling's series, which gives 16 digits from _SHIFT on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 10
_TAIL = 1.5  # where 1 - erf(x) starts to lose digits


def _scaled_tail(x: Any) -> Any:
    """exp(x²) erfc(x) from _TAIL on, by Laplace's continued fraction."""
    fraction = x
    for k in range(24 if x.dtype.itemsize == 4 else 96, 0, -1):
        fraction = x + k / 2 / fraction
    return 1 / math.sqrt(math.pi) / fraction


def _erfc(x: Any) -> Any:
    return ops.where(x > _TAIL, ops.exp(-x * x) * _scaled_tail(x), 1 - ops.erf(x))


def _erfcx(x: Any) -> Any:
    return ops.where(x > _TAIL, _scaled_tail(x), ops.exp(x * x) * (1 - ops.erf(x)))


def _magnitude_for(y: Any, rest: Any) -> Any:
    """The x ≥ 0 of erf(x) = y, given both y and 1 - y, as each has digits that the other lacks.

    Winitzki's guess is within 0.4%. Newton's steps then work on erf, or in the tail on log(erfc).
    """
    log = ops.where(y < 0.5, ops.log1p(-y * y), ops.log(rest * (1 + y)))
    middle, term = 2 / (math.pi * 0.147) + log / 2, -log / 0.147
    root = ops.sqrt(middle * middle + term)
    x = ops.sqrt(ops.where(middle > 0, term / (root + middle), root - middle))
    for _ in range(2 if y.dtype.itemsize == 4 else 3):
        scaled = _scaled_tail(x)
        far = (ops.log(scaled) - x * x - ops.log(rest)) * scaled
        near = (y - ops.erf(x)) * ops.exp(x * x)
        x = x + ops.where(x > _TAIL, far, near) * (math.sqrt(math.pi) / 2)
    return ops.where(rest == 0, math.inf, x)


def _erfinv(y: Any) -> Any:
    return ops.copysign(_magnitude_for(abs(y), 1 - abs(y)), y)


def _ndtri(p: Any) -> Any:
    x = _magnitude_for(abs(2 * p - 1), 2 * ops.minimum(p, 1 - p))
    return ops.copysign(x, p - 0.5) * math.sqrt(2)


def _series(x: Any, divisors: list[int]) -> Any:
    """The sum over k from 1 of B(2k) / divisors[k - 1] / x^(2k - 2)."""
    total, step = 0.0, 1 / (x * x)
    for number, divisor in zip(_BERNOULLI[::-1], divisors[::-1], strict=True):
        total = total * step + number / divisor
    return total


def _raised(x: Any) -> tuple[Any, Any, Any]:
    """The reflection of x into the positive numbers, whether it is small, and it made large."""
    x = ops.where(x < 0, 1 - x, x)
    return x, x < _SHIFT, ops.where(x < _SHIFT, x + _SHIFT, x)


def _turn(x: Any) -> Any:
    return math.pi * (x - ops.round(x))


def _lgamma(given: Any) -> Any:
    x, is_small, z = _raised(given)
    series = _series(z, [n * (n - 1) for n in range(2, 16, 2)]) / z
    y = (z - 0.5) * (ops.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    y = ops.where(is_small, y - ops.log(math.prod([x + k for k in range(1, _SHIFT)], start=x)), y)
    y = ops.where(given < 0, math.log(math.pi) - ops.log(abs(ops.sin(_turn(given)))) - y, y)
    return ops.where(ops.isinf(given), math.inf, y)


def _digamma(given: Any) -> Any:
    x, is_small, z = _raised(given)
    y = ops.log(z) - (0.5 + _series(z, list(range(2, 16, 2))) / z) / z
    y = ops.where(is_small, y - sum([1 / (x + k) for k in range(1, _SHIFT)], 1 / x), y)
    reflected = ops.where(_turn(given) == 0, math.nan, y - math.pi / ops.tan(_turn(given)))
    return ops.where(given < 0, reflected, y)


def _trigamma(given: Any) -> Any:
    x, is_small, z = _raised(given)
    y = (1 + (0.5 + _series(z, [1] * len(_BERNOULLI)) / z) / z) / z
    y = ops.where(is_small, y + sum([1 / (x + k) ** 2 for k in range(_SHIFT)]), y)
    return ops.where(given < 0, (math.pi / ops.sin(_turn(given))) ** 2 - y, y)


def _of_floats(function: Converter) -> Converter:
    return lambda call, x: function(widened(x.astype(call.dtype)))


@converter("polygamma")
def _polygamma(call: Call, order: int, x: Any) -> Any:
    if order > 1:
        raise UnsupportedError(f"polygamma has the orders 0 and 1, not {order}")
    return _of_floats(_trigamma if order else _digamma)(call, x)


table(
    {
        "erfc": _erfc,
        "special_erfcx": _erfcx,
        "erfinv": _erfinv,
        "special_ndtri": _ndtri,
        "lgamma": _lgamma,
        "digamma": _digamma,
    },
    _of_floats,
)
