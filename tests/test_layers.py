"""Imports and includes point one way: down the layers, and in no circle.

Every import counts, also one inside a function or for the type checker alone.
"""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# From the bottom up. Those on one line do not know each other.
PYTHON_LAYERS = """
    _errors _version
    _runtime
    _graph
    _ops
    _numpy
    _model _checks pydirectml
    _jit
    _autodiff random
    onnx _torch
    _loaders
    onnxruntime _cli
    __init__ __main__
"""
CPP_LAYERS = """
    base
    sizes memory
    tensor_desc
    graph
    passes plan
    backends
    backends/*
    compiler device
    runtime
    bindings
"""


def imports(package):
    def file_of(place):
        return next(
            (p for p in (place / "__init__.py", place.with_suffix(".py")) if p.exists()), None
        )

    def imported(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                places = [source / name.name for name in node.names]
                yield from (file_of(p) or file_of(source) for p in places if p != package / "_core")

    return {path: set(imported(path)) - {None} for path in package.rglob("*.py")}


def includes(source):
    def included(path):
        names = re.findall(r'^#include "(.+)"', path.read_text(encoding="utf-8"), re.MULTILINE)
        return {source / name for name in names if (source / name).exists()}

    return {path: included(path) for path in source.rglob("*") if path.suffix in (".h", ".cpp")}


def part_of(path):
    """What a file is part of, and that part's name among the layers."""
    first, *rest = path.with_suffix("").parts
    return (rest[0], "backends/*") if first == "backends" and len(rest) > 1 else (first, first)


@pytest.mark.parametrize(
    ("folder", "read", "layers"),
    [("python/dmlx", imports, PYTHON_LAYERS), ("src", includes, CPP_LAYERS)],
    ids=["python", "c++"],
)
def test_dependencies_point_one_way(folder, read, layers):
    top = ROOT / folder
    uses = {
        path.relative_to(top): {other.relative_to(top) for other in others}
        for path, others in read(top).items()
    }
    assert sum(map(len, uses.values())) > len(uses)
    graphlib.TopologicalSorter(uses).prepare()  # raises, and names the files of a circle

    height = {name: i for i, line in enumerate(layers.splitlines()) for name in line.split()}
    upward = [
        f"{path} uses {other}"
        for path, others in uses.items()
        for other in others
        if part_of(other) != part_of(path) and height[part_of(other)[1]] >= height[part_of(path)[1]]
    ]
    assert upward == []
