"""`dmlx run`, `bench`, `profile` and `compare`."""

import copy
import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import dmlx
from dmlx._cli import compare, main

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


def test_files_may_follow_options(command):
    assert command("run m.onnx --device cpu x.npy --threads 1 y.npy")[0] == 0


@pytest.mark.parametrize(("arguments", "batch"), [("", 1), ("--dim batch=5", 5), ("x.npy", 2)])
def test_bench_makes_up_missing_inputs(command, arguments, batch):
    status, text = command(f"bench m.onnx {arguments} --runs 3")
    assert status == 0
    assert f"made up input 'y': float32 [{batch}, 3]" in text
    assert re.search(r"3 runs: median \d+\.\d+ ms", text)


def test_profile_names_the_nodes_and_saves_a_trace(command):
    status, text = command("profile m.onnx both.npz --trace trace.json")
    assert status == 0
    assert "Tanh" in text or "tanh" in text
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def test_compare_finds_nothing_on_a_sound_device(command, device):
    status, text = command(f"compare m.onnx both.npz --device {device.info.id}")
    assert status == 0
    assert "Every output agrees" in text


@pytest.mark.parametrize(
    ("right", "wrong", "blamed"),
    [
        ("Neg", "Abs", "node 1, Neg 'side'"),
        ("Sin", "Cos", "node 3, Sin 'b'"),
        ("Add", "Mul", "node 5, Add 'file'"),
    ],
)
def test_compare_finds_the_faulty_node(command, monkeypatch, right, wrong, blamed):
    def load_with_a_fault(proto, **options):
        proto = copy.deepcopy(proto)
        for node in proto.graph.node:
            if node.op_type == right and options.get("precision") == "float16":
                node.op_type = wrong
        return dmlx.from_onnx(proto, **options)

    monkeypatch.setattr(compare, "from_onnx", load_with_a_fault)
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
