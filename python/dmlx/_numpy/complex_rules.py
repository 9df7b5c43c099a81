"""What each operator does with complex operands, in terms of their real and imaginary parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .. import _ops
from .._errors import DTypeError
from .._graph import Expression
from .._ops.building import COMPLEX_ADVICE, cast, graph_of, is_complex, tensor, type_of
from .._ops.complex_numbers import Complex, Parts, angle, imag, multiplied, real
from .._ops.dtypes import BOOL, FLOAT32, FLOAT64, DType, promote_types

_Rule: TypeAlias = Callable[..., Any]


def _halves(value: Any) -> tuple[Any, Any]:
    if isinstance(value, list | tuple):
        value = np.asarray(value)
    if isinstance(value, Complex):
        return value._parts
    return (value.real, value.imag) if is_complex(value) else (value, None)


def _split(*values: Any, within: Any = None) -> list[Parts]:
    """The parts of each value, in the one float type of NumPy's result."""
    graph, halves = graph_of(*values, within), [_halves(value) for value in values]
    dtype = promote_types(*[type_of(real) for real, _ in halves], float)
    dtype = promote_types(dtype, FLOAT32)
    return [
        (tensor(real, graph, dtype), None if imag is None else tensor(imag, graph, dtype))
        for real, imag in halves
    ]


def _filled_in(parts: Parts) -> tuple[Expression, Expression]:
    return parts[0], _ops.zeros_like(parts[0]) if parts[1] is None else parts[1]


def _both(*values: Any, within: Any = None) -> list[tuple[Expression, Expression]]:
    return [_filled_in(parts) for parts in _split(*values, within=within)]


def _joined(real: Any, imag: Any) -> Any:
    if isinstance(real, list | tuple):
        return type(real)(map(Complex, real, imag))
    return Complex(real, imag)


def _itself(function: _Rule, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _linear(function: _Rule, z: Any, /, *args: Any, **kwargs: Any) -> Any:
    if any(map(is_complex, (*args, *kwargs.values()))):
        raise DTypeError("only the first operand may be complex")
    return _joined(*[function(part, *args, **kwargs) for part in _halves(z)])


def _pad(function: _Rule, z: Any, /, *args: Any, constant_values: Any = 0, **kwargs: Any) -> Any:
    fills = np.real(constant_values), np.imag(constant_values)
    parts = zip(_both(z)[0], fills, strict=True)
    return Complex(*[function(x, *args, constant_values=fill, **kwargs) for x, fill in parts])


def _additive(function: _Rule, x: Any, y: Any) -> Complex:
    return Complex(*map(function, *_both(x, y)))


def _gathering(function: _Rule, arrays: Any, /, *args: Any, **kwargs: Any) -> Complex:
    return Complex(
        *[function(parts, *args, **kwargs) for parts in zip(*_both(*arrays), strict=True)]
    )


def _bilinear(function: _Rule, x: Any, y: Any, /, *args: Any, **kwargs: Any) -> Complex:
    first, second = _split(x, y)
    return Complex(*multiplied(first, second, lambda a, b: function(a, b, *args, **kwargs)))


def _einsum(function: _Rule, subscripts: str, /, *operands: Any, **kwargs: Any) -> Any:
    def expanded(done: list[Expression], rest: list[Parts]) -> Any:
        if not rest:
            return function(subscripts, *done, **kwargs)
        (a, b), *others = rest
        result = expanded([*done, a], others)
        if b is None:
            return result
        [(c, d)] = _both(expanded([*done, b], others))
        return result + Complex(-d, c)

    return expanded([], _split(*operands))


def _where(function: _Rule, condition: Any, x: Any, y: Any) -> Any:
    if is_complex(condition):
        return _ops.where(condition != 0, x, y)
    return Complex(
        *[function(condition, *pair) for pair in zip(*_both(x, y, within=condition), strict=True)]
    )


def _index_put(function: _Rule, x: Any, key: Any, values: Any, *, reduce: Any = None) -> Complex:
    if not is_complex(x) or reduce not in (None, "add"):
        raise DTypeError(f"cannot put complex numbers in {x.dtype} in this way; {COMPLEX_ADVICE}")
    pairs = zip(_both(x, within=values)[0], _both(values, within=x)[0], strict=True)
    return Complex(*[function(old, key, new, reduce=reduce) for old, new in pairs])


def _divide(_: _Rule, x: Any, y: Any) -> Complex:
    numerator, (c, d) = _split(x, y)
    if d is None:
        return Complex(*[part / c for part in _filled_in(numerator)])
    # Scaling keeps the squares from overflowing.
    scale = _ops.maximum(abs(c), abs(d))
    c, d = _ops.where(scale == 0, 1, c / scale), _ops.where(scale == 0, 0, d / scale)
    return Complex(*[part / (c * c + d * d) / scale for part in multiplied(numerator, (c, -d))])


def _exp(_: _Rule, z: Complex) -> Complex:
    length, turn = _ops.exp(real(z)), imag(z)
    return Complex(length * _ops.cos(turn), _ops.where(turn == 0, turn, length * _ops.sin(turn)))


def _sqrt(_: _Rule, z: Complex) -> Complex:
    a, b = z._parts
    large = _ops.sqrt(abs(z) / 2 + abs(a) / 2)
    small = _ops.where(large == 0, 0, abs(b) / large / 2)
    return Complex(
        _ops.where(a < 0, small, large), _ops.copysign(_ops.where(a < 0, large, small), b)
    )


def _power(_: _Rule, x: Any, y: Any) -> Any:
    base, exponent = [Complex(*parts) for parts in _both(x, y)]
    if not (isinstance(y, int | float) and abs(y) <= 100 and y == int(y)):
        vanishes = _ops.where(exponent == 0, 1, _ops.zeros_like(base))
        return _ops.where(base == 0, vanishes, _ops.exp(exponent * _ops.log(base)))
    if y < 0:
        return 1 / base ** -int(y)
    if y < 2:
        return base if y else _ops.ones_like(base)
    root = base ** (int(y) // 2)
    return root * root * base if y % 2 else root * root


def _equal(_: _Rule, x: Any, y: Any) -> Expression:
    (a, b), (c, d) = _both(x, y)
    return (a == c) & (b == d)


def _isclose(_: _Rule, a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Expression:
    a, b = [Complex(*parts) for parts in _both(a, b)]
    return ((abs(a - b) <= atol + rtol * abs(b)) & _ops.isfinite(b)) | (a == b)  # type: ignore[no-any-return]


def _astype(_: _Rule, x: Any, dtype: Any, *, copy: bool = True) -> Expression:
    target: DType = np.dtype(dtype)
    if target == BOOL:
        return x != 0  # type: ignore[no-any-return]
    if target.kind != "c":
        raise DTypeError(f"converting to {target} would drop the imaginary part; {COMPLEX_ADVICE}")
    part_type = FLOAT32 if target == np.complex64 else FLOAT64
    a, b = _halves(x)
    return Complex(*_filled_in((cast(a, part_type), None if b is None else cast(b, part_type))))


def _full_like(_: _Rule, x: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    fill = Complex(*_both(fill_value, within=x)[0]) if is_complex(fill_value) else fill_value
    fill = fill if isinstance(fill, Complex) else tensor(fill, x._graph)
    fill = _ops.astype(fill, x.dtype if dtype is None else dtype)
    return _ops.broadcast_to(fill, x.shape if shape is None else shape)


def _absolute(_: _Rule, z: Complex) -> Expression:
    return _ops.hypot(*z._parts)


def _append(_: _Rule, arr: Any, values: Any, axis: int | None = None) -> Expression:
    return _ops.concatenate([arr, values], axis)


def _correlate(_: _Rule, a: Any, v: Any, mode: str = "valid") -> Complex:
    return _bilinear(_ops.correlate, a, np.conjugate(v), mode)


def _deviation(_: _Rule, z: Complex, /, *args: Any, **kwargs: Any) -> Expression:
    return _ops.sqrt(_ops.var(z, *args, **kwargs))


def _of_magnitudes(function: _Rule, z: Complex, /, *args: Any, **kwargs: Any) -> Any:
    return function(abs(z), *args, **kwargs)


def _variance(_: _Rule, z: Complex, /, *args: Any, **kwargs: Any) -> Expression:
    return _ops.var(real(z), *args, **kwargs) + _ops.var(imag(z), *args, **kwargs)


_SHARED_RULES: dict[str, _Rule] = {
    "real imag conjugate angle zeros_like ones_like fftshift ifftshift vdot "
    "fft fft2 fftn ifft ifft2 ifftn rfft rfft2 rfftn irfft irfft2 irfftn": _itself,
    "getitem reshape ravel flatten squeeze expand_dims transpose swapaxes matrix_transpose "
    "moveaxis broadcast_to flip fliplr flipud rot90 diagonal diag take take_along_axis roll tile "
    "repeat split array_split unstack tril triu atleast_1d atleast_2d atleast_3d delete "
    "sum mean cumsum diff trace negative positive round rint nan_to_num": _linear,
    "add subtract": _additive,
    "concatenate stack hstack vstack column_stack dstack": _gathering,
    "multiply matmul dot inner outer tensordot kron convolve": _bilinear,
    "norm vector_norm count_nonzero any all": _of_magnitudes,
}
RULES: dict[str, _Rule] = {
    **{name: rule for names, rule in _SHARED_RULES.items() for name in names.split()},
    "absolute": _absolute,
    "append": _append,
    "astype": _astype,
    "correlate": _correlate,
    "divide": _divide,
    "einsum": _einsum,
    "equal": _equal,
    "exp": _exp,
    "full_like": _full_like,
    "index_put": _index_put,
    "isclose": _isclose,
    "isfinite": lambda test, z: test(real(z)) & test(imag(z)),
    "isinf": lambda test, z: test(real(z)) | test(imag(z)),
    "isnan": lambda test, z: test(real(z)) | test(imag(z)),
    "log": lambda log, z: Complex(log(abs(z)), angle(z)),
    "not_equal": lambda _, x, y: ~(x == y),
    "pad": _pad,
    "power": _power,
    "reciprocal": lambda _, z: 1 / z,
    "sqrt": _sqrt,
    "square": lambda _, z: z * z,
    "std": _deviation,
    "var": _variance,
    "where": _where,
}
