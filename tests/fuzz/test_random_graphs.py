import contextlib

import numpy as np
import pytest

import dmlx

from .generator import random_recipe
from .recipe import Leaf, Line, Recipe
from .tester import fault, report, shrink

# Vulkan compiles a shader for most steps of every graph.
GRAPHS = {"cpu": 400, "directml": 60, "vulkan": 8}


def test_random_graphs_match_numpy(device):
    count, compared = GRAPHS[device.info.backend], 0
    first = count * int(device.info.id.partition(":")[2] or 0)
    for seed in range(first, first + count):
        recipe = random_recipe(seed)
        with contextlib.suppress(dmlx.UnsupportedError):
            found = report(recipe, device, True) or report(recipe, device, False)
            assert found is None, f"seed {seed} on {found}"
            compared += 1
    assert compared > count // 2


def test_a_seed_always_gives_one_graph():
    assert str(random_recipe(7)) == str(random_recipe(7)) != str(random_recipe(8))


@pytest.mark.backends("cpu")
def test_a_small_fault_is_found_and_shrunken(device, monkeypatch):
    nodes = {
        "v0": Leaf(np.linspace(-1, 1, 6, dtype=np.float32), False),
        "v1": Line("v0.reshape(2, 3).T", "move"),
        "v2": Line("nn.sigmoid(v1)", "smooth"),
        "v3": Line("v2 + v1", "grid"),
    }
    recipe = Recipe(nodes, ("v3", "v1"))
    assert fault(recipe, device, True) is None
    sigmoid = dmlx.sigmoid
    monkeypatch.setattr(dmlx, "sigmoid", lambda x: sigmoid(x) * 1.0001)
    small = shrink(recipe, lambda candidate: fault(candidate, device, True))
    assert (list(small.nodes), small.outputs) == (["v1", "v2"], ("v2",))
    assert "elements of v2 are wrong" in report(recipe, device, True)
