"""Checks each engine's answer, then times the engines in turn."""

import statistics
import sys
import time
import traceback
from collections.abc import Callable

import numpy as np

from .case import DMLX, Case, Measurement, Result, Runner, Settings, Workload

TURN_SECONDS = 0.1
IDLE_POLL_SECONDS = 0.02
IDLE_PATIENCE_SECONDS = 1.0


def busy_cores(seconds: float) -> float:
    """How many cores this process keeps busy while its main thread sleeps."""
    start = time.process_time()
    time.sleep(seconds)
    return (time.process_time() - start) / seconds


def wait_for_idle_threads() -> None:
    """Thread pools spin for a while after their work, which would slow the next engine down."""
    deadline = time.monotonic() + IDLE_PATIENCE_SECONDS
    while busy_cores(IDLE_POLL_SECONDS) > 0.1 and time.monotonic() < deadline:
        pass


def _take_turn(runner: Runner) -> list[float]:
    wait_for_idle_threads()
    runner.call()  # wakes the threads and refills the caches
    times = []
    now = time.perf_counter()
    deadline = now + TURN_SECONDS
    while now < deadline:
        start = time.perf_counter()
        runner.call()
        now = time.perf_counter()
        times.append((now - start) / runner.repeats)
    return times


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        raise ValueError(f"the answer has shape {actual.shape}, not {expected.shape}")
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def _start(make: Callable[[], Runner], expected: np.ndarray) -> tuple[Runner | None, Measurement]:
    try:
        start = time.perf_counter()
        runner = make()
        answer = np.asarray((runner.answer or runner.call)())
        seconds = time.perf_counter() - start
        return runner, Measurement(first_seconds=seconds, error=relative_error(answer, expected))
    except Exception as error:  # a missing or broken engine must not cost the others their row
        if not isinstance(error, ImportError):
            traceback.print_exc(limit=-4)
        return None, Measurement(failure=describe_failure(error))


def describe_failure(error: BaseException) -> str:
    return " ".join(line.strip() for line in f"{type(error).__name__}: {error}".splitlines()[:2])


def _judge(engines: dict[str, Measurement], workload: Workload) -> None:
    peer = engines.get(workload.error_peer)
    for name, measurement in engines.items():
        relative_to_peer = name == DMLX and peer and 0 < (peer.error or 0) <= workload.tolerance
        limit = 2 * peer.error if relative_to_peer else workload.tolerance
        measurement.right = measurement.error is not None and measurement.error <= limit


class Trial:
    """A case's engines, from their first answers to their times."""

    def __init__(self, case: Case, settings: Settings) -> None:
        self._settings = settings
        self._workload = workload = case.workload(settings)
        self._result = Result(
            case.name, case.rivals, {}, workload.work, workload.peak, case.in_mean
        )
        self._started: list[tuple[Runner, Measurement]] = []
        self._profile: Callable[[], object] | None = None

    def start(self, peers: bool) -> None:
        """Gets the first answer of dmlx, or else of each peer."""
        for name, make in self._workload.engines.items():
            if self._settings.wants(name) and peers == (name != DMLX):
                runner = self._add(self._result.engines, name, make)
                if runner and runner.on_device:
                    self._add(self._result.on_device, name, lambda r=runner: r.on_device)
                if runner and name == DMLX:
                    self._profile = runner.profile

    def _add(self, row: dict[str, Measurement], name: str, make: Callable) -> Runner | None:
        runner, row[name] = _start(make, self._workload.expected)
        if runner:
            self._started.append((runner, row[name]))
        return runner

    def finish(self) -> Result:
        for row in (self._result.engines, self._result.on_device):
            _judge(row, self._workload)
        times: list[list[float]] = [[] for _ in self._started]
        for _ in range(self._settings.rounds):
            for (runner, _), samples in zip(self._started, times, strict=True):
                samples += _take_turn(runner)
        for (_, measurement), samples in zip(self._started, times, strict=True):
            measurement.seconds, measurement.calls = statistics.median(samples), len(samples)
        if self._settings.profile and self._profile:
            print(f"\n{self._result.name}\n{self._profile()}\n", file=sys.stderr)
        return self._result
