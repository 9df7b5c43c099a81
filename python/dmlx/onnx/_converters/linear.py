"""Matrix products and determinants."""

from ... import _ops as ops
from ..._errors import ShapeError
from ..._ops.building import widened
from ..._ops.dtypes import is_float
from ..._ops.linear_algebra import det
from .._registry import Operand, converts
from .._translate import Call


@converts("MatMul")
def _mat_mul(call: Call, a: Operand, b: Operand) -> Operand:
    return ops.matmul(a, b)


@converts("Gemm")
def _gemm(
    call: Call,
    a: Operand,
    b: Operand,
    c: Operand = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Operand:
    if b.ndim != 2:
        raise ShapeError(f"B must be a matrix, but has the shape {b.shape}")
    dtype = a.dtype
    if is_float(dtype) and (alpha != 1 or beta not in (0, 1)):  # more than a bias would round twice
        a, c = widened(a), c if c is None else widened(c)
    y = ops.matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    if not is_float(dtype):  # a float factor would cost large integers their last digits
        alpha, beta = (int(factor) if factor % 1 == 0 else factor for factor in (alpha, beta))
    if alpha != 1:
        y = y * alpha
    if c is not None and beta != 0:
        y = y + ops.broadcast_to(c if beta == 1 else c * beta, y.shape)
    return y.astype(dtype)


@converts("Einsum")
def _einsum(call: Call, *operands: Operand, equation: str) -> Operand:
    return ops.einsum(equation, *operands).astype(operands[0].dtype)


@converts("Det")
def _det(call: Call, x: Operand) -> Operand:
    return det(x).astype(x.dtype)
