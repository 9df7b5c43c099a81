"""Matrix products and determinants."""

from ... import _ops as ops
from ..._errors import ShapeError
from ..._ops.linear_algebra import det
from ..._ops.products import scaled_product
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
    return scaled_product(
        a.mT if transA and a.ndim > 1 else a, b.T if transB else b, c, alpha, beta
    )


@converts("Einsum")
def _einsum(call: Call, *operands: Operand, equation: str) -> Operand:
    return ops.einsum(equation, *operands).astype(operands[0].dtype)


@converts("Det")
def _det(call: Call, x: Operand) -> Operand:
    return det(x).astype(x.dtype)
