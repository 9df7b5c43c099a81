"""Finds where a device departs from NumPy, and shrinks the graph that shows it."""

import contextlib

import numpy as np

import dmlx
from ops.support import is_known_refusal

from .recipe import IllConditionedError, Leaf, Line, Recipe

# Error bounds are estimated from a few trials, so a right result may exceed them a little.
_MARGIN = 4


def _difference(name, actual, value):
    if (actual.dtype, actual.shape) != (value.dtype, value.array.shape):
        return f"{name} is {actual.dtype}{actual.shape}, not {value.dtype}{value.array.shape}"
    if value.error:
        wrong = ~(np.abs(actual - value.array) <= _MARGIN * value.error)
    else:
        wrong = actual != value.array
    if not wrong.any():
        return None
    place = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{wrong.sum()} of {wrong.size} elements of {name} are wrong: at {place}, "
        f"{actual[place]} is not within {_MARGIN * value.error:.2g} of {value.array[place]}"
    )


def fault(recipe, device, optimize):
    """What is wrong, or None. Raises UnsupportedError for a type that the backend may lack."""
    try:
        results = recipe.run(device, optimize)
    except dmlx.UnsupportedError as error:
        if is_known_refusal(device, error):
            raise
        return str(error)
    except dmlx.Error as error:
        return f"{type(error).__name__}: {error}"
    outputs = zip(recipe.outputs, results, strict=True)
    return next(filter(None, (_difference(n, x, recipe.values[n]) for n, x in outputs)), None)


def _smaller(recipe):
    """With an earlier or one less output, or with an input in the place of a line."""
    lines = [name for name, node in recipe.nodes.items() if isinstance(node, Line)]
    for name in lines:
        if (name,) != recipe.outputs:
            yield Recipe(recipe.nodes, (name,))
    for i in range(len(recipe.outputs)) if len(recipe.outputs) > 1 else ():
        yield Recipe(recipe.nodes, recipe.outputs[:i] + recipe.outputs[i + 1 :])
    for name in reversed(lines):
        array, dtype, _ = recipe.values[name]
        yield Recipe(recipe.nodes | {name: Leaf(array.astype(dtype), False)}, recipe.outputs)


def shrink(recipe, fails):
    """A recipe for which `fails` holds, and from which no single step can be taken away."""
    for candidate in map(Recipe.pruned, _smaller(recipe)):
        with contextlib.suppress(IllConditionedError):
            if candidate.values and fails(candidate):
                return shrink(candidate, fails)
    return recipe


def report(recipe, device, optimize):
    """A shrunken graph that goes wrong, as text; None if `recipe` gives the right results."""
    if fault(recipe, device, optimize) is None:
        return None

    def fails(candidate):
        with contextlib.suppress(dmlx.UnsupportedError):
            return fault(candidate, device, optimize)

    small = shrink(recipe, fails)
    return f"{device.info.id}, passes {'on' if optimize else 'off'}: {fails(small)}\n{small}"
