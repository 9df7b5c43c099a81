"""The operators that ONNX Runtime adds to the standard, in `com.microsoft` and the default domain.

The `onnx` package does not define them, so each converter's signature is its definition: see
`common.defines`.
"""

from . import attention, blocks, early, fused, norms, quantized  # noqa: F401
