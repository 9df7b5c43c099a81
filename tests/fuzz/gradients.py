"""Differentiates random graphs in float64, and compares with finite differences."""

import argparse
import collections
import dataclasses
import re

import numpy as np

import dmlx
from dmlx._graph.sizes import UndecidedError

from .generator import random_recipe
from .recipe import Leaf, Recipe
from .values import IllConditionedError, Line

_STEPS = (0, 1e-6, -1e-6, 3e-6, -3e-6)
_TOLERANCE = 1e-5


@dataclasses.dataclass(frozen=True)
class Differentiated(Recipe):
    """Its outputs are a weighted sum of the graph's, and that sum's gradients by the float inputs.

    Each call is repeated with those inputs moved by each of the steps along a random direction.
    """

    directions: tuple  # for each call, by name

    @property
    def calls(self):
        return [
            {
                name: x[call] + step * way[name] if name in way else x[call]
                for name, x in self.inputs.items()
            }
            for call, way in enumerate(self.directions)
            for step in _STEPS
        ]

    def _traced(self, graph, inputs):
        def total(varied):
            outputs = Recipe._traced(self, graph, inputs | varied)
            flat = [dmlx.ravel(y).astype(np.float64) for y in outputs]
            return sum((y * np.cos(np.cumsum(np.ones_like(y)))).sum() for y in flat)

        value, gradients = dmlx.value_and_grad(total)({n: inputs[n] for n in self.directions[0]})
        return [value, *gradients.values()]


def differentiated(recipe):
    """In float64, and with the inputs moved off the grid on which the kinks and the ties lie."""
    rng, nodes, directions = np.random.default_rng(0), {}, [{} for _ in recipe.calls]
    for name, node in recipe.nodes.items():
        if isinstance(node, Line):
            node = Line(re.sub(r"'float(16|32)'", "'float64'", node.source), node.kind)
        elif node.arrays[0].dtype.kind == "f":
            arrays = [x.astype(np.float64) for x in node.arrays]
            for x, direction in [] if node.constant else zip(arrays, directions, strict=True):
                x += rng.uniform(0.01, 0.1, x.shape)
                direction[name] = rng.uniform(-1, 1, x.shape)
            node = Leaf(tuple(arrays), node.constant)
        nodes[name] = node
    return Differentiated(nodes, recipe.outputs, tuple(directions))


def _verdict(results, direction):
    """Differences count only where two step sizes agree, and both sides do."""
    (value, *gradients), *moved = results
    ahead, behind, far_ahead, far_behind = [outputs[0] for outputs in moved]
    terms = [gradient * way for gradient, way in zip(gradients, direction.values(), strict=True)]
    slope, scale = sum(x.sum() for x in terms), sum(abs(x).sum() for x in terms)
    near, far = (ahead - behind) / (2 * _STEPS[1]), (far_ahead - far_behind) / (2 * _STEPS[3])
    allowed = _TOLERANCE * (max(abs(near), scale) + 0.01)
    noise = abs(near - far) + (abs(ahead + behind - 2 * value) + 1e-15 * abs(value)) / _STEPS[1]
    if not noise < allowed / 2:
        return "not smooth"
    if not np.isfinite(slope):
        return "not finite"  # as autograd's is for sqrt(x * 0)
    return "wrong" if abs(slope - near) > allowed else "right" if scale else "zero"


def _runs_in_numpy(recipe):
    """Moving the inputs may change a size that data decides, and that a later line relies on."""
    try:
        return bool(recipe.values)
    except IllConditionedError:
        return True
    except ValueError:
        return False


def outcome(recipe, device):
    """The worst verdict of the graph's calls, and the graph."""
    recipe = differentiated(recipe)
    if not recipe.directions[0]:
        return "no float input", recipe
    try:
        try:
            results = recipe.run(device, "passes on")
        except UndecidedError:
            results = recipe.run(device, "jit")
    except dmlx.UnsupportedError as error:
        if "cannot differentiate while_loop" not in str(error):
            raise
        return "refused", recipe
    except dmlx.ShapeError:
        if _runs_in_numpy(recipe):
            raise
        return "invalid", recipe
    with np.errstate(all="ignore"):
        verdicts = {
            _verdict(results[call * len(_STEPS) :][: len(_STEPS)], direction)
            for call, direction in enumerate(recipe.directions)
        }
    return min(verdicts, key=["wrong", "not finite", "right", "zero", "not smooth"].index), recipe


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz.gradients", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the number of graphs")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first graph")
    parser.add_argument("--device", default="cpu", help="one that computes in float64")
    parser.add_argument("--sizes", action="store_true", help="compile once with named sizes")
    arguments = parser.parse_args()
    device, totals = dmlx.Device(arguments.device), collections.Counter()
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        try:
            verdict, recipe = outcome(random_recipe(seed, varying=arguments.sizes), device)
        except dmlx.Error as error:
            verdict, recipe = "wrong", f"{type(error).__name__}: {error}"
        if verdict in ("wrong", "not finite"):
            print(f"seed {seed} is {verdict}\n{recipe}\n", flush=True)
        totals[verdict] += 1
    print(", ".join(f"{count} {verdict}" for verdict, count in totals.most_common()))
    return totals["wrong"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
