"""Operands and inputs that come from other libraries, or whose type does."""

import sys

import numpy as np
import pytest

import dmlx
from fresh_process import run_python
from only_dlpack import OnlyDLPack

from .cases import BFLOAT16


def test_a_dlpack_producer_is_an_operand():
    shift = dmlx.jit(lambda x: x + OnlyDLPack(np.float32([1, 2])), device="cpu")
    assert shift(np.float32([10, 20])).tolist() == [11, 22]


@pytest.mark.models
def test_pytorch_bfloat16_as_an_input_an_operand_and_a_tensor(device):
    import torch

    x = torch.tensor([[1.5, -(2.0**100)], [3, 0.25]], dtype=torch.bfloat16).T
    expected = x.float().numpy().astype(BFLOAT16)
    doubled = dmlx.jit(lambda given: given + x, device=device)(x)
    np.testing.assert_array_equal(doubled, expected + expected, strict=True)
    np.testing.assert_array_equal(device.tensor(x).numpy(), expected, strict=True)


@pytest.mark.models
def test_an_operand_that_cannot_be_read_names_the_operator():
    import torch

    with pytest.raises(dmlx.DTypeError, match=r"add: an operand cannot be read .*detach"):
        dmlx.Graph().input("x", 2) + torch.ones(2, requires_grad=True)


def test_exporting_bfloat16_says_what_to_do_instead():
    with pytest.raises(BufferError, match=r"view\(torch.bfloat16\)"):
        np.from_dlpack(dmlx.Device("cpu").empty(2, BFLOAT16))


def test_bfloat16_by_name_needs_no_import():
    code = "import dmlx; print(dmlx.Graph().input('x', 2).astype('bfloat16').dtype)"
    assert run_python(code).strip() == "bfloat16"


def test_bfloat16_without_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(dmlx.DTypeError, match="pip install ml_dtypes"):
        dmlx.Graph().input("x", 2, "bfloat16")


class Metres(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return NotImplemented


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ma.array(np.float32([1, 2]), mask=[0, 1]), "a MaskedArray would lose its mask"),
        (np.float32([1, 2]).view(Metres), "a Metres has its own arithmetic"),
    ],
)
@pytest.mark.parametrize(
    "use",
    [
        "program(array)",
        "program.bind(x=array)",
        "program([1, 2], out=array)",
        "dmlx.jit(np.negative, device=device)(array)",
        "device.tensor(array)",
        "device.tensor([array, array])",
        "graph.constant(array)",
        "x + array",
    ],
)
def test_an_array_whose_meaning_would_be_lost_is_refused(array, message, use):
    graph, device = dmlx.Graph(), dmlx.Device("cpu")
    x = graph.input("x", 2)
    program = graph.compile(x, device)
    with pytest.raises(dmlx.DTypeError, match=message):
        eval(use, globals(), locals())


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_other_subclasses_are_data(tmp_path):
    graph, matrix = dmlx.Graph(), np.matrix([[1, 2]], np.float32)
    program = graph.compile(-graph.input("x", (1, 2)), "cpu")
    mapped = np.memmap(tmp_path / "file", np.float32, "w+", shape=(1, 2))
    assert program(program(matrix, out=mapped)).tolist() == [[1, 2]]
    with pytest.raises(dmlx.DTypeError, match=r"numpy\.matrix has its own \*"):
        dmlx.jit(lambda a: a * a.T, device="cpu")(matrix)
