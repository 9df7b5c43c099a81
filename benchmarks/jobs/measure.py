"""Plays a job on each engine in turn. A play counts only if all of its answers are right."""

import os
import statistics
import tempfile
import time
from dataclasses import dataclass, field

import numpy as np

from ..case import DMLX, Measurement, Result, Settings
from ..measure import describe_failure, relative_error, wait_for_idle_threads
from .catalogue import Job
from .engines import LOADERS, ONNXRUNTIME, PEERS, Loaded

UNTIMED_CALLS = 2
NEW, SEEN = DMLX, "seen"
SEEN_PLAYS = 7  # a size may get its fastest kernels only once it has come back several times
# A GPU slows its clock while the first calls compile, and needs some tenths of a second of work to
# raise it again. Without this, only the new sizes would be timed at the low clock.
WARM_UP_SECONDS = 1.0
DRIVER_CACHES_OFF = {"__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}


@dataclass
class Play:
    seconds: list[float] = field(default_factory=list)  # of each call
    answers: list[np.ndarray] = field(default_factory=list)
    resize_seconds: float | None = None  # the mean, over the timed calls


@dataclass
class JobResult(Result):
    """Its times are those of whole jobs."""

    translations: int | None = None
    resize_seconds: float | None = None

    def ratio_to(self, engine: str) -> float | None:
        own, theirs = self.seconds(DMLX), self.seconds(engine)
        return own / theirs if own and theirs else None


def _resizing(engine: Loaded) -> np.ndarray:
    counts = engine.statistics()
    return np.array([counts.resize_seconds, counts.resizes] if counts else [0, 0])


def play(job: Job, engine: Loaded, warm_up: float = 0) -> Play:
    """Makes the job's calls. Only the time inside the engine counts.

    Before the timed calls, the first one is repeated for `warm_up` seconds.
    """
    result, calls, outputs = Play(), job.calls(), None
    wait_for_idle_threads()
    while True:
        try:
            offered = calls.send(outputs)
        except StopIteration:
            break
        inputs = {name: value for name, value in offered.items() if name in engine.inputs}
        start = time.perf_counter()
        outputs = engine.call(inputs)
        result.seconds.append(time.perf_counter() - start)
        result.answers.append(job.answer(outputs))
        if len(result.seconds) == 1:
            first = inputs
        if len(result.seconds) == UNTIMED_CALLS:
            end = time.perf_counter() + warm_up
            while time.perf_counter() < end:
                engine.call(first)
            before = _resizing(engine)
    seconds, resizes = _resizing(engine) - before
    result.resize_seconds = float(seconds / resizes) if resizes else None
    return result


def _judge(job: Job, plays: list[Play], expected: list[np.ndarray]) -> Measurement:
    errors = [
        relative_error(*pair) for p in plays for pair in zip(p.answers, expected, strict=True)
    ]
    error = float(job.error_of_all(errors))
    return Measurement(
        first_seconds=sum(plays[0].seconds[:UNTIMED_CALLS]),
        error=error,
        right=error <= job.tolerance,
        seconds=statistics.median(sum(p.seconds[UNTIMED_CALLS:]) for p in plays),
        calls=len(expected) - UNTIMED_CALLS,
    )


def _expected(job: Job, settings: Settings) -> list[np.ndarray]:
    return play(job, LOADERS[ONNXRUNTIME](job, settings)).answers


def beside_peers(job: Job, settings: Settings) -> JobResult:
    """Every round loads the model again, since no size may repeat."""
    result, expected = JobResult(job.name, PEERS), _expected(job, settings)
    plays: dict[str, list[Play]] = {name: [] for name in LOADERS if settings.wants(name)}
    for _ in range(settings.rounds):
        for name in list(plays):
            try:
                engine = LOADERS[name](job, settings)
                plays[name].append(play(job, engine))
                result.engines[name] = _judge(job, plays[name], expected)
                if name == DMLX:
                    _note_sizes(result, engine, plays[name][-1])
                del engine
            except Exception as error:  # a refusal must not cost the others their row
                result.engines[name] = Measurement(failure=describe_failure(error))
            if not result.engines[name].right:
                del plays[name]
    return result


def new_against_seen(job: Job, settings: Settings) -> JobResult:
    """For a new process: shaders cached by an earlier one would make its sizes less than new."""
    result, expected = JobResult(job.name, (SEEN,)), _expected(job, settings)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(DRIVER_CACHES_OFF, DMLX_CACHE_DIR=folder)
        engine = LOADERS[DMLX](job, settings)
        first = play(job, engine, WARM_UP_SECONDS)
        _note_sizes(result, engine, first)
        result.engines[NEW] = _judge(job, [first], expected)
        later = [play(job, engine) for _ in range(SEEN_PLAYS)]
        result.engines[SEEN] = _judge(job, later[SEEN_PLAYS // 2 :], expected)
    return result


def _note_sizes(result: JobResult, engine: Loaded, played: Play) -> None:
    counts = engine.statistics()
    result.translations = counts.translations if counts else None
    result.resize_seconds = played.resize_seconds
