"""Calling a Program: arguments, results, Tensors, profiles and pickles."""

import json
import pickle

import numpy as np
import pytest

import dmlx
from only_dlpack import OnlyDLPack

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def program(device):
    graph = dmlx.Graph()
    a, b = graph.input("a", (3, 4)), graph.input("b", (3, 4))
    return graph.compile({"sum": a + b, "difference": a - b}, device)


def identity(dtype, device="cpu"):
    graph = dmlx.Graph()
    return graph.compile(graph.input("x", 1, dtype), device)


def layouts(x):
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    unaligned[...] = x
    return [
        np.asfortranarray(x),
        np.repeat(x, 2, axis=1)[:, ::2],
        x[::-1, ::-1].copy()[::-1, ::-1],
        unaligned,
        x.astype(x.dtype.newbyteorder()),
    ]


def test_arguments_by_position_and_by_name(program):
    calls = [program(X, 2 * X), program(X, b=2 * X), program.run({"b": 2 * X, "a": X})]
    for results in [*calls, program.run([X, 2 * X])]:
        np.testing.assert_array_equal(results, [3 * X, -X])
    assert isinstance(calls[0], tuple) and isinstance(calls[2], list)


def test_any_array_like_gives_the_same_result(program):
    read_only = np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape)
    others = [read_only, X.tolist(), X.astype(np.float64), X.astype(int), memoryview(X)]
    for x in [*layouts(X), *others, OnlyDLPack(X), OnlyDLPack(np.asfortranarray(X))]:
        np.testing.assert_array_equal(program(x, X)[0], 2 * X, strict=True)


def test_out_takes_any_layout_and_may_be_an_input(program):
    for out in [np.empty_like(X), *layouts(X * 0)]:
        assert program(X, X, out={"sum": out})[0] is out
        np.testing.assert_array_equal(out, 2 * X)
    a, b = X.copy(), 3 * X
    program(a, b, out=(b, a))
    np.testing.assert_array_equal([b, a], [4 * X, -2 * X])


def test_a_later_run_leaves_earlier_results_alone(program, device):
    arrays, tensors = program(X, X), program(device.tensor(X), X)
    program(5 * X, X)
    program(device.tensor(5 * X), X)
    assert all(isinstance(result, dmlx.Tensor) for result in tensors)
    np.testing.assert_array_equal([arrays[0], tensors[0].numpy()], [2 * X, 2 * X])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: p(X), TypeError, r"no value for \['b'\]"),
        (lambda p: p(X, X, X), TypeError, "got 3 arguments"),
        (lambda p: p(X, a=X), TypeError, "'a' was given twice"),
        (lambda p: p(X, X, c=X), TypeError, "'c' is not an input"),
        (lambda p: p.run(X), TypeError, "a dict or a list"),
        (lambda p: p(X, X.T), dmlx.ShapeError, r"'b' must have the shape \(3, 4\), not \(4, 3\)"),
        (lambda p: p(X, None), dmlx.DTypeError, "'b' must hold real numbers"),
        (lambda p: p(X, X * 1j), dmlx.DTypeError, "complex64"),
        (lambda p: p(X, [[1], [2, 3]]), dmlx.DTypeError, "'b' cannot be read"),
        (lambda p: p(X, X, out=X), TypeError, "out has 1 entries"),
        (lambda p: p(X, X, out={"sum": X.T}), dmlx.ShapeError, "out for 'sum'"),
        (lambda p: p(X, X, out={"sum": X.astype(int)}), dmlx.DTypeError, "must be float32"),
        (lambda p: p(X, X, out={"sum": np.broadcast_to(X, X.shape)}), ValueError, "read-only"),
    ],
)
@pytest.mark.backends("cpu")
def test_bad_calls_name_the_cause(program, call, error, message):
    with pytest.raises(error, match=message) as raised:
        call(program)
    assert isinstance(raised.value, dmlx.Error)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([1.5], np.int32),
        ([2**31], np.int32),
        ([-1], np.uint64),
        (np.uint64([2**63]), np.int64),
        ([2], np.bool_),
        ([2**24 + 1], np.float32),
        ([2**53 + 1], np.float64),
        ([70000], np.float16),
    ],
)
def test_a_cast_that_would_change_a_value_is_refused(value, dtype):
    with pytest.raises(dmlx.DTypeError, match=f"'x' must be {np.dtype(dtype)}"):
        identity(dtype)(value)


@pytest.mark.parametrize(
    ("value", "dtype"), [([255], np.uint8), ([True], np.float16), ([0.1], np.float32), ([1], bool)]
)
def test_a_harmless_cast_is_made(value, dtype):
    np.testing.assert_array_equal(identity(dtype)(value), np.array(value, dtype), strict=True)


def test_inputs_may_be_named_out_or_self():
    graph = dmlx.Graph()
    program = graph.compile(graph.input("self", ()) - graph.input("out", ()), "cpu")
    assert program(self=3, out=1) == 2


@pytest.mark.parametrize("shape", [(), (0, 3), (3,), (5, 7)])
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.int64])
def test_tensors_hold_their_values(device, shape, dtype):
    values = np.random.default_rng(0).integers(0, 2, shape).astype(dtype)
    tensor = device.tensor(values)
    assert (tensor.shape, tensor.dtype, tensor.device) == (shape, dtype, device)
    np.testing.assert_array_equal(tensor.numpy(), values, strict=True)
    tensor.write(values == 0)
    np.testing.assert_array_equal(np.asarray(tensor), values == 0)


def test_dlpack_with_numpy(device):
    tensor = device.tensor(OnlyDLPack(X))
    exported = np.from_dlpack(tensor)
    tensor.write(2 * X)
    del tensor
    np.testing.assert_array_equal(exported, 2 * X if device.info.backend == "cpu" else X)


@pytest.mark.models
def test_dlpack_with_pytorch(program, device):
    import torch

    x = torch.from_numpy(X)
    results = [program(x.T.contiguous().T, x)[0], program(device.tensor(x), x)[0]]
    assert all(torch.equal(torch.from_dlpack(result), 2 * x) for result in results)


def test_profile_and_memory(device, tmp_path):
    graph = dmlx.Graph()
    x = graph.input("x", (16, 32))
    weights = np.random.default_rng(0).normal(size=(32, 64)).astype(np.float32)
    program = graph.compile(dmlx.softmax(x @ weights, axis=-1), device)
    profile = program.profile(np.ones((16, 32)))
    assert any("mat_mul" in source for step in profile for source in step.sources)
    assert profile.seconds > 0 and "GFLOP/s" in str(profile)
    assert program.memory.weights >= weights.nbytes
    profile.save_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [step.name for step in profile]


def test_a_pickle_recompiles_on_the_receivers_device(device, monkeypatch):
    graph = dmlx.Graph()
    x = graph.input("x", (3, 4))
    y = np.pad(x[::-1].astype(np.int32), 1).sum(axis=0).astype(np.float32) + np.float32(range(6))
    sent = graph.compile({"y": y}, device, keep={"kept": -x})
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    received = pickle.loads(pickle.dumps(sent))
    assert (received.device.info.id, received.outputs) == ("cpu", sent.outputs)
    np.testing.assert_array_equal(received(X), np.pad(X, 1).sum(axis=0) + range(6))
