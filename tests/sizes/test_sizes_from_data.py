import numpy as np
import pytest

import dmlx

RNG = np.random.default_rng(1)


def agree(results, expected):
    results, expected = [x if isinstance(x, tuple | list) else [x] for x in (results, expected)]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


SELECTIONS = {
    "nonzero": lambda x: (*np.nonzero(x > 2), np.flatnonzero(x > 2), np.extract(x > 2, x)),
    "argwhere": lambda x: np.argwhere(x > 2),
    "mask": lambda x: x[x > 2] * 2 + (x + 1)[x > 2],
    "rows": lambda x: x[x[:, 0] > 2, 1:],
    "columns": lambda x: np.compress(x.sum(0) > 6, x, 1),
    "twice": lambda x: (lambda y: y[y < 5].sum())(x[x > 2]),
    "unique": lambda x: np.unique(x, True, True, True),
    "unique_rows": lambda x: np.unique(x // 3, True, True, True, axis=0),
    "repeat": lambda x: np.repeat(x, (x[:, 0] // 2).astype(np.int64), 0),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_selections_match_numpy_from_one_program(device, name):
    if device.info.backend == "vulkan" and name in ("argwhere", "twice", "unique_rows"):
        shapes = [(5, 3)]  # their kernels are those of the others
    else:
        shapes = [(5, 3), (9, 3), (0, 3), (1, 3)]
    g = dmlx.Graph()
    program = g.compile(SELECTIONS[name](g.input("x", ("n", 3), np.int32)), device)
    for shape in shapes:
        for high in (7, 2):
            x = RNG.integers(0, high, shape, np.int32)
            agree(program(x), SELECTIONS[name](x))


def test_a_large_mask(device):
    x = RNG.random((700, 300), np.float32)
    f = dmlx.jit(lambda v: v[v > 0.25], device=device)
    agree(f(x), x[x > 0.25])
    agree(f(device.tensor(x.T)).numpy(), x.T[x.T > 0.25])


@pytest.mark.backends("cpu")
def test_unique_with_special_values(device):
    x = np.float32([np.nan, 1, -np.inf, 0.0, np.nan, 1, np.inf, -0.0])
    for equal_nan in (True, False):
        f = dmlx.jit(np.unique, device=device)
        agree(*[g(x, return_counts=True, equal_nan=equal_nan) for g in (f, np.unique)])


def test_assignment_through_a_mask(device):
    def update(x):
        return dmlx.index_put(x, x < 0, 0), dmlx.index_put(x, x > 0, x[x > 0] * 2)

    x = RNG.standard_normal((4, 5), np.float32)
    agree(dmlx.jit(update, device=device)(x), [np.maximum(x, 0), np.where(x > 0, x * 2, x)])


def test_computed_numbers_as_sizes(device):
    def cut(x, k):
        return x[:k], x[k:], np.tile(x[:2], abs(k)), dmlx.arange(k), x[:6].reshape(k * 0 + 2, -1)

    f, x = dmlx.jit(cut, device=device), np.arange(8, dtype=np.int32)
    for k in map(np.int64, (3, 0, -2, 11)):
        agree(f(x, k), [x[:k], x[k:], np.tile(x[:2], abs(k)), np.arange(k), x[:6].reshape(2, 3)])
    assert f.statistics.translations == 1


def test_a_size_past_the_limit_is_refused_and_the_function_stays_usable(device):
    f = dmlx.jit(lambda x, k: np.tile(x, k).sum(), device=device)
    x = np.ones(4, np.float32)
    assert f(x, np.int64(3)) == 12
    for k in (2**39, 2**62, -1):
        with pytest.raises((dmlx.ShapeError, dmlx.ArgumentError), match=r"limit|needs"):
            f(x, np.int64(k))
    with pytest.raises((dmlx.OutOfMemoryError, dmlx.UnsupportedError)):
        f(x, np.int64(2**35))
    assert f(x, np.int64(5)) == 20


@pytest.mark.backends("cpu")
def test_python_may_decide_by_a_size_from_data(device):
    def largest(x):
        positive = x[x > 0]
        return positive.max() if positive.shape[0] else x.sum()

    f = dmlx.jit(largest, device=device)
    for x in ([1, -2, 3], [-1, -2, -3], [5, 6, 7], [-4, -4, -4]):
        assert f(np.array(x)) == largest(np.array(x))
    assert f.statistics.translations == 2


def test_tables_and_profiles_of_a_staged_program(device):
    g = dmlx.Graph()
    x = g.input("x", 6)
    program = g.compile({"kept": x[x > 0] + 1}, device)
    table = program.bind(x=np.float32([1, -1, 2, -2, 3, -3]))
    table.run()
    assert table["kept"].numpy().tolist() == [2, 3, 4]
    table["x"].write(np.float32([-1, -1, -1, -1, -1, 9]))
    dmlx.Pipeline([table]).run()
    assert table["kept"].numpy().tolist() == [10]
    with pytest.raises(dmlx.ShapeError, match=r"'kept' must have the shape \(1,\)"):
        program.bind(x=table["x"], kept=device.empty(2)).run()
    assert "read_sizes (host)" in [step.name for step in program.profile(np.ones(6))]
    assert "on the host: read_sizes" in str(program)


def greedy(boxes, scores, limit):
    def overlap(a, b):
        shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
        return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)

    kept = []
    for i in np.argsort(-scores, kind="stable"):
        if all(overlap(boxes[i], boxes[j]) <= limit for j in kept):
            kept.append(i)
    return np.array(kept, np.int64)


def test_non_maximum_suppression(device):
    def select(boxes, scores):
        limited = dmlx.nms(boxes, scores, 0.3, score_threshold=0.5, max_boxes=4)
        return dmlx.nms(boxes, scores, 0.3), limited

    f = dmlx.jit(select, device=device, dynamic=True)
    for count in (60, 0, 1, 25):
        corners = RNG.random((count, 2), np.float32) * 10
        boxes = np.hstack([corners, corners + 1 + RNG.random((count, 2), np.float32) * 4])
        scores = RNG.integers(0, 10, count).astype(np.float32) / 10
        kept = greedy(boxes, scores, 0.3)
        agree(f(boxes, scores), [kept, kept[scores[kept] > 0.5][:4]])
    assert f.statistics.translations == 1
