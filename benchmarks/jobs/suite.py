"""Runs each job in a process of its own, and reports them."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from .. import cache, driver
from ..case import DMLX, Measurement, Settings
from ..report import MISSING, Report, error_text, number, progress_line, table, time_text
from . import catalogue, measure
from .catalogue import Job
from .engines import ONNXRUNTIME
from .measure import JobResult

ROUNDS = 3


@dataclass
class JobReport(Report):
    def _timings(self) -> str:
        names = list(dict.fromkeys(name for result in self.results for name in result.engines))
        if measure.SEEN in self.results[0].rivals:
            header, cells = ["mean ms a call", "new size", "seen size", "ratio"], _per_call
        else:
            header = ["median ms a job", *names, "to onnxruntime", "to the fastest"]
            cells = _per_job
        rows = [
            [
                result.name,
                *cells(result, names),
                str(result.engines[DMLX].calls or MISSING),
                str(result.translations or MISSING),
                number(result.resize_seconds, 1e3),
                error_text(result.engines[DMLX].error),
            ]
            for result in self.results
        ]
        return table([*header, "calls", "translations", "ms a resize", "error"], rows)


def _ratio(ratio: float | None) -> str:
    return f"{ratio:.2f}" if ratio else MISSING


def _per_job(result: JobResult, names: list[str]) -> list[str]:
    times = [time_text(result.engines.get(name)) for name in names]
    return [*times, _ratio(result.ratio_to(ONNXRUNTIME)), _ratio(result.ratio)]


def _per_call(result: JobResult, _: list[str]) -> list[str]:
    calls = result.engines[DMLX].calls or 1
    times = [time_text(result.engines.get(name), calls) for name in (measure.NEW, measure.SEEN)]
    return [*times, _ratio(result.ratio)]


def cases(settings: Settings) -> list[Job]:
    return catalogue.ON_CPU if settings.device == "cpu" else catalogue.ON_GPU


def run(jobs: list[Job], settings: Settings) -> Iterator[Report]:
    """Yields the report each time it grows."""
    cache.fill((job.model for job in jobs), settings.threads)
    os.environ.update(driver.environment(settings))
    how = measure.beside_peers if settings.device == "cpu" else measure.new_against_seen
    rivals = () if settings.device == "cpu" else (measure.SEEN,)
    worker = driver.Worker()
    report = JobReport(worker.run(driver.describe_machine, settings)[0] or {})
    for job in jobs:
        worker.stop()
        result, failure = worker.run(how, job, settings)
        result = result or JobResult(job.name, rivals, {DMLX: Measurement(failure=failure)})
        print(progress_line(result), file=sys.stderr)
        report.results.append(result)
        yield report
    worker.stop()
