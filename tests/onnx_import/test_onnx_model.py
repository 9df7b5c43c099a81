"""Calling a Model, and what it specialises on."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmlx
from dmlx._model import MAX_TRANSLATIONS
from dmlx.onnx import backend
from onnx_import.onnx_text import load, normal, parse

W = normal(4, 3)
TWO_BY_TWO = """g (float[batch, 4] x, int32[?] k) => (float[batch, 3] y, int32[] twice) {
    [dense] y = MatMul(x, w)
    twice = Add(k, k)
}"""
RESHAPE = "g (float[n] x, int64[r] shape) => (float[] y) { s = Abs(shape) y = Reshape(x, s) }"


def test_inputs_and_outputs_describe_the_model():
    model = load(TWO_BY_TWO, w=W)
    assert model.inputs == {"x": (np.float32, ("batch", 4)), "k": (np.int32, (None,))}
    assert model.outputs == {"y": (np.float32, ("batch", 3)), "twice": (np.int32, None)}
    assert "(x: float32('batch', 4), k: int32(None,)) -> (y: " in repr(model)


def test_every_way_to_call(device):
    model, x, k = load(TWO_BY_TWO, device=device, w=W), normal(2, 4), np.int32([1, 2])
    on_device = model(device.tensor(x), k)
    assert all(isinstance(result, dmlx.Tensor) for result in on_device)
    buffers = np.empty((2, 3), np.float32), np.empty(2, np.int32)
    assert model(x, k, out=buffers)[0] is buffers[0]
    listed = model.run({"k": k, "x": x})
    assert isinstance(listed, list)
    for y, twice in (
        model(x, k),
        model(k=k, x=x),
        model(np.asfortranarray(x, ">f8"), k=[1, 2]),
        model.run([x.tolist(), k]),
        model.specialize(x, k)(x, k),
        on_device,
        buffers,
        listed,
    ):
        assert_allclose(y, x @ W, atol=1e-5)
        assert_array_equal(np.asarray(twice), 2 * k, strict=True)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            (normal(2, 5), [1]),
            dmlx.ShapeError,
            r"'x' must have the shape \('batch', 4\), not \(2, 5",
        ),
        ((normal(4), [1]), dmlx.ShapeError, "'x' must have the shape"),
        ((normal(2, 4), [1.5]), dmlx.DTypeError, "'k' must be int32"),
        ((normal(2, 4), None), dmlx.DTypeError, "'k' must hold real numbers"),
        ((normal(2, 4),), TypeError, r"no value for \['k'\]"),
        ((normal(2, 4), [1], [1]), TypeError, "got 3 arguments"),
    ],
)
def test_bad_calls(arguments, error, message):
    with pytest.raises(error, match=message):
        load(TWO_BY_TWO, w=W)(*arguments)


def test_an_input_may_be_called_out():
    assert load("g (float out) => (float y) { y = Neg(out) }")(out=2.0) == -2


def test_an_error_names_the_node():
    model = load("g (float[n] x) => (float[] y) { [project] y = MatMul(x, w) }", w=W)
    with pytest.raises(dmlx.ShapeError, match=r"MatMul 'project': .*\(5,\) by \(4, 3\)"):
        model(normal(5))


def test_the_profile_names_the_nodes():
    profile = load(TWO_BY_TWO, w=W).profile(normal(2, 4), k=[1])
    assert any("[dense]" in source for step in profile.steps for source in step.sources)


def test_initializers_listed_as_inputs_are_weights():
    model = load("g (float[4, 3] w, float[4] x) => (float[3] y) { y = MatMul(x, w) }", w=W)
    assert list(model.inputs) == ["x"]
    assert_allclose(model(normal(4)), normal(4) @ W, atol=1e-5)


def test_outputs_may_be_inputs_or_weights_and_need_no_type():
    proto = parse("g (float[2] x) => (float[2] x, float[4, 3] w) { y = Neg(x) }", w=W)
    proto.graph.output.add(name="y")
    model = dmlx.from_onnx(proto, device="cpu")
    assert model.outputs["y"] == (None, None)
    for result, expected in zip(model(normal(2)), (normal(2), W, -normal(2)), strict=True):
        assert_array_equal(result, expected)


def test_shapes_specialise_and_plain_values_do_not():
    model = load(TWO_BY_TWO, w=W)
    first = model.specialize(normal(2, 4), [1])
    assert model.specialize(normal(2, 4, seed=1), [7]) is first
    assert model.specialize(normal(3, 4), [1]) is not first
    assert model(normal(0, 4), [1])[0].shape == (0, 3)
    for length in range(MAX_TRANSLATIONS):
        model.specialize(normal(1, 4), np.zeros(length, np.int32))
    assert model.specialize(normal(2, 4), [1]) is not first


def test_a_value_that_decides_a_shape_is_read_in_each_call(device):
    model, shape = load(RESHAPE, device=device), np.int64([2, 3])
    assert_array_equal(model(normal(6), shape), normal(6).reshape(2, 3))
    first = model.specialize(normal(6), shape)
    assert model.specialize(normal(6, seed=1), [2, 3]) is first
    shape[:] = 3, 2  # the same arrays, which the first Program would also accept
    assert model(normal(6), shape).shape == (3, 2)
    assert model(normal(6), device.tensor(np.int64([6, 1]))).shape == (6, 1)


def test_shape_arithmetic_leaves_no_work():
    model = load(
        """g (float[a, b, c] x) => (float[] y) {
            shape = Shape(x)
            leading = Slice(shape, zero, two)
            rows = ReduceProd(leading)
            halved = Div(rows, two)
            target = Concat <axis = 0> (halved, minus_one)
            flat = Reshape(x, target)
            y = Exp(flat)
        }""",
        zero=[0],
        two=[2],
        minus_one=[-1],
    )
    x = normal(3, 4, 5)
    assert_allclose(model(x), np.exp(x).reshape(6, 10), rtol=1e-6)
    assert [step.name for step in model.profile(x).steps] == ["exp"]


def test_threads_specialise_at_once():
    model = load(RESHAPE)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: model(normal(3 * n), [n, 3]), [1, 2, 3, 4] * 16))
    for result in results:
        assert_array_equal(result, normal(result.size).reshape(-1, 3))


def test_a_pickle_compiles_for_the_receivers_device(device, monkeypatch):
    model, x = load(TWO_BY_TWO, device=device, w=W), normal(2, 4)
    assert copy.deepcopy(model).device == device
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    received = pickle.loads(pickle.dumps(model))
    assert (received.device.info.backend, received.inputs) == ("cpu", model.inputs)
    assert_allclose(received(x, [1])[0], x @ W, atol=1e-5)


def test_importing_dmlx_does_not_need_onnx():
    code = "import sys; sys.modules['onnx'] = None; import dmlx; print('in'); dmlx.from_onnx(b'')"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert result.stdout == "in\n"
    assert "pip install onnx" in result.stderr


def test_the_standard_backend_interface():
    proto, x = parse(TWO_BY_TWO, w=W), normal(2, 4)
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA")
    assert backend.is_compatible(proto)
    assert not backend.is_compatible(
        parse("g (float[2] x) => (float[] y) { y = MaxRoiPool(x, x) }")
    )
    results = backend.run_model(proto, [x, np.int32([4])])
    assert results["twice"] == results[1] == results.twice == 8
    assert_allclose(backend.prepare(proto).run({"x": x, "k": [1]})[0], x @ W, atol=1e-5)
    clip = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_array_equal(backend.run_node(clip, [x, np.float32(0)])[0], np.minimum(x, 0))
    old_clip = onnx.helper.make_node("Clip", ["x"], ["y"], min=0.0)
    assert_array_equal(backend.run_node(old_clip, [x], opset_version=9)[0], np.maximum(x, 0))
