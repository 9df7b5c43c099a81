"""What a traced function reads besides its arguments, all of which a trace freezes.

An array that the function closes over keeps the values that it had at the first trace: a later
trace, for another shape, is shown a copy of those. Random numbers and other changes get a warning.
"""

from __future__ import annotations

import dis
import functools
import itertools
import pickle
import random
import sys
import types
import warnings
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._runtime.arrays import Array

MOST_KEPT_BYTES = 16 << 20  # for one function; larger arrays leave only a checksum
_MOST_ITEMS = 10_000  # a longer container is data, and is not searched for arrays
_DEEPEST = 16
_LIBRARIES = sys.stdlib_module_names | {"dmlx", "numpy", "scipy", "torch"}
_GENERATOR_MAKERS = ("default_rng", "RandomState", "Random")
_ABSENT = object()


def warn(message: str) -> None:
    """Blames the nearest caller outside dmlx."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("dmlx.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


class _Slot(NamedTuple):
    """A global, an attribute, a closed-over variable or the defaults of a function."""

    holder: Any  # a dict, or an object that has `key` as an attribute
    key: str
    name: str

    def get(self) -> Any:
        if isinstance(self.holder, dict):
            return self.holder.get(self.key, _ABSENT)
        try:
            return getattr(self.holder, self.key, _ABSENT)
        except ValueError:  # an empty cell
            return _ABSENT

    def set(self, value: Any) -> None:
        if isinstance(self.holder, dict):
            self.holder[self.key] = value
        else:
            setattr(self.holder, self.key, value)


def _items(value: Any) -> list[Any]:
    if not isinstance(value, tuple | list | dict) or len(value) > _MOST_ITEMS:
        return []
    return list(value.values() if isinstance(value, dict) else value)


def _is_ours(module: Any) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES


class _Reach:
    """The slots, generators and code that a function leads to by the names in that code."""

    def __init__(self, roots: list[Any]) -> None:
        self.slots: dict[tuple[int, str], _Slot] = {}
        self.generators: list[Any] = []
        self.codes: list[types.CodeType] = []
        self.names = {"__call__"}
        self._owners: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._pending = list(roots)
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            # Code that was found later may name more attributes of an object found earlier.
            for owner in self._owners:
                for name in sorted(self.names & vars(owner).keys()):
                    self._add(_Slot(owner if isinstance(owner, type) else vars(owner), name, name))

    def _add(self, slot: _Slot) -> None:
        if (id(slot.holder), slot.key) not in self.slots:
            self.slots[id(slot.holder), slot.key] = slot
            self._pending.append(slot.get())

    def _visit(self, value: Any) -> None:
        if isinstance(value, np.ndarray | int | float | str) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._pending += [value.__func__, value.__self__]
        elif isinstance(value, functools.partial):
            self._pending += [value.func, value.args, value.keywords]
        elif isinstance(value, property):
            self._pending.append(value.fget)
        elif isinstance(value, tuple | list | dict):
            self._pending += _items(value)
        elif isinstance(value, types.ModuleType):
            self._owners += [value] * _is_ours(value.__name__)
        elif isinstance(value, type):
            self._owners += [base for base in value.__mro__ if _is_ours(base.__module__)]
        elif type(value).__module__.startswith("numpy.random") or type(value) is random.Random:
            self.generators.append(value)
        elif hasattr(value, "__dict__"):
            self._pending += [type(value), vars(value).get("__wrapped__")]
            is_record = isinstance(value, types.SimpleNamespace)
            self._owners += [value] * (is_record or _is_ours(type(value).__module__))

    def _visit_function(self, function: types.FunctionType) -> None:
        self._pending.append(vars(function).get("__wrapped__"))
        if not _is_ours(function.__globals__.get("__name__")):
            return
        codes = [function.__code__]
        for code in codes:
            codes += [item for item in code.co_consts if isinstance(item, types.CodeType)]
            self.names.update(code.co_names)
            for name in code.co_names:
                if name in function.__globals__:
                    self._add(_Slot(function.__globals__, name, name))
        self.codes += codes
        for name, cell in zip(codes[0].co_freevars, function.__closure__ or (), strict=True):
            self._add(_Slot(cell, "cell_contents", name))
        for key in ("__defaults__", "__kwdefaults__"):
            self._add(_Slot(function, key, f"a default of {function.__name__}"))


def _with_arrays(value: Any, replace: Callable[[Array], Any]) -> Any:
    """`value` with its arrays replaced, also within containers. What does not change is shared."""
    done: dict[int, Any] = {}

    def rebuilt(value: Any, depth: int) -> Any:
        if id(value) in done:
            return done[id(value)]
        done[id(value)] = value  # for a container that holds itself
        old = _items(value) if depth < _DEEPEST else []
        new = [rebuilt(item, depth + 1) for item in old]
        if type(value) is np.ndarray and not value.dtype.hasobject:
            done[id(value)] = replace(value)
        elif any(a is not b for a, b in zip(old, new, strict=True)):
            done[id(value)] = _holding(value, new)
        return done[id(value)]

    return rebuilt(value, 0)


def _holding(container: Any, items: list[Any]) -> Any:
    if isinstance(container, dict):
        return dict(zip(container, items, strict=True))
    return type(container)(*items) if hasattr(container, "_fields") else type(container)(items)


def _arrays_in(value: Any) -> list[Array]:
    found: list[Array] = []

    def note(array: Array) -> Array:
        found.append(array)
        return array

    _with_arrays(value, note)
    return found


def _checksum(array: Array) -> int:
    return zlib.crc32(array.ravel("K").view(np.uint8).data) if array.itemsize else 0


def _summary(value: Any) -> Any:
    """What tells whether a slot has changed."""
    if isinstance(value, int | float | np.number):
        return repr(value)
    return [(array.shape, array.dtype, _checksum(array)) for array in _arrays_in(value)]


def _random_states(reach: _Reach) -> list[bytes]:
    states = [random.getstate(), *reach.generators]
    if "numpy.random" in sys.modules or "random" in reach.names:
        states.append(np.random.get_state())
    return list(map(pickle.dumps, states))


def _makes_unseeded_generator(code: types.CodeType) -> bool:
    if not any(name in code.co_names for name in _GENERATOR_MAKERS):
        return False
    steps = [step for step in dis.get_instructions(code) if step.opname != "PUSH_NULL"]
    return any(
        load.argval in _GENERATOR_MAKERS and "CALL" in call.opname and call.arg == 0
        for load, call in itertools.pairwise(steps)
    )


def _shapes(summary: Any) -> Any:
    return None if isinstance(summary, str) else [entry[:2] for entry in summary]


@dataclass
class Record:
    """What a slot held when a trace first read it."""

    slot: _Slot  # which keeps the holder alive, and so its id unique
    summary: Any
    copies: list[Array] | None
    is_written: bool = False  # by the function itself, whose own state is not frozen


class Surroundings:
    """Those of one function, over all its traces."""

    def __init__(self) -> None:
        self._records = weakref.WeakValueDictionary[tuple[int, str], Record]()

    @contextmanager
    def frozen(self, *roots: Any) -> Iterator[list[Record]]:
        """Surrounds one trace of what `roots` lead to. The trace must keep the records alive."""
        reach = _Reach(list(roots))
        states = _random_states(reach)
        with ExitStack() as undo:
            found = [self._restored(key, slot, undo) for key, slot in reach.slots.items()]
            yield (records := [record for record in found if record])
            for record in records:
                if record.copies or isinstance(record.summary, str):  # the others are large
                    record.is_written |= _summary(record.slot.get()) != record.summary
        has_drawn = _random_states(reach)[: len(states)] != states
        if has_drawn or any(map(_makes_unseeded_generator, reach.codes)):
            warn(
                "random numbers that NumPy or Python draws under jit are the same on every call; "
                "use dmlx.random, or pass them in as an argument"
            )

    def _restored(self, key: tuple[int, str], slot: _Slot, undo: ExitStack) -> Record | None:
        value, record = slot.get(), self._records.get(key)
        summary = _summary(value)
        if not summary:
            return None
        if record and (record.is_written or summary == record.summary):
            return record
        if record and _shapes(summary) == _shapes(record.summary):
            if record.copies:
                copies = iter(record.copies)
                slot.set(first := _with_arrays(value, lambda _: next(copies)))
                undo.callback(lambda: slot.get() is first and slot.set(value))
                return record
            warn(
                f"{slot.name!r} has changed since jit first traced the function, and shapes that "
                "were traced before keep its old value; pass it as an argument"
            )
        arrays = _arrays_in(value)
        kept = [a for other in self._records.values() for a in other.copies or ()] if arrays else []
        fits = sum(array.nbytes for array in kept + arrays) <= MOST_KEPT_BYTES
        record = Record(slot, summary, [array.copy("K") for array in arrays] if fits else None)
        self._records[key] = record
        return record
