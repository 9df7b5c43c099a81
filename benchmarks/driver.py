"""Runs a suite in worker processes, so that a crash or a lost device costs only one row."""

import _thread
import importlib.metadata
import multiprocessing
import os
import platform
import signal
import sys
import tempfile
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from itertools import groupby
from types import ModuleType
from typing import Any

from . import cache, engines
from .case import DMLX, Case, Measurement, Result, Runner, Settings
from .measure import Trial, describe_failure
from .report import Report, progress_line
from .startup import Probe, Startup

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
LIBRARIES = ("numpy", "numexpr", "onnxruntime", "openvino", "torch", "transformers")
LIBRARIES += ("llama_cpp_python",)
PEAK_CALLS = 4
# The peers report their use over the network unless told not to; OpenVINO refrains in CI.
NO_TELEMETRY = {"CI": "true", "ORT_DISABLE_TELEMETRY": "1"}


class Worker:
    """A process that starts on demand, and is replaced after a failure."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def run(
        self, function: Callable, *arguments: object, deadline: float | None = None
    ) -> tuple[Any, str | None]:
        """The function's value, or else why there is none. `deadline` is a `time.monotonic`."""
        try:
            if self._pool is None:
                self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                self._process = self._pool.submit(os.getpid).result()
            future = self._pool.submit(function, *arguments)
            if not wait([future], deadline and max(0, deadline - time.monotonic())).done:
                os.kill(self._process, signal.SIGTERM)
                raise TimeoutError("it was not ready in time")
            return future.result(), None
        except Exception as error:
            print(error.__cause__ or error, file=sys.stderr)
            self.stop()
            return None, describe_failure(error)

    def stop(self) -> None:
        if self._pool:
            self._pool.shutdown()
        self._pool = None


def environment(settings: Settings) -> dict[str, str]:
    compiling = max(
        min(settings.threads, cache.LEAST_THREADS), settings.threads // settings.together
    )
    inductor = {
        "TORCHINDUCTOR_CACHE_DIR": str(cache.FOLDER / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": str(compiling),
    }
    return dict.fromkeys(THREAD_VARIABLES, str(settings.threads)) | NO_TELEMETRY | inductor


def describe_machine(settings: Settings) -> dict[str, str]:
    info = engines.dmlx_device(settings).info
    details = [info.name, info.instruction_set, info.driver_version]
    versions = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    return {
        "device": ", ".join(filter(None, details)),
        "host": f"{platform.system()} {platform.machine()}, {settings.threads} threads",
        "peers": ", ".join(f"{name} {versions[name]}" for name in LIBRARIES if name in versions),
    }


def _measure_peaks(
    peaks: Callable[[Settings], dict[str, tuple[Runner, float]]], settings: Settings
) -> dict[str, float]:
    return {
        kind: work * runner.repeats / min(timeit.repeat(runner.call, repeat=PEAK_CALLS, number=1))
        for kind, (runner, work) in peaks(settings).items()
    }


_trials: list[Trial] = []  # in a worker: the one that it holds between calls


def _precompile(case: Case, settings: Settings, deadline: float | None) -> None:
    """Interrupts it at the deadline, and keeps the process for the other engines."""
    # A shell's background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    alarm = threading.Timer((deadline or 0) - time.monotonic(), _thread.interrupt_main)
    with suppress(Exception, KeyboardInterrupt):  # the engine that needs it will report that
        try:
            if deadline:
                alarm.start()
            case.precompile(settings)
        finally:
            alarm.cancel()


def _start_dmlx(case: Case, settings: Settings) -> None:
    _trials[:] = [Trial(case, settings)]
    _trials[0].start(peers=False)


def _start_peers() -> None:
    _trials[0].start(peers=True)


def _finish() -> Result:
    return _trials.pop().finish()


def _prepare(
    cases: list[Case],
    workers: list[Worker],
    exports: dict[cache.Exported, Future],
    settings: Settings,
) -> list[str | None]:
    """Brings each case to its first answers, all at once. Gives why each one failed, or None."""
    start = time.monotonic()
    soon, deadline = [settings.patience and start + n * settings.patience for n in (1, 2)]
    # PyTorch chooses kernels by timing them in its first call, so the cases take turns at that.
    choosing = threading.Lock()

    def note(case: Case, event: str) -> None:
        if len(cases) > 1:
            print(f"{time.monotonic() - start:.0f} s, {case.name}: {event}", file=sys.stderr)

    def prepare(case: Case, worker: Worker) -> str | None:
        if case.precompile:
            worker.run(_precompile, case, settings, soon, deadline=deadline)
            note(case, "done compiling")
        if case.model in exports:
            wait([exports[case.model]])
        with choosing if settings.tune else nullcontext():
            failure = worker.run(_start_dmlx, case, settings, deadline=deadline)[1]
        if not failure:
            with choosing:
                failure = worker.run(_start_peers, deadline=deadline)[1]
        note(case, failure or "ready")
        return failure

    with ThreadPoolExecutor(len(cases)) as pool:
        return list(pool.map(prepare, cases, workers))


def run(
    suite: ModuleType, cases: list[Case], probes: list[Probe], settings: Settings
) -> Iterator[Report]:
    """Yields the report each time it grows. Nothing is prepared while anything is timed."""
    os.environ.update(environment(settings))
    models = [item.model for item in cases + probes if item.model]
    exports = cache.start_exports(
        models, settings.threads, settings.patience and 2 * settings.patience
    )
    workers = [Worker() for _ in range(settings.together)]
    report = Report(workers[-1].run(describe_machine, settings)[0] or {})

    for first in range(0, len(cases), settings.together):
        group = cases[first : first + settings.together]
        failures = _prepare(group, workers, exports, settings)
        wait(exports.values())
        for case, worker, failure in zip(group, workers, failures, strict=False):
            result, failure = (None, failure) if failure else worker.run(_finish)
            if result is None:
                row = {DMLX: Measurement(failure=failure)}
                result = Result(case.name, case.rivals, row, in_mean=case.in_mean)
            if any(measurement.failure for measurement in result.engines.values()):
                worker.stop()  # a failed CUDA call, for one, spoils the process
            print(progress_line(result), file=sys.stderr)
            report.results.append(result)
            yield report
        if not first:
            report.peaks = worker.run(_measure_peaks, suite.peaks, settings)[0] or {}
            yield report

    with ThreadPoolExecutor(len(workers)) as pool:
        list(pool.map(Worker.stop, workers))
    wait(exports.values())
    worker = Worker()
    for _, group in groupby(probes, lambda probe: probe.name):
        with tempfile.TemporaryDirectory() as cache_folder:
            for probe in group:
                startup, failure = worker.run(probe, settings, cache_folder)
                worker.stop()
                report.startups.append(startup or Startup(probe.name, probe.label, failure=failure))
                yield report
