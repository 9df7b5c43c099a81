"""BindingTable and Pipeline."""

import numpy as np
import pytest

import dmlx


@pytest.fixture
def step(device):
    graph = dmlx.Graph()
    scaled = graph.input("x", 4) * 2
    return graph.compile({"y": scaled + 1}, device, keep={"scaled": scaled})


def test_a_table_finds_tensors_by_name(step, device):
    x = device.tensor(np.float32([0, 1, 2, 3]))
    table = step.bind(x=x)
    table.run()
    assert list(table) == ["x", "y", "scaled"] and table["x"] is x
    assert table["scaled"].numpy().tolist() == [0, 2, 4, 6]
    x.write([1, 1, 1, 1])
    table.run()
    assert table["y"].numpy().tolist() == [3, 3, 3, 3]
    assert step([0, 1, 2, 3]).tolist() == [1, 3, 5, 7]
    with pytest.raises(KeyError, match="'z' is not among"):
        table["z"]


def test_one_programs_output_feeds_another(step, device):
    graph = dmlx.Graph()
    total = graph.compile({"total": graph.input("v", 4).sum()}, device)
    first = step.bind(x=[0, 1, 2, 3])
    second = total.bind({"v": first["y"]})
    dmlx.Pipeline([first, second]).run()
    assert second["total"].numpy() == 16


def test_two_tables_swap_state(step, device):
    a, b = device.tensor(np.zeros(4, np.float32)), device.empty(4)
    pipeline = dmlx.Pipeline([step.bind(x=a, y=b), step.bind(x=b, y=a)])
    pipeline.run(times=5)
    assert a.numpy()[0] == 2**10 - 1
    pipeline.run(which=0)
    pipeline.run(times=0)
    assert (a.numpy()[0], b.numpy()[0]) == (2**10 - 1, 2**11 - 1)


def test_a_scatter_updates_its_input_in_place(device):
    graph = dmlx.Graph()
    cache, row, at = (
        graph.input("cache", (3, 2)),
        graph.input("row", (1, 2)),
        graph.input("at", 1, int),
    )
    updated = dmlx.index_copy(cache, 0, at, row)
    program = graph.compile({"updated": updated, "total": updated.sum()}, device)
    state = device.tensor(np.ones((3, 2), np.float32))
    table = program.bind(cache=state, updated=state, row=[[5, 6]], at=[0])
    table.run()
    table["at"].write([2])
    table.run()
    assert state.numpy().tolist() == [[5, 6], [1, 1], [5, 6]]
    assert table["total"].numpy() == 24

    reads_old = graph.compile({"updated": updated, "total": cache.sum()}, device)
    with pytest.raises(dmlx.ArgumentError, match="cannot share a Tensor"):
        reads_old.bind(cache=state, updated=state, row=[[5, 6]], at=[0])


def test_a_table_keeps_its_program_and_tensors_alive(device):
    graph = dmlx.Graph()
    table = graph.compile(-graph.input("x", 2), device).bind(x=[1, 2])
    result = table["output"]
    pipeline = dmlx.Pipeline([table])
    del graph, table
    pipeline.run()
    assert result.numpy().tolist() == [-1, -2]


def test_bad_bindings_are_refused(step, device):
    t, u = device.empty(4), device.empty(4)
    cases = [
        ({}, dmlx.ArgumentError, r"no value for \['x'\]"),
        ({"x": t, "z": u}, dmlx.ArgumentError, "'z' is not an input"),
        ({"x": device.empty(5)}, dmlx.ShapeError, r"'x' must have the shape \(4,\), not \(5,\)"),
        ({"x": t, "y": device.empty(4, np.int32)}, dmlx.DTypeError, "Tensor of float32"),
        ({"x": t, "y": np.zeros(4, np.float32)}, dmlx.DTypeError, "'y' must be a Tensor"),
        ({"x": t, "y": t}, dmlx.ArgumentError, "input 'x' and the output 'y' cannot share"),
        ({"x": t, "y": u, "scaled": u}, dmlx.ArgumentError, "outputs 'y' and 'scaled'"),
    ]
    for tensors, error, message in cases:
        with pytest.raises(error, match=message):
            step.bind(**tensors)


@pytest.mark.backends("vulkan", "directml")
def test_another_devices_tensor_is_refused(step, device):
    foreign = dmlx.Device("cpu").empty(4)
    with pytest.raises(dmlx.ArgumentError, match=f"'x' is on cpu, not on {device.info.id}"):
        step.bind(x=foreign)
    graph = dmlx.Graph()
    other = graph.compile(-graph.input("x", 4), "cpu").bind(x=foreign)
    with pytest.raises(dmlx.ArgumentError, match="table 1 is on cpu"):
        dmlx.Pipeline([step.bind(x=device.empty(4)), other])


@pytest.mark.backends("cpu")
def test_bad_pipelines_are_refused(step, device):
    table = step.bind(x=device.empty(4))
    for action, message in [
        (lambda: dmlx.Pipeline([]), "at least one table"),
        (lambda: dmlx.Pipeline([step]), "Program.bind"),
        (lambda: dmlx.Pipeline([table]).run(which=1), "has 1 table"),
        (lambda: table.run(times=-1), "0 or more"),
    ]:
        with pytest.raises(dmlx.ArgumentError, match=message):
            action()
