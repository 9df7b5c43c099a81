"""The jobs benchmark repeats no size, and times only engines whose every answer is right."""

from collections import defaultdict

import numpy as np
import pytest
from benchmarks.case import Settings
from benchmarks.jobs import catalogue, measure
from benchmarks.jobs.engines import Loaded
from benchmarks.jobs.suite import JobReport

import dmlx

SETTINGS = Settings("cpu", "cpu", 1, "torchscript", None, [], 2, False, False)


def lengths():
    for length in range(1, 6):
        yield {"x": np.ones(length)}


def report(monkeypatch, call):
    """Also gives the lengths that each loaded copy of dmlx's model has met."""
    met = []

    def load(*_):
        met.append([])
        return Loaded(["x"], lambda inputs: met[-1].append(len(inputs["x"])) or call(inputs))

    loaders = {"dmlx": load, "onnxruntime": lambda *_: Loaded(["x"], dict)}
    monkeypatch.setattr(measure, "LOADERS", loaders)
    result = measure.beside_peers(catalogue.Job("job", None, lengths), SETTINGS)
    return JobReport(results=[result]), met


def test_each_round_loads_the_model_again(monkeypatch):
    timed, met = report(monkeypatch, dict)
    assert met == [[1, 2, 3, 4, 5]] * 2
    assert timed.results[0].engines["dmlx"].calls == 3
    assert timed.dmlx_succeeded


@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_one_wrong_call_costs_the_ratio(monkeypatch, factor):
    wrong, _ = report(monkeypatch, lambda i: {"x": i["x"] * (factor if len(i["x"]) == 4 else 1)})
    assert "(wrong)" in wrong.markdown()
    assert wrong.results[0].ratio is None
    assert not wrong.dmlx_succeeded


def test_a_refusal_is_not_a_pass(monkeypatch):
    def refuse(_):
        raise dmlx.UnsupportedError("no such operator")

    refused, _ = report(monkeypatch, refuse)
    assert "| job | refused |" in refused.markdown()
    assert not refused.dmlx_succeeded


@pytest.mark.parametrize("job", catalogue.ON_CPU, ids=lambda job: job.name)
def test_no_size_repeats(job):
    calls, outputs, shapes = job.calls(), None, []
    with pytest.raises(StopIteration):
        while True:
            shapes.append(tuple(value.shape for value in calls.send(outputs).values()))
            outputs = defaultdict(lambda: np.zeros(0))
    assert len(set(shapes)) == len(shapes) >= 8
