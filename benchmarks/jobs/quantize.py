"""Static 8-bit quantisation of an image model, as ONNX Runtime's guide advises."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from onnxruntime import quantization

from .catalogue import Arrays, photos


class _Photos(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self._calls = photos()

    def get_next(self) -> Arrays | None:
        return next(self._calls, None)


def write_quantized(write_floats: Callable[[Path], None], form: str, path: Path) -> None:
    """Unsigned activations, and signed weights with a scale for each channel.

    `form` is "QDQ" or "QOperator".
    """
    with tempfile.TemporaryDirectory() as folder:
        floats, prepared = Path(folder, "floats.onnx"), Path(folder, "prepared.onnx")
        write_floats(floats)
        quantization.quant_pre_process(floats, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            path,
            _Photos(),
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
