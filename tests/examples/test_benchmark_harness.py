"""The benchmarks report only times whose answers are right, and outlive a failure."""

import os

import numpy as np
import pytest
from benchmarks import measure
from benchmarks.case import Case, Measurement, Result, Runner, Settings, Workload
from benchmarks.driver import Worker
from benchmarks.report import Report

SETTINGS = Settings("cpu", "cpu", 1, "torchscript", None, ["skipped"], 1, False, False)


def measured(answers, **options):
    engines = {
        name: lambda x=x: Runner(lambda: np.array([float(x)])) for name, x in answers.items()
    }
    case = Case("case", lambda _: Workload(engines, np.ones(1), **options), ("peer",))
    return measure.measure(case, SETTINGS)


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    monkeypatch.setattr(measure, "TURN_SECONDS", 1e-4)


@pytest.mark.parametrize("answer", [1.001, np.nan])
def test_a_wrong_answer_gets_no_ratio(answer):
    report = Report(results=[measured({"dmlx": answer, "peer": 1})])
    assert report.results[0].ratio is None
    assert "(wrong)" in report.markdown()
    assert not report.dmlx_succeeded


@pytest.mark.parametrize(("answer", "right"), [(1.0019, True), (1.0021, False)])
def test_half_precision_may_err_twice_as_much_as_the_peer(answer, right):
    result = measured({"dmlx": answer, "peer": 1.001}, tolerance=0.02, error_peer="peer")
    assert (result.ratio is not None) == right


@pytest.mark.parametrize("peer", [2, np.nan])
@pytest.mark.parametrize(("answer", "right"), [(1.01, True), (1.5, False)])
def test_a_wrong_peer_does_not_set_the_standard(peer, answer, right):
    result = measured({"dmlx": answer, "peer": peer}, tolerance=0.02, error_peer="peer")
    assert result.engines["dmlx"].right == right


def test_a_failing_peer_costs_only_its_own_cell():
    report = Report(results=[measured({"dmlx": 1, "peer": 1, "broken": "x", "skipped": 1})])
    assert list(report.results[0].engines) == ["dmlx", "peer", "broken"]
    assert report.results[0].ratio > 0
    assert "- case, broken: ValueError" in report.markdown()


def test_the_ratio_is_to_the_fastest_rival_that_is_right():
    times = {"dmlx": 3, "slow": 6, "fast": 4, "wrong": 1, "bystander": 2}
    engines = {name: Measurement(seconds=t, right=name != "wrong") for name, t in times.items()}
    assert Result("case", ("slow", "fast", "wrong"), engines).ratio == 0.75


def test_a_crashed_worker_is_replaced():
    worker = Worker()
    assert "BrokenProcessPool" in worker.run(os._exit, 1)[1]
    assert worker.run(abs, -2) == (2, None)
    worker.stop()
