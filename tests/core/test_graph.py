import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import dmlx


@pytest.mark.parametrize(
    ("error", "builtin"),
    [
        (dmlx.ArgumentError, ValueError),
        (dmlx.ShapeError, ValueError),
        (dmlx.DTypeError, TypeError),
        (dmlx.UnsupportedError, NotImplementedError),
        (dmlx.OutOfMemoryError, MemoryError),
        (dmlx.DeviceError, RuntimeError),
        (dmlx.DeviceLostError, dmlx.DeviceError),
    ],
)
def test_errors_are_also_builtins(error, builtin):
    assert issubclass(error, dmlx.Error) and issubclass(error, builtin)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda g, x: g.input("x", 1), dmlx.ArgumentError, "already has an input named 'x'"),
        (lambda g, x: g.input(3, 1), dmlx.ArgumentError, "must be a string"),
        (lambda g, x: g.input("y", (2, -1)), dmlx.ShapeError, "negative size"),
        (lambda g, x: g.input("y", (None, 3)), dmlx.ShapeError, "may also be a name"),
        (lambda g, x: g.input("y", (1,) * 17), dmlx.ShapeError, "between 0 and 16 axes"),
        (lambda g, x: g.input("y", (2**30, 2**30, 2**30)), dmlx.ShapeError, "past the limit"),
        (lambda g, x: g.input("y", 10**30), dmlx.ShapeError, "past the limit"),
        (lambda g, x: g.input("y", 1, np.complex64), dmlx.DTypeError, "complex64 is not supported"),
        (lambda g, x: g.constant(["a"]), dmlx.DTypeError, "real numbers"),
        (lambda g, x: g.compile([], "cpu"), dmlx.ArgumentError, "at least one output"),
        (lambda g, x: g.compile([x, 1], "cpu"), dmlx.ArgumentError, "must be an Expression"),
        (lambda g, x: dmlx.Graph().compile(x, "cpu"), dmlx.ArgumentError, "another Graph"),
        (lambda g, x: g.compile(x, "cpu", precision="half"), dmlx.ArgumentError, "precision"),
        (lambda g, x: g.compile({"a": x}, keep={"a": x}), dmlx.ArgumentError, "both outputs and"),
    ],
)
def test_misuse_is_refused(action, error, message):
    graph = dmlx.Graph()
    with pytest.raises(error, match=message):
        action(graph, graph.input("x", 3))


def test_a_graph_past_the_node_limit_is_refused():
    graph = dmlx.Graph()._core
    node = graph.add_input("x", np.dtype(np.float32), ())[0]
    with pytest.raises(dmlx.UnsupportedError, match="past the limit of 2000000 nodes"):
        for _ in range(2_000_000):
            graph.add("negative", [node], {})


def test_constants_are_copied_from_any_layout():
    values = np.arange(12, dtype=">i4").reshape(3, 4).T[::-1]
    expected = values.astype(np.int32)
    graph = dmlx.Graph()
    constant = graph.constant(values)
    values[...] = 0
    np.testing.assert_array_equal(graph.compile(constant, "cpu")(), expected, strict=True)


def test_a_graph_compiles_again_after_growing():
    graph = dmlx.Graph()
    y = graph.input("x", 2) + 1
    first = graph.compile(y, "cpu")
    second = graph.compile(y * graph.input("z", 2), "cpu")
    assert first([1, 2]).tolist() == [2, 3]
    assert second([1, 2], [2, 2]).tolist() == [4, 6]


def test_graphs_and_programs_print():
    graph = dmlx.Graph()
    y = np.exp(graph.input("x", (2, 3))).T
    assert str(graph) == (
        "%0 = input() : float32(2, 3) [x]\n"
        "%1 = exp(%0) : float32(2, 3)\n"
        "%2 = transpose(%1, axes=(1, 0)) : float32(3, 2)\n"
    )
    assert re.search(r"x: float32\(2, 3\).* on cpu>\n.*exp", str(graph.compile(y, "cpu")))


def test_names_stay_text(device):
    name = 'a"]; evil -> node [label="\\N <b>&lt; */ é {}'
    graph = dmlx.Graph()
    program = graph.compile({name + "!": graph.input(name, 2) * 2}, device)
    assert program.run({name: [1, 2]})[0].tolist() == [2, 4]
    assert list(program.outputs) == [name + "!"]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_drawings_show_names_as_they_are():
    name = 'a"]; evil -> node [label="\\N <b>&lt; é\\'
    graph = dmlx.Graph()
    program = graph.compile({name + "!": np.exp(graph.input(name, 2))}, "cpu")
    for drawn, expected in [(graph, {name, "exp"}), (program, {name, "exp", name + "!"})]:
        svg = ElementTree.fromstring(drawn._repr_svg_())
        assert expected <= {text.text for text in svg.findall(".//{*}text")}
