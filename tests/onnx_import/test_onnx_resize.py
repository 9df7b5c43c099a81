"""Which element Resize picks. The expected places are those that ONNX Runtime 1.32 gives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from onnx_import.onnx_text import load


def resized(device, x, scale, coordinates, rounding):
    options = f'coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}"'
    text = f"g (float[n] x) => (float[m] y) {{ y = Resize <{options}> (x, , scales) }}"
    return load(text, device=device, scales=np.float32([scale]))(np.float32(x))


@pytest.mark.parametrize(
    ("scale", "coordinates", "rounding", "expected"),
    [
        (1 / 3, "asymmetric", "floor", range(0, 30, 3)),
        (0.2, "asymmetric", "floor", range(0, 30, 5)),
        (0.4, "asymmetric", "floor", np.arange(12) * 5 // 2),
        (1 / 3, "half_pixel", "floor", range(1, 30, 3)),
        (1 / 6, "half_pixel", "round_prefer_ceil", range(3, 30, 6)),
        (1.02, "half_pixel", "floor", range(30)),
    ],
)
def test_nearest_coordinates_are_float32(device, scale, coordinates, rounding, expected):
    assert_array_equal(resized(device, range(30), scale, coordinates, rounding), expected)


@pytest.mark.parametrize("scale", [0.7, 0.9, 1 / 3, 1 / 300, 1.3, 2.1, 0.123456])
def test_a_scaled_size_is_a_float32_product(scale):
    text = "g (float[n] x) => (y) { z = Resize (x, , scales) y = Shape (z) }"
    model, sizes = load(text, scales=np.float32([scale])), range(300, 1000, 10)
    results = [model(np.zeros(size, np.float32))[0] for size in sizes]
    assert_array_equal(results, np.floor(np.float32(sizes) * np.float32(scale)))
    assert model.statistics.translations <= 3
