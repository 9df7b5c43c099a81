"""Finds where a device departs from NumPy, and shrinks the graph that shows it."""

import contextlib
import re

import numpy as np

import dmlx
from dmlx._graph.sizes import UndecidedError

from .recipe import Leaf, Recipe
from .values import MARGIN, IllConditionedError, Line, distance

# DirectML can only move float64 values.
_MOVES = "cast|bitcast|where|reshape|transpose|broadcast|slice|concat|pad|gather|input|constant"
_FLOAT64_ARITHMETIC = re.compile(rf"\s*(?!(?:{_MOVES}) )\w+ .*\bfloat64\b")


# What Vulkan's refusals call its optional capabilities, and a use of each.
_OPTIONAL = {
    "no float64 arithmetic": lambda i: -i.astype(np.float64),
    "no 64-bit atomic operations": lambda i: dmlx.index_add(i, 0, i, i),
}


def _lacks(device, capability):
    try:
        dmlx.jit(_OPTIONAL[capability], device=device)(np.zeros(2, np.int64))
    except dmlx.UnsupportedError:
        return True
    return False


def _may_refuse(recipe, device, error):
    nodes = str(error).splitlines()[1:]
    if device.info.backend == "vulkan":
        lacking = [name for name in _OPTIONAL if _lacks(device, name)]
        return bool(nodes) and all(any(name in node for name in lacking) for node in nodes)
    return (
        device.info.backend == "directml"
        and any(calls[0].dtype == np.float64 for calls in recipe.values.values())
        and bool(nodes)
        and all(map(_FLOAT64_ARITHMETIC.match, nodes))
    )


def _difference(name, actual, value):
    if (actual.dtype, actual.shape) != (value.dtype, value.array.shape):
        return f"{name} is {actual.dtype}{actual.shape}, not {value.dtype}{value.array.shape}"
    if value.dtype.kind != "f":
        wrong = actual != value.array
    else:
        wrong = distance(actual, value.array) > MARGIN * value.error
        if value.signed_zeros:
            wrong |= (value.array == 0) & (np.signbit(actual) != np.signbit(value.array))
    if not wrong.any():
        return None
    place = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{wrong.sum()} of {wrong.size} elements of {name} are wrong: "
        f"at {place} of {actual.shape}, "
        f"{actual[place]} is not within {MARGIN * value.error:.2g} of {value.array[place]}"
    )


def fault(recipe, device, way):
    """What is wrong, or None. Raises UnsupportedError for a type that the backend may lack."""
    try:
        results = recipe.run(device, way)
    except UndecidedError:
        return None  # an operator needs a size's value, which only `jit` can give it
    except dmlx.UnsupportedError as error:
        if _may_refuse(recipe, device, error):
            raise
        return str(error)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    differences = (
        _difference(name, actual, recipe.values[name][call])
        for call, outputs in enumerate(results)
        for name, actual in zip(recipe.outputs, outputs, strict=True)
    )
    return next(filter(None, differences), None)


def _smaller(recipe):
    """With an earlier or one less output, or with an input in the place of a line."""
    lines = [name for name, node in recipe.nodes.items() if isinstance(node, Line)]
    for name in lines:
        if (name,) != recipe.outputs:
            yield Recipe(recipe.nodes, (name,))
    for i in range(len(recipe.outputs)) if len(recipe.outputs) > 1 else ():
        yield Recipe(recipe.nodes, recipe.outputs[:i] + recipe.outputs[i + 1 :])
    for name in reversed(lines):
        arrays = tuple(value.typed() for value in recipe.values[name])
        yield Recipe(recipe.nodes | {name: Leaf(arrays, False)}, recipe.outputs)


def shrink(recipe, fails):
    """A recipe for which `fails` holds, and from which no single step can be taken away."""
    for candidate in map(Recipe.pruned, _smaller(recipe)):
        with contextlib.suppress(IllConditionedError):
            if candidate.values and fails(candidate):
                return shrink(candidate, fails)
    return recipe


def report(recipe, device):
    """A shrunken graph that goes wrong, as text; None if `recipe` gives the right results."""
    ways = ["passes on", "passes off", *["jit"] * (len(recipe.calls) > 1)]
    way = next((way for way in ways if fault(recipe, device, way)), None)
    if way is None:
        return None

    def fails(candidate):
        with contextlib.suppress(dmlx.UnsupportedError):
            return fault(candidate, device, way)

    small = shrink(recipe, fails)
    return f"{device.info.id}, {way}: {fails(small)}\n{small}"
