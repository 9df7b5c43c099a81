"""`torch.compile(backend="dmlx")` against eager PyTorch."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.backends("cpu", "vulkan", "directml:0")


def translations(compiler):
    return sum(model.statistics.translations for model in compiler.models)


def fused_step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.Adam([layer.weight], lr=0.5, fused=True).step()


EDITS = {
    "load_state_dict": lambda layer: layer.load_state_dict(nn.Linear(4, 4).state_dict()),
    "assign": lambda layer: layer.load_state_dict(nn.Linear(4, 4).state_dict(), assign=True),
    "in place": lambda layer: layer.weight.mul_(2),
    "one element of .data": lambda layer: layer.weight.data[1, 2].add_(1),
    "another .data": lambda layer: setattr(layer.weight, "data", torch.randn(4, 4)),
    "through NumPy": lambda layer: layer.weight.detach().numpy().fill(3),
    "a fused optimiser": fused_step,
}


@torch.no_grad()
def test_weights_are_never_stale(compile_with_dmlx):
    x = torch.randn(2, 4)
    for name, edit in EDITS.items():
        torch.compiler.reset()
        compiled = compile_with_dmlx(layer := nn.Linear(4, 4))
        for _ in range(20):
            before = compiled(x)
        model = compile_with_dmlx.models.pop()
        assert len(list(model._by_age)[-1].program.inputs) == 1, "the weights are not compiled in"
        edit(layer)
        assert not torch.equal(layer(x), before), name
        assert_close(compiled(x), layer(x), msg=name)


@torch.no_grad()
def test_weights_that_numpy_shares_are_never_stale(compile_with_dmlx):
    layer, x, values = nn.Linear(4, 4), torch.randn(2, 4), np.ones((4, 4), np.float32)
    layer.weight.data = torch.from_numpy(values)
    compiled = compile_with_dmlx(layer)
    for _ in range(2):
        assert_close(compiled(x), layer(x))
        values[1, 2] += 1


@torch.inference_mode()
def test_instances_share_a_graph_and_keep_their_own_weights(compile_with_dmlx):
    layers, x = [nn.Linear(4, 4) for _ in range(3)], torch.randn(2, 4)
    for layer in layers * 3:
        assert_close(compile_with_dmlx(layer)(x), layer(x))
    assert (len(compile_with_dmlx.models), translations(compile_with_dmlx)) == (1, 3)


@torch.no_grad()
def test_weights_that_keep_changing_stop_being_compiled_in(compile_with_dmlx):
    compiled, x = compile_with_dmlx(layer := nn.Linear(4, 4)), torch.randn(2, 4)
    for _ in range(10):
        layer.weight.add_(1)
        assert_close(compiled(x), layer(x))
    assert translations(compile_with_dmlx) == 3


@torch.no_grad()
def test_buffers_and_inputs_are_written_back(device, compile_with_dmlx):
    def step(norm, x):
        x[0] *= 2
        return norm(x)

    ours, theirs, compiled = nn.BatchNorm1d(3), nn.BatchNorm1d(3), compile_with_dmlx(step, device)
    for _ in range(2):
        x = torch.randn(5, 3)
        assert_close((compiled(ours, y := x.clone()), y), (step(theirs, x), x))
        assert_close(ours.state_dict(), theirs.state_dict())


def test_results_have_eager_strides_and_aliases(compile_with_dmlx):
    def function(x, n):
        y = x * 2
        return x[1:].t(), y, y[:, 1], (x.t() + n).to(torch.bfloat16), x.shape[0] * n

    compiled = compile_with_dmlx(function, dynamic=True)
    for rows, n in [(3, 7), (6, 5), (4, -9)]:
        x = torch.randn(10, rows + 1).t()[1:, ::2]
        ours, theirs = compiled(x, n), function(x, n)
        assert_close(ours, theirs, check_stride=True)
        assert ours[0].data_ptr() == theirs[0].data_ptr()
        assert ours[2].data_ptr() == ours[1][0, 1].data_ptr()


def test_types_promote_as_in_pytorch(compile_with_dmlx):
    def function(i, u, h):
        return i / 2, i * 1.5, i.sin(), u + -1, u.sum(), h * i, h * 0.1, i > 1.5, i // -2, h + i[0]

    given = torch.arange(4), torch.arange(4, dtype=torch.uint8), torch.randn(4).bfloat16()
    assert_close(compile_with_dmlx(function)(*given), function(*given))


def test_resizing_stays_whole_and_serves_every_size(compile_with_dmlx):
    def function(x):
        return F.interpolate(F.interpolate(x, scale_factor=2.0), (5, 9), mode="bilinear")

    compiled = compile_with_dmlx(function, dynamic=True)
    for x in (torch.randn(2, 3, 4, 6), torch.randn(2, 3, 7, 5)):
        results = compiled(x.requires_grad_()), function(x)
        assert_close(*[(y, torch.autograd.grad(y.sin().sum(), x)) for y in results])
    assert translations(compile_with_dmlx) == 2
    assert "aten.upsample_bilinear2d" in compile_with_dmlx.models[0]._module.code


def test_dropout_follows_the_seed(compile_with_dmlx):
    compiled = compile_with_dmlx(lambda x: torch.stack([F.dropout(x, 0.25), F.dropout(x, 0.25)]))
    x = torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(1)
    assert torch.equal(compiled(x), first)
    assert not torch.equal(first, second) and not torch.equal(*first)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    first.sum().backward()
    assert_close(x.grad, first.sum(0).detach())


def test_a_checkpoint_repeats_its_dropout(compile_with_dmlx):
    def function(x):
        return checkpoint(lambda v: F.dropout(v * v).square(), x, use_reentrant=False)

    x = torch.ones(64, requires_grad=True)
    y = compile_with_dmlx(function)(x)
    assert set(y.tolist()) == {0, 4}
    assert_close(torch.autograd.grad(y.sum(), x)[0], 4 * y)


def test_a_checkpoint_may_hold_attention(compile_with_dmlx):
    def function(x):
        attend = F.scaled_dot_product_attention
        return checkpoint(lambda v: attend(v.sin(), v, v).sin(), x, use_reentrant=False).sum()

    x = torch.randn(1, 2, 3, 4, requires_grad=True)
    assert_close(*[torch.autograd.grad(f(x), x) for f in (compile_with_dmlx(function), function)])


def test_an_lstm_trains_once_pytorch_lets_it_through(compile_with_dmlx):
    layer, x = nn.LSTM(3, 2, bidirectional=True), torch.randn(4, 2, 3)
    with torch._dynamo.config.patch(allow_rnn=True):
        results = compile_with_dmlx(layer, fullgraph=True)(x), layer(x)
    losses = [y.sin().sum() + memory.sum() for y, (_, memory) in results]
    assert_close(*results)
    assert_close(*[torch.autograd.grad(loss, list(layer.parameters())) for loss in losses])


def test_one_error_names_all_that_is_missing(compile_with_dmlx):
    compiled = compile_with_dmlx(lambda x: torch.linalg.qr(x)[0] + torch.linalg.matrix_exp(x))
    with pytest.raises(Exception, match=r"cannot translate aten.linalg_matrix_exp.*aten.linalg_qr"):
        compiled(torch.eye(2))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match=r"no options \['devise'\]"):
        torch.compile(lambda x: x + 1, backend="dmlx", options={"devise": "cpu"})(torch.ones(1))


class Learner(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2))
        self.norm, self.head = nn.LayerNorm(4), nn.Linear(4, 3)

    def forward(self, x):
        x = self.norm(self.stem(x).flatten(2).mT)[:, None]
        return self.head(F.scaled_dot_product_attention(x, x, x, is_causal=True).mean((1, 2)))


def test_training_matches_eager(device, compile_with_dmlx):
    ours = Learner()
    theirs, compiled = copy.deepcopy(ours), compile_with_dmlx(ours, device)
    optimiser = torch.optim.SGD([*ours.parameters(), *theirs.parameters()], lr=0.5)
    for _ in range(3):
        x, labels = torch.randn(3, 2, 6, 8), torch.arange(3)
        optimiser.zero_grad()
        for run in (compiled, theirs):
            F.cross_entropy(run(x), labels).backward()
        optimiser.step()
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-4)
    assert translations(compile_with_dmlx) == 2


@pytest.mark.backends("vulkan", "directml:0")
def test_saved_values_stay_on_the_gpu_unless_a_hook_wants_them(device, compile_with_dmlx):
    from dmlx._torch import saved

    x = torch.randn(3, 4).t().requires_grad_()
    compiled = compile_with_dmlx(lambda x: x.sin().sin(), device)
    [expected] = torch.autograd.grad(x.sin().sin().sum(), x)
    y = compiled(x)
    assert len(saved._tensors) == 2
    assert_close(torch.autograd.grad(y.sum(), x)[0], expected)
    assert not saved._tensors
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copied: copied):
        y = compiled(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], expected)
