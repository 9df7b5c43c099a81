"""Model: what every front end shares. It translates when a call needs that."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ._errors import ArgumentError, Error, GuardError, ShapeError
from ._graph import Expression, Graph, Outputs
from ._graph.sizes import Size, UndecidedError, hint
from ._ops.building import translating
from ._runtime.device import Device, as_device
from ._runtime.profile import Statistics
from ._runtime.program import Program
from ._runtime.recipe import Options

T = TypeVar("T")

MAX_TRANSLATIONS = 64
_MOST_REASONS = 64

_logger = logging.getLogger("dmlx")


class Port(NamedTuple):
    """An input of a translation. An axis that is a string varies."""

    name: str
    dtype: np.dtype[Any]
    axes: tuple[int | str, ...]


class Request(NamedTuple):
    """One call. Calls with one `key` have the same ports, and may share a translation."""

    key: Hashable
    inputs: Sequence[Any]  # an array or a Tensor for each port
    device: Device | str | None
    details: Any = None  # the front end's own

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [value.shape for value in self.inputs]


@dataclass(eq=False, slots=True)
class Translation:
    key: Hashable
    program: Program
    structure: Any  # the front end's own
    only_for: list[tuple[int, ...]] | None  # the shapes, if sizes that should vary had to be fixed


class Model(ABC):
    """A source of graphs. Threads may share it: one translates while the others run."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._by_key: dict[Hashable, tuple[Translation, ...]] = {}  # the one used last comes first
        self._by_age: dict[Translation, None] = {}
        self._newest: Translation | None = None
        self._past = Statistics()  # the translations, and the work of programs that are gone
        self._reasons: deque[str] = deque(maxlen=_MOST_REASONS)
        self._make_locks()
        _models.add(self)

    def _make_locks(self) -> None:
        self._lock = threading.Lock()
        self._building = threading.RLock()

    @property
    def statistics(self) -> Statistics:
        """How often it was translated, compiled and resized, and what forced that."""
        with self._lock:
            past = replace(self._past, reasons=tuple(self._reasons))
            translations = list(self._by_age)
        return sum((each.program.statistics for each in translations), past)

    @abstractmethod
    def _ports(self, request: Request) -> list[Port]:
        """The inputs of a translation for this request."""

    @abstractmethod
    def _build(
        self, request: Request, graph: Graph, inputs: list[Expression]
    ) -> tuple[Outputs, Any]:
        """The outputs, and whatever else the front end will need of this translation."""

    def _serve(self, request: Request, use: Callable[[Translation], T]) -> T:
        """What `use` gives for the first translation that fails no guard, made anew if need be."""
        tried: list[Translation] = []
        reason = "the first call" if not self._past.translations else "new types, ranks or values"
        is_new = False
        while True:
            for translation in self._by_key.get(request.key, ()):
                if translation in tried:
                    continue
                tried.append(translation)
                if translation.only_for is not None and translation.only_for != request.shapes:
                    reason = "new sizes, which an earlier translation had to fix"
                    continue
                try:
                    result = use(translation)
                except GuardError as error:
                    reason = str(error) if len(tried) == 1 else reason
                    if is_new:
                        raise
                    continue
                except ShapeError:
                    self._explain(request)
                    raise
                if translation is not self._newest:
                    self._remember(translation)
                return result
            with self._building:
                is_new = all(each in tried for each in self._by_key.get(request.key, ()))
                if is_new:
                    self._remember(self._translate(request, reason))

    def _remember(self, translation: Translation) -> None:
        dropped = None
        with self._lock:
            self._by_age.pop(translation, None)
            self._by_age[translation] = None
            self._newest = translation
            siblings = self._by_key.get(translation.key, ())
            if not siblings or siblings[0] is not translation:
                self._by_key[translation.key] = (translation, *self._without(translation))
            if len(self._by_age) > MAX_TRANSLATIONS:
                del self._by_age[dropped := next(iter(self._by_age))]
                self._by_key[dropped.key] = self._without(dropped)
                if not self._by_key[dropped.key]:
                    del self._by_key[dropped.key]
        if dropped is not None:
            self._count(replace(dropped.program.statistics, reasons=()))

    def _forget(self, is_outdated: Callable[[Any], bool]) -> None:
        """Frees the translations for keys that will not come again."""
        with self._lock:
            dropped = [each for each in self._by_age if is_outdated(each.key)]
            self._newest = None
            for each in dropped:
                del self._by_age[each]
                self._by_key.pop(each.key, None)
        for each in dropped:
            self._count(replace(each.program.statistics, reasons=()))

    def _without(self, translation: Translation) -> tuple[Translation, ...]:
        return tuple(x for x in self._by_key.get(translation.key, ()) if x is not translation)

    def _count(self, more: Statistics) -> None:
        with self._lock:
            self._past += more

    def _translate(self, request: Request, reason: str) -> Translation:
        only_for = None
        try:
            graph, outputs, structure = self._trace(request, fixed=False)
        except Exception as error:
            # With numbers for its sizes, the source either works or fails in the user's own terms.
            if not self._varies(request):
                raise
            reason += f"; its sizes were fixed after {type(error).__name__}: {error}"
            only_for = request.shapes
        if only_for is not None:
            graph, outputs, structure = self._trace(request, fixed=True)
        program = graph.compile(outputs, as_device(request.device), **vars(self._options))
        self._count(Statistics(translations=1))
        self._reasons.append(f"translated for {request.shapes}: {reason}")
        _logger.info("%r was %s", self, self._reasons[-1])
        return Translation(request.key, program, structure, only_for)

    def _varies(self, request: Request) -> bool:
        return any(isinstance(axis, str) for port in self._ports(request) for axis in port.axes)

    def _explain(self, request: Request) -> None:
        """Raises the error that these shapes would have met as fixed ones, if there is one."""
        if self._varies(request):
            try:
                self._trace(request, fixed=True)
            except Error as error:
                raise error from None

    def _trace(self, request: Request, fixed: bool) -> tuple[Graph, Outputs, Any]:
        graph, inputs = Graph(), []
        for port, shape in zip(self._ports(request), request.shapes, strict=True):
            inputs.append(graph.input(port.name, shape if fixed else port.axes, port.dtype))
            for size, value in zip(inputs[-1].shape, shape, strict=True):
                if isinstance(size, Size):
                    graph._names.hints.set(size._core.symbols[0], value)
        graph._names.measure = lambda size: self._measure(request, size)
        outer = translating.set(graph)
        try:
            return graph, *self._build(request, graph, inputs)
        finally:
            translating.reset(outer)
            graph._names.measure = None

    def _measure(self, request: Request, size: Size) -> int:
        graph, names = size._graph, size._graph._names
        symbols = [names.all[symbol] for symbol in size._core.symbols]
        outputs = [graph._apply("size_value", [], sizes=[symbol]) for symbol in symbols]
        try:
            program = graph.compile(outputs, as_device(request.device), **vars(self._options))
        except ArgumentError:
            raise UndecidedError(
                f"the size {size} changes as a loop runs, but its value is needed now"
            ) from None
        for symbol, value in zip(size._core.symbols, program.run(request.inputs), strict=True):
            names.hints.set(symbol, int(np.asarray(value)))
        number = hint(size)
        assert number is not None
        return number


def _free_locks() -> None:
    """The threads that held them when the process forked do not exist in the child."""
    for model in _models:
        model._make_locks()


_models = weakref.WeakSet[Model]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks)
