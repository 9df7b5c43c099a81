"""What a trace freezes: random numbers, and the values that a function closes over."""

import functools
import gc
import random
import types
import weakref

import numpy as np
import pytest

import dmlx
from dmlx._jit.surroundings import MOST_KEPT_BYTES

GENERATOR = np.random.default_rng(0)
GAIN = np.float32([2])


def noise(size):
    return GENERATOR.normal(size=size)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.normal(size=2),
        lambda x: x + random.random(),
        lambda x: x + noise(2),
        lambda x: x + np.random.default_rng().random(2),
        functools.partial(lambda x, rng: x + rng.rand(2), rng=np.random.RandomState(0)),
    ],
)
def test_random_numbers_warn(function):
    with pytest.warns(UserWarning, match=r"same on every call; use dmlx\.random"):
        dmlx.jit(function, device="cpu")(np.ones(2))


def test_a_generator_seeded_inside_gives_what_it_would_without_jit():
    def function(x):
        return x + np.random.default_rng(1).random(2)

    assert dmlx.jit(function, device="cpu")(np.ones(2)).tolist() == function(np.ones(2)).tolist()


def old_and_new_shape(function, change, device):
    compiled = dmlx.jit(function, device=device)
    first = compiled(np.ones(1, np.float32))[0]
    change()
    return [first, *[compiled(np.ones(size, np.float32))[0] for size in (1, 2, 1, 3)]]


def test_a_closed_over_array_keeps_its_first_values_for_every_shape(device):
    gain = np.float32([2])
    assert old_and_new_shape(lambda x: x * (gain + 1), lambda: gain.fill(5), device) == [3] * 5
    assert gain == 5


def test_wherever_the_array_is_kept(monkeypatch):
    class Model:
        def __init__(self):
            self.layers = [{"gain": np.float32([3])}]

        def __call__(self, x, default=np.float32([5])):  # noqa: B008
            return self.scaled(x) * default * GAIN * settings.gain

        def scaled(self, x):
            return x * self.layers[0]["gain"]

    def change():
        model.layers[0]["gain"] += 1
        Model.__call__.__defaults__[0][:] = 0
        monkeypatch.setitem(globals(), "GAIN", GAIN * 10)
        settings.gain = np.float32([0])

    model, settings = Model(), types.SimpleNamespace(gain=np.float32([7]))
    assert old_and_new_shape(model, change, "cpu") == [2 * 3 * 5 * 7] * 5
    assert (model.layers[0]["gain"], GAIN, settings.gain) == (4, 20, 0)


def test_a_function_may_keep_state_of_its_own():
    count, sizes = 0, np.zeros(4)

    def function(x):
        nonlocal count
        sizes[count] = x.size
        count += 1
        return x

    old_and_new_shape(function, lambda: None, "cpu")
    assert sizes.tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize("name", ["scale", "table"])
def test_a_change_that_cannot_be_undone_warns(name):
    state = types.SimpleNamespace(scale=2.0, table=np.ones(MOST_KEPT_BYTES + 1, np.int8))
    with pytest.warns(UserWarning, match=f"'{name}' has changed"):
        old_and_new_shape(
            lambda x: x * state.scale * state.table[0],
            lambda: setattr(state, name, getattr(state, name) * 2),
            "cpu",
        )


def test_nothing_outlives_the_function():
    gain = np.float32([2])
    alive, function = weakref.ref(gain), dmlx.jit(lambda x, gain=gain: x * gain, device="cpu")
    function(np.ones(1))
    del gain, function
    gc.collect()
    assert alive() is None
