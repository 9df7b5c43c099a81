"""Runs a PyDirectML-style function on arrays."""

import numpy as np

import dmlx.pydirectml as dml


def uniform(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def described(array, flags=dml.TensorFlags.NONE):
    return dml.TensorDesc(dml.TensorDataType[array.dtype.name.upper()], flags, array.shape)


def run(device, function, *inputs):
    """An input is an array or a (TensorDesc, data) pair. Every second array is a weight."""
    target = dml.Device(device=device)
    builder = dml.GraphBuilder(target)
    expressions, bindings = [], []
    for index, item in enumerate(inputs):
        desc, data = item if isinstance(item, tuple) else (described(item, index % 2), item)
        expressions.append(dml.input_tensor(builder, index, desc))
        bindings.append(dml.Binding(expressions[-1], data))
    result = function(*expressions)
    outputs = result if isinstance(result, list) else [result]
    arrays = target.compute(builder.build(dml.ExecutionFlags.NONE, outputs), bindings, outputs)
    for array, output in zip(arrays, outputs, strict=True):
        assert list(array.shape) == output.get_output_desc().sizes
    return [np.array(array) for array in arrays] if result is outputs else np.array(arrays[0])


def assert_close(actual, expected):
    """For float32 results of short sums of terms near 1."""
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
