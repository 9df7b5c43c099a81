"""Weights that stay in their file until they are packed."""

import json
import os
import pickle
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import dmlx
from dmlx.onnx import _tensors
from fresh_process import run_python
from onnx_import.onnx_text import normal

pytestmark = pytest.mark.backends("cpu")


def save(path, nodes, weights, x, external=True):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        weights,
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets)
    onnx.save(model, path, save_as_external_data=external, location="data")
    return path


@pytest.fixture
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(_tensors, "_LARGE_EXTERNAL_DATA", 0)
    monkeypatch.setattr(_tensors, "_LARGE_MODEL", 0)


@pytest.mark.usefixtures("every_file_is_large")
@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("change", ["truncated", "overwritten"])
def test_a_changed_file_is_an_error_for_what_still_needs_it(tmp_path, external, change):
    x, w = normal(1, 200), normal(200, 300)
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    path = save(tmp_path / "m.onnx", [node], [numpy_helper.from_array(w, "w")], x, external)
    compiled, waiting = (dmlx.from_onnx(path, "cpu", weights=bits) for bits in (None, "int8"))
    assert_allclose(compiled(x), x @ w, atol=1e-4)
    data = tmp_path / "data" if external else path
    with data.open("r+b") as file:
        file.truncate(1000) if change == "truncated" else file.write(bytes(1000))
    os.utime(data, ns=(0, 0))  # the clock may not have ticked
    assert_allclose(compiled(x), x @ w, atol=1e-4)
    with pytest.raises(dmlx.ArgumentError, match="has changed since the model was loaded"):
        waiting(x)


@pytest.mark.usefixtures("every_file_is_large")
@pytest.mark.parametrize("code", [TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize("gathers", [False, True])
def test_four_bit_tensors_stay_packed(tmp_path, monkeypatch, code, gathers):
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    low = -8 if code == TensorProto.INT4 else 0
    levels, scales = np.random.default_rng(0).integers(low, low + 16, (256, 128)), normal(256, 2)
    nibbles = (levels.ravel() & 15).astype(np.uint8)
    packed = (nibbles[::2] | nibbles[1::2] << 4).tobytes()
    weights = [TensorProto(name="q", data_type=code, dims=levels.shape, raw_data=packed)]
    weights.append(numpy_helper.from_array(scales, "s"))
    w = levels * scales.repeat(64, 1)
    if gathers:
        x = np.int64([255, 3])
        expected = w[x]
        nodes = [
            helper.make_node(
                "GatherBlockQuantized",
                ["q", "x", "s"],
                ["y"],
                domain="com.microsoft",
                block_size=64,
            )
        ]
    else:
        x = normal(2, 128)
        expected = x @ w.T
        nodes = [
            helper.make_node("DequantizeLinear", ["q", "s"], ["w"], axis=1, block_size=64),
            helper.make_node("Gemm", ["x", "w"], ["y"], transB=1),
        ]
    model = dmlx.from_onnx(save(tmp_path / "m.onnx", nodes, weights, x), "cpu")
    assert_allclose(model(x), expected, atol=1e-3)
    assert model.specialize(x).memory.weights < 0.65 * levels.size
    assert_array_equal(pickle.loads(pickle.dumps(model))(x), model(x))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loading_takes_little_more_memory_than_the_file(tmp_path):
    generator, nodes, weights = np.random.default_rng(0), [], []
    for i, (a, b, columns) in enumerate([("x", "h", 4096), ("h", "y", 28672)]):
        levels = np.frombuffer(generator.bytes(columns * 2048), np.uint8).reshape(columns, 128, 16)
        weights += map(numpy_helper.from_array, [levels, normal(columns, 128)], [f"q{i}", f"s{i}"])
        sizes = {"K": 4096, "N": columns, "block_size": 32, "domain": "com.microsoft"}
        nodes.append(helper.make_node("MatMulNBits", [a, f"q{i}", f"s{i}"], [b], **sizes))
    path = save(tmp_path / "m.onnx", nodes, weights, normal(1, 4096))
    code = f"""
    import dmlx.onnx
    def peak():
        with open("/proc/self/status") as status:
            return 1024 * int(status.read().partition("VmHWM:")[2].split()[0])
    before = peak()
    dmlx.from_onnx({str(path)!r}, dmlx.Device("cpu", threads=2))(np.ones((1, 4096), np.float32))
    print(peak() - before)
    """
    assert int(run_python(code)) < 1.3 * (tmp_path / "data").stat().st_size


def test_safetensors_become_constants_and_arrays(tmp_path):
    arrays = {"w": normal(300, 200).astype(np.float16), "n": np.array(7), "none": normal(0, 3)}
    safetensors.numpy.save_file(arrays, tmp_path / "w.safetensors", {"format": "np"})
    stored = dmlx.read_safetensors(tmp_path / "w.safetensors")
    if sys.platform != "win32":
        (tmp_path / "w.safetensors").unlink()
    assert stored.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_array_equal(np.asarray(stored[name]), array, strict=True)
    graph, x = dmlx.Graph(), normal(2, 200)
    y = dmlx.linear(graph.input("x", x.shape), graph.constant(stored["w"], np.float32))
    assert_allclose(graph.compile(y, "cpu")(x), x @ arrays["w"].T, atol=1e-4)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"shape": [5], "data_offsets": [0, 20]}, "is truncated"),
        ({"shape": [3]}, "has 16 bytes for float32"),
        ({"data_offsets": [-16, 0]}, "the offsets -16 to 0"),
        ({"data_offsets": [1 << 70, 16 + (1 << 70)]}, "not a valid safetensors file"),
        ({"shape": None}, "not a valid safetensors file"),
        ({"dtype": "F8_E4M3"}, "which dmlx lacks"),
    ],
)
def test_a_damaged_safetensors_file(tmp_path, entry, message):
    header = json.dumps({"w": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]} | entry})
    path = tmp_path / "w.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + bytes(16))
    with pytest.raises(dmlx.Error, match=message):
        dmlx.read_safetensors(path)


@pytest.mark.parametrize("binds", [False, True])
def test_packing_shows_its_progress_on_a_terminal(monkeypatch, capsys, binds):
    monkeypatch.setattr("dmlx._runtime.progress._QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    graph, x = dmlx.Graph(), normal(2, 64)
    program = graph.compile(graph.input("x", ("rows", 64)) @ normal(64, 64), "cpu")
    program.bind(x=x) if binds else program(x)
    assert "dmlx: compiling 0/1" in capsys.readouterr().err
