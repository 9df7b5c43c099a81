"""Which of a graph's parameters are compiled in as constants, and which are passed in each call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from .weights import Weight, can_watch, is_marked, own_checkpoint_memory, state_of, weight_of

# Compiling again pays off only if the values then serve about this many calls.
_WORTHWHILE_CALLS = 16
# Module instances that share one graph, each with a program of its own.
_MOST_SETS = 48


class Baked:
    """One set of constants, by their positions among the arguments, and the tensors left."""

    def __init__(self, weights: dict[int, Weight], tensors: Iterable[int]) -> None:
        self.weights = weights
        self.passed = [i for i in tensors if i not in weights]
        self.calls = 0


class Baker:
    def __init__(
        self, tensors: Iterable[int], positions: Iterable[int], forget: Callable[[Baked], None]
    ) -> None:
        """Of the arguments at `tensors`, those at `positions` may become constants."""
        self._tensors = list(tensors)
        self._positions = list(positions)
        self._forget = forget
        self._sets: dict[Hashable, Baked] = {}
        self._by_state: dict[Hashable, Baked] = {}
        self._changed_early: set[int] = set()
        self._lock = threading.Lock()

    def baked(self, arguments: Sequence[Any]) -> Baked:
        """Constants that equal these arguments."""
        with self._lock:
            found = self._by_state.get(state_of([arguments[i] for i in self._positions]))
            if found is None:
                found = self._look_closely(arguments)
                if len(self._by_state) > 2 * _MOST_SETS:
                    self._by_state.clear()
                state = state_of([arguments[i] for i in self._positions])
                if all(is_marked(arguments[i]) for i in found.weights):  # despite other threads
                    self._by_state[state] = found
            found.calls += 1
            return found

    def _look_closely(self, arguments: Sequence[Any]) -> Baked:
        for i in self._positions:
            own_checkpoint_memory(arguments[i])
        weights = {i: weight_of(arguments[i]) for i in self._positions if can_watch(arguments[i])}
        for old in list(self._sets.values()):
            if changed := {i for i, weight in old.weights.items() if weight.is_outdated}:
                self._drop(old)
                if old.calls < _WORTHWHILE_CALLS:
                    self._pass_in(changed & self._changed_early)
                    self._changed_early |= changed
        if len(self._sets) > _MOST_SETS:
            self._pass_in(set(self._positions))
        weights = {i: weights[i] for i in self._positions if i in weights}
        return self._sets.setdefault(tuple(weights.items()), Baked(weights, self._tensors))

    def _pass_in(self, positions: set[int]) -> None:
        if positions & set(self._positions):
            self._positions = [i for i in self._positions if i not in positions]
            for old in list(self._sets.values()):
                self._drop(old)

    def _drop(self, old: Baked) -> None:
        del self._sets[tuple(old.weights.items())]
        self._by_state.clear()
        self._forget(old)
