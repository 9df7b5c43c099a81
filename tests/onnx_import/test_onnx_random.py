"""ONNX's random operators draw anew on each run and each trip, and repeat under a seed."""

import pickle

import numpy as np
import pytest
from onnx_text import parse

import dmlx
import dmlx.onnxruntime as ort

X = np.zeros(8, np.float32)
PAIR = """g (float[n] x) => (float[n] a, float[n] b) {
    a = RandomNormalLike(x)
    b = RandomNormalLike(x)
}"""


def load(text, device="cpu", **options):
    return dmlx.from_onnx(parse(text), device, **options)


def runs(model):
    return np.array([model(X) for _ in range(3)])


def all_differ(values):
    return np.unique(values).size == np.size(values)


def test_every_run_node_and_model_draws_its_own_numbers():
    assert all_differ([runs(load(PAIR, seed=seed)) for seed in (None, None, 0, 1)])


@pytest.mark.backends("cpu", "directml:0")
def test_a_seed_repeats_the_sequence(device):
    model = load(PAIR, device, seed=5)
    model.specialize(X)
    np.testing.assert_allclose(runs(model), runs(load(PAIR, seed=5)), atol=1e-5)


def test_pickled_copies_draw_alike_only_under_a_seed(monkeypatch):
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    for seed in (None, 5):
        a, b = (runs(pickle.loads(data)) for data in [pickle.dumps(load(PAIR, seed=seed))] * 2)
        assert np.array_equal(a, b) == (seed is not None)


def test_a_nodes_own_seed_takes_the_place_of_the_models():
    text = "g (float[n] x) => (float[n] y) { y = RandomUniformLike <seed = 1.5> (x) }"
    first = runs(load(text))
    assert all_differ([first, runs(load(text.replace("1.5", "2.5")))])
    np.testing.assert_array_equal(first, runs(load(text, seed=3)))


def test_sessions_follow_set_seed(monkeypatch):
    monkeypatch.setattr(ort._environment.defaults, "seed", None)
    ort.set_seed(5)
    session = ort.InferenceSession(parse(PAIR).SerializeToString(), None, ["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, {"x": X}), load(PAIR, seed=5)(X))


def test_a_new_size_translates_nothing():
    model = load(PAIR)
    assert [len(model(np.zeros(size, np.float32))[0]) for size in (5, 9, 300)] == [5, 9, 300]
    assert model.statistics.translations == 1


@pytest.mark.parametrize(
    "loop",
    [
        """y = Loop(three, "") <body = b (int64 i, bool go) => (bool on, float[3, 4] rows) {
            on = Identity(go)
            rows = Loop(three, "") <body = c (int64 j, bool go2) => (bool on2, float[4] row) {
                on2 = Identity(go2)
                row = local.Noise()
            }>
        }>""",
        """y = Scan(x) <num_scan_inputs = 1, body = b (float item) => (float[4] row) {
            row = local.Noise()
        }>""",
    ],
    ids=["loops", "scan"],
)
def test_each_trip_draws_anew(loop):
    text = f"""g (float[n] x) => (y) <int64 three = {{3}}> {{ {loop} }}
    function Noise () => (q) {{ q = RandomNormal <shape = [4]> () }}"""
    assert all_differ(runs(load(text, seed=0)))


def test_distributions_and_types():
    text = """g (float[2, 3] logits, float[n] p) => (uniform, normal, flags, classes) {
        uniform = RandomUniform <shape = [200, 200], low = -1.0, high = 3.0, dtype = 11> ()
        normal = RandomNormalLike <mean = 5.0, scale = 2.0, dtype = 10> (p)
        flags = Bernoulli <dtype = 9> (p)
        classes = Multinomial <sample_size = 40000> (logits)
    }"""
    odds = np.float32([[1, 2, 7], [5, 4, 1]])
    results = load(text, seed=0)(np.log(odds), np.full(40000, 0.3, np.float32))
    assert [x.dtype for x in results] == [np.float64, np.float16, bool, np.int32]
    uniform, normal, flags, classes = results
    moments = [uniform.min(), uniform.max(), uniform.mean(), flags.mean()]
    moments += [normal.mean(dtype=float), normal.std(dtype=float)]
    np.testing.assert_allclose(moments, [-1, 3, 1, 0.3, 5, 2], rtol=0.03)
    np.testing.assert_allclose([np.bincount(row) / 4000 for row in classes], odds, rtol=0.05)


def test_a_bad_seed():
    with pytest.raises(dmlx.ArgumentError, match="a seed is an integer"):
        load(PAIR, seed=-1)
