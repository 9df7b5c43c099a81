"""`dmlx.from_torch` against the module that it was given."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import dmlx

pytestmark = pytest.mark.backends("cpu", "vulkan", "directml:0")


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, pair, total):
        self.calls += 1
        y = self.layer(pair["x"]) * pair["scale"] / pair["x"].shape[0]
        total += y.sum(0)
        return {"y": y, "rest": (y[1:].t(), None)}


def nested_inputs(n):
    return {"x": torch.randn(4, n).t(), "scale": torch.randn(())}, torch.zeros(4)


@pytest.fixture(scope="module")
def exported():
    shapes = {"x": {0: Dim("n", min=3, max=50)}, "scale": None}, None
    return torch.export.export(Nested(), nested_inputs(5), dynamic_shapes=shapes)


@torch.no_grad()
def test_an_exported_program_serves_all_its_sizes(exported, device):
    model, reference = dmlx.from_torch(exported, device=device), Nested()
    reference.load_state_dict(exported.state_dict)
    for n in (5, 9, 4):
        pair, total = nested_inputs(n)
        assert_close((model(pair, ours := total.clone()), ours), (reference(pair, total), total))
    assert model.statistics.translations == 1
    assert exported.state_dict["calls"] == reference.calls
    with pytest.raises(dmlx.ShapeError, match="50"):
        model(*nested_inputs(51))
    with pytest.raises(dmlx.ArgumentError, match="nested as in the example"):
        model(total)


@torch.no_grad()
def test_a_module_takes_arrays_and_follows_its_weights_also_into_a_pickle(monkeypatch):
    layer, x = nn.Linear(4, 2), torch.randn(3, 4)
    model = dmlx.from_torch(layer, x, "cpu")
    result = model(x.numpy().astype(np.float64))
    assert type(result) is np.ndarray
    assert_close(result, layer(x).numpy())
    assert_close(model.specialize(x)(x.numpy()), result)
    assert model.profile(x).steps
    layer.weight = nn.Parameter(torch.randn(2, 4))
    layer.bias.data += 1
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_close(each(x), layer(x))
        with pytest.raises(dmlx.ShapeError, match="not exported for these inputs"):
            each(torch.randn(5, 4))


def test_branches_and_sizes_from_data():
    class Chooser(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda v: v * 2, lambda v: v - 1, (x,))[x > 0]

    model = dmlx.from_torch(Chooser(), {"x": torch.ones(3)}, "cpu")
    assert model(x=torch.tensor([3.0, -1, 2])).tolist() == [6, 4]
    assert model(x=torch.tensor([3.0, -9, 0])).tolist() == [2]


def test_operators_that_check_their_results_and_arguments_in_any_order():
    class Solver(nn.Module):
        def forward(self, a, b):
            return torch.linalg.solve(a, b)

    a, b = torch.tensor([[2.0, 1], [0, 4]]), torch.tensor([[1.0, 2], [3, 4]])
    model = dmlx.from_torch(Solver(), {"a": a, "b": b}, "cpu")
    assert_close(model(b=b, a=a), Solver()(a, b))
    with pytest.raises(dmlx.ArgumentError, match="nested as in the example"):
        model(a=a, b=[b])


@pytest.mark.models
def test_a_loop_runs_unless_it_draws_numbers():
    class Loop(nn.Module):
        def __init__(self, step):
            super().__init__()
            self.step = step

        def forward(self, i, x):
            return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, self.step(x)), (i, x))

    given = torch.tensor(0), torch.ones(2)
    assert dmlx.from_torch(Loop(lambda x: x * 2), given, "cpu")(*given)[1].tolist() == [8, 8]
    with pytest.raises(dmlx.UnsupportedError, match="random operators inside while_loop"):
        dmlx.from_torch(Loop(lambda x: x + torch.rand_like(x)), given, "cpu")


@pytest.mark.filterwarnings("ignore:The tensor attributes self._flat_weights")  # from export
@pytest.mark.parametrize("kind", [nn.LSTM, pytest.param(nn.GRU, marks=pytest.mark.models)])
@torch.no_grad()
def test_recurrent_layers_take_any_length(kind):
    layer = kind(3, 4, 2, batch_first=True, bidirectional=True)
    model = dmlx.from_torch(layer, torch.randn(2, 5, 3), "cpu", dynamic_shapes=({1: Dim("t")},))
    for x in (torch.randn(2, 5, 3), torch.randn(2, 8, 3)):
        assert_close(model(x), layer(x))
    assert model.statistics.translations == 1


def test_importing_dmlx_does_not_import_torch():
    code = "import sys, dmlx; dmlx.from_torch; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.backends("cpu")
@torch.no_grad()
def test_both_routes_round_the_weights_alike():
    torch.manual_seed(0)
    layer, x = nn.Linear(128, 128), torch.randn(2, 3, 128)
    y = dmlx.from_torch(layer, x, "cpu", weights="int4")(x)
    assert 0.02 < (y - layer(x)).norm() / layer(x).norm() < 0.1
    options = {"device": "cpu", "weights": "int4"}
    assert_close(torch.compile(layer, backend="dmlx", options=options)(x), y)
