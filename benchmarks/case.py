"""What a benchmark is made of, and what comes out of one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .cache import Exported

DMLX = "dmlx"


@dataclass(frozen=True)
class Settings:
    device: str
    torch_device: str
    threads: int
    exporter: str
    peers: list[str] | None  # None: all of them
    skipped_peers: list[str]
    rounds: int
    tune: bool
    profile: bool
    together: int = 1  # cases that are prepared at once, and so held in memory at once
    patience: float | None = None  # seconds for their peers' compiles; a case is dropped at twice

    def wants(self, engine: str) -> bool:
        chosen = self.peers is None or engine in self.peers
        return engine == DMLX or (chosen and engine not in self.skipped_peers)


@dataclass(frozen=True)
class Runner:
    """One engine, ready to do a case's work."""

    call: Callable[[], Any]  # returns when the work is finished
    answer: Callable[[], np.ndarray] | None = None  # unless `call` returns it
    repeats: int = 1  # how many times one call does the work
    profile: Callable[[], object] | None = None
    on_device: "Runner | None" = None  # the same work, without the copies from and to NumPy


@dataclass(frozen=True)
class Workload:
    engines: dict[str, Callable[[], Runner]]
    expected: np.ndarray
    tolerance: float = 1e-4  # on the relative norm of the error
    error_peer: str | None = None  # if it is right, dmlx may err by twice as much as it does
    work: float | None = None  # FLOPs, or bytes when `peak` is "copy"
    peak: str = "float32"  # the measured rate to compare with


@dataclass(frozen=True)
class Case:
    name: str
    workload: Callable[[Settings], Workload]
    rivals: tuple[str, ...]  # the ratio is to the fastest of these
    model: Exported | None = None  # must be in the cache first
    precompile: Callable[[Settings], object] | None = None  # slow work that needs no export
    in_mean: bool = False  # whether the report's geometric mean covers it


@dataclass
class Measurement:
    first_seconds: float | None = None  # from nothing to the first answer
    error: float | None = None
    right: bool = False
    seconds: float | None = None  # the median
    calls: int = 0
    failure: str | None = None


@dataclass
class Result:
    name: str
    rivals: tuple[str, ...]
    engines: dict[str, Measurement] = field(default_factory=dict)
    work: float | None = None
    peak: str = "float32"
    in_mean: bool = False
    on_device: dict[str, Measurement] = field(default_factory=dict)

    def without_copies(self) -> "Result":
        failed = {name: each for name, each in self.engines.items() if each.failure}
        return replace(self, engines=self.on_device | failed, on_device={})

    def seconds(self, engine: str) -> float | None:
        """An engine's median time, if its answer was right."""
        measurement = self.engines.get(engine)
        return measurement.seconds if measurement and measurement.right else None

    @property
    def ratio(self) -> float | None:
        own = self.seconds(DMLX)
        theirs = [seconds for rival in self.rivals if (seconds := self.seconds(rival))]
        return own / min(theirs) if own and theirs else None

    def rate(self, engine: str = DMLX) -> float | None:
        seconds = self.seconds(engine)
        return self.work / seconds if self.work and seconds else None


def random_arrays(*shapes: tuple[int, ...], dtype: type = np.float32) -> list[np.ndarray]:
    """Seeded values in [-2, 2)."""
    generator = np.random.default_rng(0)
    return [
        (generator.random(shape, np.float32) * 4 - 2).astype(dtype, copy=False) for shape in shapes
    ]
