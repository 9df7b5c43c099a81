import contextlib
import functools
import os
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import dmlx
from dmlx import _ops
from dmlx._graph.sizes import UndecidedError

from . import catalogue, generator
from .builder import Builder, Varying
from .catalogue import CATALOGUE, filled_in
from .generator import REJECTIONS, random_recipe
from .recipe import Leaf, Recipe
from .tester import fault, report, shrink
from .values import Line

# Vulkan compiles a shader for most steps of every graph, and DirectML a graph for every size.
GRAPHS = {
    "plain": ({}, {"cpu": 300, "directml": 40, "vulkan": 4}),
    "special": ({"special": True}, {"cpu": 300, "directml": 30, "vulkan": 4}),
    "sizes": ({"varying": True}, {"cpu": 100, "directml": 8, "vulkan": 2}),
}
LINES = [(template, *row) for *row, templates in CATALOGUE for template in templates]
# These may need the value of a size.
DECIDING = r"unstack|as_strided|cov|corrcoef"


@pytest.mark.parametrize("draw", GRAPHS)
def test_random_graphs_match_numpy(device, draw):
    options, counts = GRAPHS[draw]
    count, compared = counts[device.info.backend], 0
    first = count * int(device.info.id.partition(":")[2] or 0)
    for seed in range(first, first + count):
        with contextlib.suppress(dmlx.UnsupportedError):
            found = report(random_recipe(seed, **options), device)
            assert found is None, f"seed {seed} on {found}"
            compared += 1
    assert compared > count // 2


@functools.cache
def line_over_sizes(template, kind, ranks):
    """The line on an input whose batch and last two axes vary, as far as its rank allows."""
    for seed in range(200):
        b = Builder(seed, special=False, varying=True)
        rank = b.rng.choice([rank for rank in ranks if 0 < rank < 6])
        batch, height, width = map(
            Varying, [(3, 1, 2, 4, 2, 3), (3, 2, 5, 4, 7, 2), (3, 6, 2, 5, 2, 9)]
        )
        shape = [batch, 4, 2][: max(rank - 2, 0)] + [height, width][-rank:]
        x = b.leaf([batch, 4, width] if rank == 3 else shape, ["float32", "int32"][seed % 2])
        with contextlib.suppress(*REJECTIONS), warnings.catch_warnings(action="error"):
            return Recipe(b.nodes, (b.add(filled_in(b, x, template, kind)),)).pruned()
    pytest.fail(f"NumPy never takes {template}")


def test_each_operator_takes_sizes_that_vary(device):
    """Every line on the CPU. The other devices take a share, or all with DMLX_TEST_ALL=1."""
    one_in = {"cpu": 1, "directml": 8, "vulkan": 40}[device.info.backend]
    one_in = 1 if os.environ.get("DMLX_TEST_ALL") == "1" else one_in
    faults = []
    for template, kind, ranks, _ in LINES[
        int(device.info.id.partition(":")[2] or 0) % one_in :: one_in
    ]:
        recipe = line_over_sizes(template, kind, tuple(ranks))
        try:
            recipe.run(device, "passes on")
            decides = False
        except UndecidedError:
            decides = True
        except dmlx.UnsupportedError:
            assert device.info.backend == "directml"
        if decides and not re.search(DECIDING, template):
            faults.append(f"{template} needs the value of a size")
        with contextlib.suppress(dmlx.UnsupportedError):
            faults.append(
                fault(recipe, device, "jit" if decides else "passes on") and report(recipe, device)
            )
    assert not any(faults), "\n".join(filter(None, faults))


def test_the_generator_knows_every_operator():
    text = "".join(Path(module.__file__).read_text() for module in (catalogue, generator))
    words = set(re.findall(r"\w+", re.sub(r"(\w+)\{d\}d", r"\g<1>1d \g<1>2d \g<1>3d", text)))
    assert {getattr(_ops, name).__name__ for name in _ops.__all__} - words == set()


def test_a_seed_always_gives_one_graph():
    assert str(random_recipe(7)) == str(random_recipe(7)) != str(random_recipe(8))


@pytest.mark.backends("cpu")
def test_a_small_fault_is_found_and_shrunken(device, monkeypatch):
    nodes = {
        "v0": Leaf((np.linspace(-1, 1, 6, dtype=np.float32),), False),
        "v1": Line("v0.reshape(2, 3).T", "move"),
        "v2": Line("nn.sigmoid(v1)", "smooth"),
        "v3": Line("v2 + v1", "grid"),
    }
    recipe = Recipe(nodes, ("v3", "v1"))
    assert fault(recipe, device, "passes on") is None
    sigmoid = dmlx.sigmoid
    monkeypatch.setattr(dmlx, "sigmoid", lambda x: sigmoid(x) * 1.0001)
    small = shrink(recipe, lambda candidate: fault(candidate, device, "passes on"))
    assert (list(small.nodes), small.outputs) == (["v1", "v2"], ("v2",))
    assert "elements of v2 are wrong" in report(recipe, device)


@pytest.mark.backends("cpu")
def test_the_bound_of_attention_follows_the_size_of_its_scores(device, monkeypatch):
    def attention(first):
        arrays = [[[first, 1.25]], [[1, -0.5], [1, 0.25]], [[2, -1], [-2, 1]]]
        nodes = {f"v{i}": Leaf((np.float32(a),), False) for i, a in enumerate(arrays)}
        line = Line("nn.scaled_dot_product_attention(v0, v1, v2)", "attention")
        return Recipe(nodes | {"v3": line}, ("v3",))

    assert not any(fault(attention(first), device, "passes on") for first in (1, 20000))
    right = dmlx.scaled_dot_product_attention
    monkeypatch.setattr(dmlx, right.__name__, functools.partial(right, scale=1.001 / 2**0.5))
    assert "wrong" in fault(attention(1), device, "passes on")
