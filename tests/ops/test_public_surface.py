import copy
import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import dmlx
from dmlx import _ops
from dmlx._graph.array_methods import ArrayMethods

OPERATORS = {getattr(_ops, name).__name__: getattr(_ops, name) for name in _ops.__all__}
DOCUMENTED = {"Expression": dmlx.Expression, "Graph": dmlx.Graph, "jit": dmlx.jit, **OPERATORS}
DOCUMENTED |= {name: getattr(dmlx, name) for name in ("grad", "value_and_grad", "stop_gradient")}


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("name", [n for n, item in DOCUMENTED.items() if ">>>" in item.__doc__])
def test_docstring_example(name, device):
    graph = dmlx.Graph()
    scope = {"np": np, "dmlx": dmlx, "constant": graph.constant}
    scope["run"] = lambda x: graph.compile(x, device=device)().tolist()
    example = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__, scope, name, None, 0)
    report = []
    assert doctest.DocTestRunner().run(example, out=report.append).failed == 0, "".join(report)


def test_every_operator_has_a_case():
    tests = Path(__file__).parents[1]
    modules = [*tests.glob("ops/test_*.py"), *tests.glob("sizes/test_*.py")]
    words = set(re.findall(r"\w+", " ".join(path.read_text(encoding="utf-8") for path in modules)))
    behind_symbols = set(re.findall(r"\w+", inspect.getsource(ArrayMethods)))
    ranked = {f"{name}{rank}d" for name in ("conv", "conv_transpose") for rank in (1, 2, 3)}
    assert set(OPERATORS) - words - behind_symbols - ranked == set()


def test_an_expression_describes_itself_as_an_array_does():
    x = dmlx.Graph().input("x", (2, 3), np.int8)
    assert (x.ndim, x.size, len(x)) == (2, 6, 2)
    assert (np.shape(x), np.ndim(x), np.size(x, 1)) == ((2, 3), 2, 3)
    assert np.result_type(x, np.uint8, 1) == np.int16


def test_expressions_are_keys_by_identity():
    x = dmlx.Graph().input("x", (2,))
    assert len({x, x, x + 0, copy.copy(x)}) == 3
    assert x not in (None, "auto")


def test_an_array_is_copied_when_it_becomes_a_constant(device):
    graph, weights = dmlx.Graph(), np.ones(3, ">f4")[::-1]
    y = weights * graph.input("x", (3,))
    weights[:] = 5
    assert graph.compile(y, device=device)([1, 2, 3]).tolist() == [1, 2, 3]
