"""What makes a model's random operators draw anew on each run, and repeat under a seed."""

import itertools

import numpy as np

from .. import random
from .._model import Port
from .._runtime.arrays import Array

RANDOM_OPERATORS = ("Bernoulli", "Multinomial", "Random")  # how their names begin

# The last input of a model that has any: two words from the seed, and the number of the run.
STATE = Port("random state", np.dtype(np.uint32), (3,))


class Draws:
    """Gives each run its STATE. A copy by pickling starts again, from a new seed if it had none."""

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        entropy = None if seed is None else random.key(seed).tolist()
        self._words = np.random.SeedSequence(entropy).generate_state(2)
        self._runs = itertools.count()

    def state(self, advance: bool) -> Array:
        """That of the next run, or without `advance` that of the first."""
        return np.array([*self._words, next(self._runs) % 2**32 if advance else 0], np.uint32)

    def __reduce__(self) -> tuple[type["Draws"], tuple[int | None]]:
        return Draws, (self._seed,)
