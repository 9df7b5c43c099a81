"""Linear quantisation, and exact products of quantised tensors."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from .._errors import DTypeError, ShapeError
from .._graph import Expression
from .._graph.sizes import is_fixed, same, same_shape, shapes_agree, smaller
from .._runtime.arrays import as_dtype
from .arithmetic import clip, rint
from .building import (
    Ints,
    Operand,
    Shape,
    along,
    apply,
    at_least,
    axis_index,
    broadcasted,
    cast,
    common_shape,
    common_type,
    graph_of,
    operator,
    replaced,
    require_float,
    require_rank,
    reshaped,
    sliced,
    tensor,
    type_of,
    widened,
)
from .convolution import check_filters, correlate
from .dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8, is_float, is_integer, working_type
from .movement import repeat
from .patches import to_columns
from .products import matmul
from .windows import Padding, window_of

_MOST_TAPS = 256  # of the primitive integer_conv2d


def _require_integer(x: Expression) -> Expression:
    if not is_integer(x.dtype):
        raise DTypeError(f"needs an integer type, not {x.dtype}")
    return x


def _spread(parameter: Expression, x: Expression, axis: int, block_size: int = 0) -> Expression:
    """A scale or zero point for the whole of `x`, each slice or each block, ready to broadcast."""
    if same(parameter.size, 1):
        return reshaped(parameter, ())
    axis = axis_index(axis, x.ndim)
    size = x.shape[axis]
    if at_least(0, block_size, "block_size"):
        expected = replaced(x.shape, axis, -(-size // block_size))
        if shapes_agree(parameter.shape, expected):
            return sliced(repeat(parameter, smaller(block_size, size), axis), axis, 0, size)
    elif shapes_agree(parameter.shape, expected := (size,)):
        return along(parameter, axis, x.ndim)
    elif parameter.ndim == x.ndim:
        return parameter
    raise ShapeError(
        f"a scale or zero point needs one element or {expected}, not {parameter.shape}"
    )


@operator
def quantize(
    x: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    dtype: DTypeLike | None = None,
) -> Expression:
    """`rint(x / scale) + zero_point`, limited to `dtype`: by default the zero point's, or uint8.

    `scale` and `zero_point` hold one value, one for each slice along `axis`, or one for each
    `block_size` elements along it, with the other axes as in `x`.

    >>> run(dmlx.quantize(constant([-9.0, 0.25, 1.0, 900.0]), 0.5, np.uint8(10)))
    [0, 10, 12, 255]
    """
    x = widened(require_float(tensor(x, graph_of(x, scale, zero_point))))
    if dtype is None:
        given = int if zero_point is None else type_of(zero_point)
        dtype = UINT8 if given is int else given
    target = as_dtype(dtype)
    if not is_integer(target) or target.itemsize > 4:
        raise DTypeError(f"the result must be an integer of at most 32 bits, not {target}")
    levels = rint(x / _spread(tensor(scale, x._graph, x.dtype), x, axis, block_size))
    levels = cast(levels, FLOAT64) if target.itemsize == 4 else levels
    if zero_point is not None:
        levels = levels + _spread(tensor(zero_point, x._graph, levels.dtype), x, axis, block_size)
    return cast(clip(levels, np.iinfo(target).min, np.iinfo(target).max), target)


@operator
def dequantize(
    x: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    dtype: DTypeLike | None = None,
) -> Expression:
    """`(x - zero_point) * scale`, the inverse of `quantize`.

    The result has `dtype`: by default that of `scale`, or float32 if that is a Python number.
    """
    x = _require_integer(tensor(x, graph_of(x, scale, zero_point)))
    if dtype is None:
        dtype = FLOAT32 if isinstance(given := type_of(scale), type) else given
    target = as_dtype(dtype)
    if not is_float(target):
        raise DTypeError(f"the result must be a float, not {target}")
    levels = cast(x, working_type(target))
    if zero_point is not None:
        # Float32 cannot hold every 32-bit integer, so those are centred first.
        is_wide = x.dtype.itemsize > 2 and common_type(x, zero_point).kind in "iu"
        exact = cast(x, INT64) if is_wide else levels
        zero = _spread(tensor(zero_point, x._graph, exact.dtype), x, axis, block_size)
        levels = cast(exact - zero, levels.dtype)
    factor = _spread(tensor(scale, x._graph, levels.dtype), x, axis, block_size)
    return cast(levels * factor, target)


def unpacked(packed: Expression, bits: int) -> Expression:
    """The fields of each byte along the last axis, lowest first. Those of int8 have signs.

    The core knows this spelling, and unpacks a constant as it is read.
    """
    if bits == 8:
        return packed
    fields = (packed[..., None] << np.arange(8 - bits, -1, -bits, dtype=packed.dtype)) >> (8 - bits)
    return reshaped(fields, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


def quantized_linear(
    x: Expression,
    levels: Operand,
    scales: Operand,
    zeros: Operand,
    block_size: int,
    rounds: bool = False,
) -> Expression:
    """`x @ ((levels - zeros) * scales).T`, for 8-bit levels [N, K] and a grid [N, blocks].

    With `rounds`, a backend may round each block of `x` to 8 bits.
    """
    graph, rows = x._graph, reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    weights = [tensor(levels, graph), tensor(scales, graph, FLOAT32), tensor(zeros, graph, FLOAT32)]
    product = apply(
        "quantized_mat_mul", rows, *[w.T for w in weights], window=(block_size,), rounds=rounds
    )
    return reshaped(product, (*x.shape[:-1], product.shape[1]))


def _centred(x: Expression, zero_point: Operand | None, axis: int) -> Expression:
    wide = cast(_require_integer(x), INT32)
    if zero_point is None:
        return wide
    return wide - _spread(tensor(zero_point, x._graph, INT32), x, axis)


def _zero_points(x: Expression, zero_point: Operand | None, shape: Shape = ()) -> Expression | None:
    """As the 8-bit primitives take them, or None unless `x` and its zero points suit those."""
    if not (is_integer(x.dtype) and x.dtype.itemsize == 1):
        return None
    zero_point, limits = 0 if zero_point is None else zero_point, np.iinfo(x.dtype)
    fits = type(zero_point) is int and limits.min <= zero_point <= limits.max
    zeros = tensor(zero_point, x._graph, x.dtype if fits else None)
    if zeros.dtype != x.dtype:
        return None
    if same(zeros.size, 1):
        return broadcasted(reshaped(zeros, ()), shape)
    return zeros if same_shape(zeros.shape, shape) else None


@operator
def matmul_integer(
    a: Operand, b: Operand, a_zero_point: Operand | None = None, b_zero_point: Operand | None = None
) -> Expression:
    """`(a - a_zero_point) @ (b - b_zero_point)` in int32.

    A zero point holds one value, or one for each row of `a` or each column of `b`.

    >>> run(dmlx.matmul_integer(constant([[255, 255]], np.uint8), [[100], [100]], 55))
    [[40000]]
    """
    graph = graph_of(a, b)
    a, b = tensor(a, graph), tensor(b, graph)
    a_zero, b_zeros = _zero_points(a, a_zero_point), _zero_points(b, b_zero_point, b.shape[-1:])
    if a_zero is None or b_zeros is None or a.ndim == 0 or b.ndim < 2:
        return matmul(_centred(a, a_zero_point, -2), _centred(b, b_zero_point, -1))
    batch, rows = common_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2:-1]
    left = broadcasted(a, (*batch, *(rows or (1,)), a.shape[-1]))
    right = b if b.ndim == 2 else broadcasted(b, batch + b.shape[-2:])
    product = apply("integer_mat_mul", left, right, a_zero, b_zeros)
    return reshaped(product, batch + rows + b.shape[-1:])


@operator
def conv_integer(
    x: Operand,
    weight: Operand,
    x_zero_point: Operand | None = None,
    weight_zero_point: Operand | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Expression:
    """Convolves `x - x_zero_point` [N, C, ...] with `weight - weight_zero_point`, in int32.

    It takes any number of spatial axes, and the arguments of `conv2d`. A zero point holds one
    value, or one for each input or output channel.
    """
    graph = graph_of(x, weight)
    x, w = tensor(x, graph), tensor(weight, graph)
    require_rank(w, 3, "weight")
    window = window_of(w.ndim - 2, w.shape[2:], stride, padding, dilation)
    check_filters(x, w, window, groups, transposed=False)
    x_zero, w_zeros = _zero_points(x, x_zero_point), _zero_points(w, weight_zero_point, w.shape[:1])
    is_compact = is_fixed(*w.shape) and math.prod(w.shape[2:][-2:]) <= _MOST_TAPS
    if x_zero is not None and w_zeros is not None and is_compact:
        return correlate(x, w, None, window, groups, (x_zero, w_zeros))
    x, w = _centred(x, x_zero_point, 1), _centred(w, weight_zero_point, 0)
    columns, depth = to_columns(x, window), math.prod(w.shape[1:])
    columns = reshaped(columns, (x.shape[0], groups, depth, columns.shape[-1]))
    product = matmul(reshaped(w, (groups, w.shape[0] // groups, depth)), columns)
    return reshaped(product, (x.shape[0], w.shape[0], *window.output_shape(x.shape[2:])))
