"""`dmlx run`, `bench`, `profile` and `compare`."""

import io
import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import dmlx
from dmlx._cli import main
from dmlx.onnx import Model

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
model (float[batch, 3] x, float[batch, 3] y) => (float[batch, 3] file, float[batch, 3] side) {
    side = Neg(y)
    a = Sub(x, y)
    b = Sin(a)
    c = Tanh(b)
    file = Add(c, x)
}"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
Y = np.ones((2, 3), np.float32)


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs a command line among sample files; gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    onnx.save(onnx.parser.parse_model(MODEL), "m.onnx")
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.save("lr=0.1.npy", Y)
    np.savez("both.npz", x=X, y=Y)

    def run(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capfd.readouterr())

    return run


@pytest.mark.parametrize(
    "inputs", ["x.npy y.npy", "y=y.npy x=x.npy", "y.npy x=x.npy", "both.npz", "x.npy lr=0.1.npy"]
)
def test_run_saves_the_outputs(command, inputs):
    status, text = command(f"run m.onnx {inputs} -o out.npz")
    assert status == 0
    assert "'side': float32 [2, 3] [-1. -1. -1. -1. -1. -1.]" in text
    with np.load("out.npz") as saved:
        assert list(saved) == ["file", "side"]
        np.testing.assert_allclose(saved["file"], np.tanh(np.sin(X - Y)) + X, atol=1e-5)


def save_negation(path, x, y):
    proto = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2, 3] x) => (float[2, 3] y) {y = Neg(x)}'
    )
    graph = proto.graph
    graph.input[0].name = graph.node[0].input[0] = x
    graph.output[0].name = graph.node[0].output[0] = y
    onnx.save(proto, path)


@pytest.mark.parametrize(("x", "y"), [("serving/x:0", "/head/y:0"), ("k=3", "self"), ("out", "y")])
def test_odd_names_paths_and_layouts(command, x, y):
    save_negation("my model.onnx", x, y)
    np.save("my x=1.npy", np.asfortranarray(X, ">f8"))
    assert command(f"run 'my model.onnx' '{x}=my x=1.npy' -o 'my y.npz'")[0] == 0
    with np.load("my y.npz") as saved:
        np.testing.assert_array_equal(saved[y], -X, strict=True)


def test_a_name_that_the_output_cannot_encode_is_escaped(command, monkeypatch):
    save_negation("named.onnx", "x", "出")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert command("run named.onnx x.npy")[0] == 0
    assert sys.stdout.buffer.getvalue().startswith(rb"'\u51fa': float32")


def test_files_may_follow_options(command):
    assert command("run m.onnx --device cpu x.npy --threads 1 y.npy")[0] == 0


@pytest.mark.parametrize(("arguments", "batch"), [("", 1), ("--dim batch=5", 5), ("x.npy", 2)])
def test_bench_makes_up_missing_inputs(command, arguments, batch):
    status, text = command(f"bench m.onnx {arguments} --runs 3")
    assert status == 0
    assert f"made up input 'y': float32 [{batch}, 3]" in text
    assert re.search(r"3 runs: median \d+\.\d+ ms", text)


def test_bench_takes_a_range_of_sizes_and_the_other_commands_do_not(command):
    status, text = command("bench m.onnx --dim batch=2:40 --runs 5")
    assert status == 0
    assert re.search(r"5 new sizes: median \d+\.\d+ ms", text)
    assert "translations: 1, compiles: 1" in text
    status, text = command("profile m.onnx --dim batch=2:40")
    assert status == 2
    assert "only bench takes a range" in text


def test_profile_names_the_nodes_and_saves_a_trace(command):
    status, text = command("profile m.onnx both.npz --trace trace.json")
    assert status == 0
    assert "tanh" in text
    assert "[side]" in text
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def test_compare_finds_nothing_on_a_sound_device(command, device):
    status, text = command(f"compare m.onnx both.npz --device {device.info.id}")
    assert status == 0
    assert "Every output agrees" in text


def test_compare_reads_linked_external_data_as_in_a_download_cache(command):
    proto = onnx.parser.parse_model(MODEL.replace("Add(c, x)", "Add(c, w)"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(Y, "w"))
    onnx.save(proto, "blob.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    Path("snapshot").mkdir()
    for name in ("blob.onnx", "w.bin"):
        Path("snapshot", name).symlink_to(Path(name).absolute())
    status, text = command("compare snapshot/blob.onnx")
    assert status == 0
    assert "'file': relative difference" in text


@pytest.mark.parametrize(
    ("right", "wrong", "blamed"),
    [
        ("Neg", "Abs", "at Neg 'side'"),
        ("Sin", "Cos", "at Sin 'b'"),
        ("Add", "Mul", "at Add 'file'"),
    ],
)
def test_compare_finds_the_faulty_node(command, monkeypatch, right, wrong, blamed):
    faulty = dmlx.from_onnx(onnx.parser.parse_model(MODEL.replace(right, wrong)))
    cut_short = Model._cut_short

    def faulty_in_float16(model, outputs, device, precision):
        return cut_short(faulty if precision == "float16" else model, outputs, device, precision)

    monkeypatch.setattr(Model, "_cut_short", faulty_in_float16)
    status, text = command("compare m.onnx both.npz --precision float16")
    assert status == 1
    assert blamed in text


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required"),
        ("run absent.onnx", 2, "absent.onnx"),
        ("run x.npy", 2, "not an ONNX model"),
        ("compare x.npy", 2, "not an ONNX model"),
        ("run m.onnx x.npy", 2, "'y'"),
        ("run m.onnx x.npy absent.npy", 2, "absent.npy"),
        ("run m.onnx x.npy m.onnx", 2, "not a whole .npy or .npz"),
        ("run m.onnx x.npy cut.npy", 2, "not a whole .npy or .npz"),
        ("run m.onnx cut.npz", 2, "not a whole .npy or .npz"),
        ("run m.onnx x.npy pickled.npy", 2, "not a whole .npy or .npz"),
        ("run m.onnx x.npy wide.npy", 2, "'y'"),
        ("run m.onnx x.npy words.npy", 2, "'y'"),
        ("run m.onnx x.npy y.npy y.npy", 2, "too many input files"),
        ("run m.onnx z=x.npy", 2, "no input 'z'"),
        ("run m.onnx both.npz x=x.npy", 2, "'x' is given twice"),
        ("run m.onnx x=both.npz", 2, "names its own arrays"),
        ("run m.onnx both.npz -o absent/out.npz", 2, "out.npz"),
        ("run m.onnx both.npz --device vulkan:99", 3, "vulkan"),
        ("run unsupported.onnx both.npz", 3, "Mystery"),
        ("bench m.onnx --dim length=4", 2, "no axis 'length'"),
        ("bench m.onnx --dim batch", 2, "not NAME=SIZE"),
        ("bench m.onnx --dim batch=99999999999999999999", 2, "too large"),
        ("bench m.onnx --runs 0", 2, "not a positive integer"),
        ("compare m.onnx --tolerance nan", 2, "not a number"),
    ],
)
def test_bad_input_gets_a_message(command, line, status, message):
    Path("cut.npy").write_bytes(Path("y.npy").read_bytes()[:-4])
    Path("cut.npz").write_bytes(Path("both.npz").read_bytes()[:-40])
    np.save("pickled.npy", np.array([None]))
    np.save("wide.npy", np.ones((2, 4), np.float32))
    np.save("words.npy", np.full((2, 3), "word"))
    onnx.save(onnx.parser.parse_model(MODEL.replace("Sin", "Mystery")), "unsupported.onnx")
    actual, text = command(line)
    assert actual == status, text
    assert message in text


def test_weights_are_rounded_on_request(command):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        model (float[1, 128] x) => (float[1, 128] y) { y = MatMul(x, w) }""")
    w = np.random.default_rng(0).standard_normal((128, 128), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, "layer.onnx")
    assert "quantized_mat_mul" not in command("profile layer.onnx")[1]
    assert "quantized_mat_mul" in command("profile layer.onnx --weights int8")[1]
    assert command("compare layer.onnx --weights int4")[0] == 0
