import collections

import pytest

from dmlx._autodiff.rules import RULES

from .generator import random_recipe
from .gradients import outcome
from .test_random_graphs import LINES, line_over_sizes

pytestmark = pytest.mark.backends("cpu")


@pytest.mark.parametrize(("varying", "count"), [(False, 200), (True, 30)])
def test_gradients_match_finite_differences(device, varying, count):
    totals = collections.Counter()
    for seed in range(count):
        verdict, recipe = outcome(random_recipe(seed, varying=varying), device)
        assert verdict != "wrong", f"seed {seed}\n{recipe}"
        totals[verdict] += 1
    assert totals["right"] > count // 3, totals
    assert totals["not finite"] <= count // 20, totals


def test_each_operator_of_floats_at_sizes_that_vary(device):
    verdicts = {
        template: outcome(line_over_sizes(template, kind, tuple(ranks)), device)[0]
        for template, kind, ranks, _ in LINES
        if kind != "step"
    }
    assert [line for line, verdict in verdicts.items() if verdict in ("wrong", "not finite")] == []
    assert list(verdicts.values()).count("right") > len(verdicts) // 2


def test_a_rule_that_is_slightly_wrong_is_found(device, monkeypatch):
    monkeypatch.setitem(RULES, "add", lambda step, g: (g * 1.001, g))
    assert any(outcome(random_recipe(seed), device)[0] == "wrong" for seed in range(40))
