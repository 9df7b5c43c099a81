"""Runs a suite in worker processes, so that a crash or a lost device costs only one row."""

import importlib.metadata
import multiprocessing
import os
import platform
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from types import ModuleType
from typing import Any

from . import engines
from .case import DMLX, Case, Measurement, Result, Runner, Settings
from .measure import describe_failure, measure
from .report import Report, progress_line
from .startup import Probe, Startup

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
LIBRARIES = ("numpy", "numexpr", "onnxruntime", "openvino", "torch", "transformers")
PEAK_CALLS = 4
# The peers report their use over the network unless told not to; OpenVINO refrains in CI.
NO_TELEMETRY = {"CI": "true", "ORT_DISABLE_TELEMETRY": "1"}


class Worker:
    """A process that starts on demand, and is replaced after a failure."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def run(self, function: Callable, *arguments: object) -> tuple[Any, str | None]:
        """The function's value, or else why there is none."""
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self._pool.submit(function, *arguments).result(), None
        except Exception as error:
            print(error.__cause__ or error, file=sys.stderr)
            self.stop()
            return None, describe_failure(error)

    def stop(self) -> None:
        if self._pool:
            self._pool.shutdown()
        self._pool = None


def environment(settings: Settings) -> dict[str, str]:
    return dict.fromkeys(THREAD_VARIABLES, str(settings.threads)) | NO_TELEMETRY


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


def run(
    suite: ModuleType, cases: list[Case], probes: list[Probe], settings: Settings
) -> Iterator[Report]:
    """Yields the report each time it grows."""
    os.environ.update(environment(settings))
    report = Report()
    worker = Worker()
    report.machine = worker.run(describe_machine, settings)[0] or {}
    if cases:
        report.peaks = worker.run(_measure_peaks, suite.peaks, settings)[0] or {}

    for case in cases:
        result, failure = worker.run(measure, case, settings)
        result = result or Result(case.name, case.rivals, {DMLX: Measurement(failure=failure)})
        if any(measurement.failure for measurement in result.engines.values()):
            worker.stop()  # a failed CUDA call, for one, spoils the process
        print(progress_line(result), file=sys.stderr)
        report.results.append(result)
        yield report

    worker.stop()
    for _, group in groupby(probes, lambda probe: probe.name):
        with tempfile.TemporaryDirectory() as cache_folder:
            for probe in group:
                startup, failure = worker.run(probe, settings, cache_folder)
                worker.stop()
                report.startups.append(startup or Startup(probe.name, probe.label, failure=failure))
                yield report
