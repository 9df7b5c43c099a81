from collections import namedtuple

import numpy as np
import pytest

import dmlx
from dmlx._model import MAX_TRANSLATIONS


def test_one_trace_per_shape_and_type(device):
    traced = []

    @dmlx.jit(device=device)
    def double(x):
        traced.append((x.shape, x.dtype))
        return x * 2

    for x in [np.float32([1, 2]), np.float32([3, 4]), np.int32([1, 2]), np.float32([1])]:
        np.testing.assert_array_equal(double(x), x * 2, strict=True)
    assert traced == [((2,), np.float32), ((2,), np.int32), ((1,), np.float32)]


def test_python_values_are_fixed_in_the_trace():
    function = dmlx.jit(lambda x, scale, axis=None: (x * scale).sum(axis=axis), device="cpu")
    x = np.ones((2, 3), np.int32)
    for scale, axis in [(2, None), (2.0, None), (3, 0), (True, (0, 1))]:
        np.testing.assert_array_equal(
            function(x, scale, axis=axis), (x * scale).sum(axis), strict=True
        )


def test_structures_go_in_and_come_out():
    Pair = namedtuple("Pair", "low high")

    @dmlx.jit(device="cpu")
    def function(layers, x):
        for layer in layers:
            x = x * layer["scale"]
        return {"pair": Pair(x.min(), x.max()), "list": [x], "note": "done", "fixed": np.ones(1)}

    result = function([{"scale": np.float32(2)}, {"scale": np.float32(3)}], [1.0, 2.0])
    assert (result["pair"].low, result["pair"].high, result["note"]) == (6, 12, "done")
    assert result["list"][0].tolist() == [6, 12] and result["fixed"].tolist() == [1]


def test_bare_nested_and_on_methods():
    square = dmlx.jit(lambda x: x * x)

    class Scaler:
        factor = 3

        @dmlx.jit
        def apply(self, x):
            """Squares and scales."""
            return square(x) * self.factor

    assert Scaler().apply(np.float32([2])).tolist() == [12]
    assert Scaler.apply.__doc__ == "Squares and scales."


def test_it_runs_where_its_tensors_are(device):
    result = dmlx.jit(lambda a, b: a + b)(device.tensor(np.float32([1])), np.float32([2]))
    assert result.device == device and result.numpy().tolist() == [3]


def test_the_cache_drops_what_was_used_longest_ago():
    function = dmlx.jit(lambda x: -x, device="cpu")
    kept, dropped = function.specialize(np.ones(1)), function.specialize(np.ones(2))
    for size in range(MAX_TRANSLATIONS):
        function(np.ones(size + 3))
        assert function.specialize(np.ones(1)) is kept
    assert function.specialize(np.ones(2)) is not dropped


def test_misuse_is_refused():
    with pytest.raises(dmlx.ArgumentError, match="must return an array"):
        dmlx.jit(lambda x: None, device="cpu")(np.ones(1))
    with pytest.raises(dmlx.ArgumentError, match="neither an array nor a hashable"):
        dmlx.jit(lambda x, y: x, device="cpu")(np.ones(1), set())
    with pytest.raises(dmlx.ArgumentError, match="device="):
        dmlx.jit("cpu")
