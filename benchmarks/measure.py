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


def measure(case: Case, settings: Settings) -> Result:
    workload = case.workload(settings)
    result = Result(case.name, case.rivals, work=workload.work, peak=workload.peak)
    runners = {}
    for name, make in workload.engines.items():
        if settings.wants(name):
            runner, result.engines[name] = _start(make, workload.expected)
            if runner:
                runners[name] = runner
    _judge(result.engines, workload)

    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(settings.rounds):
        for name, runner in runners.items():
            times[name] += _take_turn(runner)
    for name, samples in times.items():
        result.engines[name].seconds = statistics.median(samples)
        result.engines[name].calls = len(samples)

    if settings.profile and DMLX in runners and runners[DMLX].profile:
        print(f"\n{case.name}\n{runners[DMLX].profile()}\n", file=sys.stderr)
    return result
