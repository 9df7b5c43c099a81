import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch.nn import functional

from examples import train


@pytest.mark.backends("cpu", "directml:0")
def test_steps_match_pytorch_with_its_own_adam(device):
    parameters, losses = train.train(device, steps=4, batch=8)

    random = np.random.default_rng(0)
    initial = train.initial_parameters(random)
    theirs = {name: torch.tensor(value, requires_grad=True) for name, value in initial.items()}
    optimizer = torch.optim.Adam(theirs.values(), train.RATE)
    for found in losses:
        x, labels = map(torch.from_numpy, train.draw_shapes(random, 8))
        for name in ("first", "second"):
            x = functional.conv2d(x, theirs[name], theirs[f"{name} bias"], padding=1)
            x = functional.max_pool2d(x.relu(), 2)
        logits = functional.linear(x.flatten(1), theirs["last"], theirs["last bias"])
        loss = functional.cross_entropy(logits, labels.long())
        assert found == pytest.approx(loss.item(), rel=1e-4)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    for name, value in theirs.items():
        np.testing.assert_allclose(parameters[name].numpy(), value.detach(), atol=train.RATE / 100)


@pytest.mark.backends("cpu")
def test_the_script_learns_and_draws_its_curve(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    monkeypatch.setattr(sys, "argv", ["train.py", "--steps=100", f"--curve={tmp_path / 'a.svg'}"])
    train.main()
    assert float(capsys.readouterr().out.split("accuracy")[1].split("%")[0]) > 90
    [curve] = ElementTree.parse(tmp_path / "a.svg").findall("{*}polyline")
    assert len(curve.get("points").split()) == 100
