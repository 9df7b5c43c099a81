"""The benchmarks report only times whose answers are right, and outlive a failure."""

import os
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from benchmarks import driver, measure
from benchmarks.case import Case, Measurement, Result, Runner, Settings, Workload
from benchmarks.driver import Worker
from benchmarks.report import Report

SETTINGS = Settings("cpu", "cpu", 1, "torchscript", None, ["skipped"], 1, False, False)


def measured(answers, **options):
    engines = {
        name: lambda x=x: Runner(lambda: np.array([float(x)])) for name, x in answers.items()
    }
    case = Case("case", lambda _: Workload(engines, np.ones(1), **options), ("peer",))
    trial = measure.Trial(case, SETTINGS)
    trial.start(peers=False)
    trial.start(peers=True)
    return trial.finish()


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


def test_the_mean_and_the_worst_ratio_cover_the_models_both_ways():
    def row(ratio):
        return {"dmlx": Measurement(seconds=ratio, right=True), "peer": Measurement(1, 0, True, 1)}

    results = [
        Result("small", ("peer",), row(0.5), in_mean=True, on_device=row(9)),
        Result("large", ("peer",), row(8), in_mean=True, on_device=row(1)),
        Result("broken", ("peer",), {"dmlx": Measurement(failure="lost")}, in_mean=True),
        Result("kernel", ("peer",), row(100)),
    ]
    text = Report(results=results).markdown()
    assert (
        "2 of 3 models, the ratios' geometric mean is 2.00, and the worst is 8.00 (large)" in text
    )
    assert (
        "2 of 2 models, the ratios' geometric mean is 3.00, and the worst is 9.00 (small)" in text
    )


def ones_on_the_host_but(on_device, _):
    def make():
        return Runner(lambda: np.ones(1), on_device=Runner(lambda: np.full(1, on_device)))

    return Workload({"dmlx": make, "peer": make}, np.ones(1))


def crash(_):
    os._exit(1)


def compile_forever(_):
    while True:
        time.sleep(0.01)


def no_peaks(_):
    return {}


def test_cases_prepared_together_report_in_turn_and_outlive_a_crash(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    cases = [
        Case("crashing", crash, ("peer",)),
        Case("right", partial(ones_on_the_host_but, 1.0), ("peer",)),
        Case("wrong on the device", partial(ones_on_the_host_but, 2.0), ("peer",)),
    ]
    settings = replace(SETTINGS, together=2)
    counts = []
    for report in driver.run(SimpleNamespace(peaks=no_peaks), cases, [], settings):
        counts.append(len(report.results))
    assert set(counts) == {1, 2, 3}
    ratios = [(bool(r.ratio), bool(r.without_copies().ratio)) for r in report.results]
    assert ratios == [(False, False), (True, True), (True, False)]


def test_a_compile_that_is_late_is_interrupted():
    case = Case("slow", crash, (), precompile=compile_forever)
    worker = Worker()
    assert worker.run(driver._precompile, case, SETTINGS, time.monotonic()) == (None, None)
    worker.stop()


def test_a_worker_that_is_late_is_ended():
    assert "TimeoutError" in Worker().run(time.sleep, 600, deadline=time.monotonic())[1]


def test_a_crashed_worker_is_replaced():
    worker = Worker()
    assert "BrokenProcessPool" in worker.run(os._exit, 1)[1]
    assert worker.run(abs, -2) == (2, None)
    worker.stop()
