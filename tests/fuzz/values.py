"""NumPy's value for a line of Python, and a bound on the error of a right result.

An error is absolute for an ordinary element, and relative for a huge one. A line is refused if
rounding, the sign of a zero that nothing fixes, or an overflow on the way could change its result.
"""

import functools
import re
import types
from typing import NamedTuple

import numpy as np

from ops import references

# Error bounds are estimated from a few trials, so a right result may exceed them a little.
MARGIN = 4

_NAME = re.compile(r"\bv\d+\b")
# Float32 functions are good to a few units in the last place, and sums depend on their order.
_ULPS = {2: 2, 4: 16, 8: 16}
_LARGEST_ORDINARY = 1000
_LARGEST_ERROR = 0.05
_SMOOTH = ("smooth", "attention")


class IllConditionedError(ValueError):
    """A line whose result the rounding of its operands could change by a lot."""


class Line(NamedTuple):
    """`kind` says how rounding affects the line.

    "move" adds no error, nor does "pick", which may take either of 0 and -0.
    "ieee" is one correctly rounded operation.
    "grid" adds no error if operands and result are small multiples of 1/16.
    "smooth" always rounds. "step" is discontinuous, so its operands must be exact.
    "attention" is smooth, but its softmax magnifies the rounding of large scores.
    """

    source: str
    kind: str

    @property
    def operands(self):
        return list(dict.fromkeys(_NAME.findall(self.source)))

    @property
    def code(self):
        return _compiled(self.source)


class Value(NamedTuple):
    """Floats are held in float64. `error` bounds how far a right result may be from `array`."""

    array: np.ndarray
    dtype: np.dtype
    error: float = 0.0
    signed_zeros: bool = True  # whether a right result has the same sign at each zero

    @classmethod
    def of(cls, array):
        return cls(array.astype(np.float64) if array.dtype.kind == "f" else array, array.dtype)

    def sizes(self):
        """The magnitudes of the finite elements, and 0 for the others."""
        return np.where(np.isfinite(self.array), np.abs(self.array), 0)

    def typed(self):
        with np.errstate(all="ignore"):
            return self.array.astype(self.dtype)


@functools.lru_cache(maxsize=4096)
def _compiled(source):
    return compile(source, "<line>", "eval")


def _without_shortcut(product, a, b, *axes):
    """BLAS skips a product by a lone 0, even of an infinity. It does not take long doubles."""
    if 1 not in (a.size, b.size):
        return product(a, b, *axes)
    return product(a.astype(np.longdouble), b, *axes).astype(np.result_type(a, b))


_PRODUCTS = {
    f.__name__: functools.partial(_without_shortcut, f) for f in (np.dot, np.inner, np.tensordot)
}
_NUMPY = types.SimpleNamespace(**vars(np) | _PRODUCTS)


def _numpy(line, arrays):
    return np.asarray(eval(line.code, {"np": _NUMPY, "nn": references, **arrays}))


def _is_huge(array):
    return np.isfinite(array) & (np.abs(array.astype(np.float64)) > _LARGEST_ORDINARY)


def _largest_ordinary(array):
    sizes = np.abs(array.astype(np.float64))
    return float(sizes.max(initial=0, where=sizes <= _LARGEST_ORDINARY))


def distance(actual, expected):
    """For each element. It is infinite unless NaN meets NaN, and an infinity the same one."""
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        gaps = np.abs(actual - expected) / np.where(_is_huge(expected), np.abs(expected), 1)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))


def _farthest(actual, expected):
    return float(distance(actual, expected).max(initial=0))


def _on_grid(array):
    finite = array[np.isfinite(array)].astype(np.float64)
    return (np.abs(finite) <= 16).all() and not (finite * 16 % 1).any()


def _score_rounding(line, operands):
    """The relative step of the ordinary elements in attention that has huge ones.

    A rounded score is the exact one of keys that have each moved by a few eps, which moves it by
    about eps * sum|q * k| * scale. Moving only the huge query would leave tied scores tied.
    """
    floats = [v for v in operands.values() if v.dtype.kind == "f"]
    if line.kind != "attention" or not any(_is_huge(v.array).any() for v in floats):
        return 0.0
    return 4 * max(float(np.finfo(v.dtype).eps) for v in floats)


def _moved(value, rounding, shares, ordinary_rounding):
    """The value as a right result might have it. Sums of huge elements round in any order."""
    array = value.array
    if value.dtype.kind != "f":
        return array
    if not value.signed_zeros:
        array = np.where(array == 0, np.copysign(0, shares), array)
    sizes = value.sizes()
    ordinary = value.error + sizes * ordinary_rounding
    steps = np.where(_is_huge(array), sizes * (value.error + rounding), ordinary)
    return np.where(steps > 0, array + steps * shares, array)


def _inherited_error(line, operands, result, rounding):
    """How far the result moves when each operand moves by its own bound."""
    if not any(
        v.error or (rounding and _is_huge(v.array).any()) or not (v.signed_zeros or v.array.all())
        for v in operands.values()
    ):
        return 0.0
    rng, error = np.random.default_rng(0), max(v.error for v in operands.values())
    ordinary_rounding = _score_rounding(line, operands)
    for signs in ([1], [-1], [-1, 1], [-1, 1]):
        moved = {}
        for name, v in operands.items():
            shares = rng.choice(signs, v.array.shape) * rng.uniform(0.7, 1.3, v.array.shape)
            moved[name] = _moved(v, rounding, shares, ordinary_rounding)
        error = max(error, _farthest(_numpy(line, moved), result))
    return error


def _may_overflow(line, operands):
    """Whether the line would overflow if nothing in it cancelled."""
    if not any(v.dtype.kind == "f" and _is_huge(v.array).any() for v in operands.values()):
        return False
    sizes = {
        name: np.where(np.isfinite(v.array), abs(v.array), 1).astype(v.dtype)
        if v.dtype.kind == "f"
        else v.array
        for name, v in operands.items()
    }
    return not np.isfinite(_numpy(line, sizes)).all()


def _rounding(line, operands, typed, result):
    """The relative error that the line itself adds."""
    is_exact = not any(v.error for v in operands.values())
    if line.kind in ("move", "pick"):
        return 0.0
    if line.kind == "ieee" and is_exact and _farthest(typed, result) == 0:
        return 0.0
    arrays = [result, *[v.array for v in operands.values()]]
    if line.kind in ("grid", "step") and is_exact and all(map(_on_grid, arrays)):
        return 0.0
    # Part of a smooth line may be computed in the narrower float type of one operand.
    parts = [np.promote_types(v.dtype, np.float16) for v in operands.values()]
    coarsest = min([typed.dtype, *parts * (line.kind in _SMOOTH)], key=lambda t: t.itemsize)
    return _ULPS[coarsest.itemsize] * float(np.finfo(coarsest).eps)


@np.errstate(all="ignore")
def evaluate(line, operands):
    is_exact = not any(v.error for v in operands.values())
    if line.kind == "step" and not is_exact:
        raise IllConditionedError(line.source)
    typed = _numpy(line, {name: v.typed() for name, v in operands.items()})
    if typed.dtype.kind != "f":
        if _inherited_error(line, operands, typed, 0):
            raise IllConditionedError(line.source)
        return Value.of(typed)
    result = _numpy(line, {name: v.array for name, v in operands.items()}).astype(np.float64)
    # Fused steps may hold a float16 result in float32, where it does not overflow.
    if line.kind == "ieee" and is_exact and typed.dtype != np.float16:
        result = np.where(np.isinf(typed), typed, result)
    rounding = _rounding(line, operands, typed, result)
    scale = max(map(_largest_ordinary, [result, *[v.array for v in operands.values()]]))
    error = _inherited_error(line, operands, result, rounding) + rounding * max(scale, 1)
    is_composed = line.kind in ("grid", *_SMOOTH)
    largest = np.abs(result).max(initial=0, where=np.isfinite(result)) * (1 + MARGIN * error)
    if (
        max(error, _farthest(typed, result)) > _LARGEST_ERROR
        or ((is_composed or typed.itemsize == 2) and largest > float(np.finfo(typed.dtype).max))
        or (is_composed and _may_overflow(line, operands))
    ):
        raise IllConditionedError(line.source)
    signed = line.kind in ("move", "ieee") and all(v.signed_zeros for v in operands.values())
    return Value(result, typed.dtype, error, signed and not error)
