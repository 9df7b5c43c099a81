import numpy as np
import pytest

import dmlx

from . import references
from .cases import (
    INTEGERS,
    TYPES,
    case,
    check,
    each,
    f32,
    floats,
    i32,
    indices,
    of,
    on_cpu,
    run,
    summed,
)
from .comparison import assert_matches

KEYS = [
    "1", "-1, 2", "1, 2, 3", "...", "..., 1", "None, :, None, 1", "1:, ::2, ::-1", "-9:9, 3:0:-2",
    "2:1", ":, 9:", "[2, 0, 2]", ":, [[0, -1], [1, 2]]", "[0, 1], [1, 2]", "[0, 1], :, [1, 2]",
    "1, :, [1, 2]", ":, 1, [4, 0]", "[[0], [2]], [1, 3], ::2", "None, [1, 0], None, [2, 3]",
    ":, [0, 1], ..., [1, 2]", "[True, False, True]", ":, np.eye(4, 5, dtype=bool)", "True", "False",
    "[]", "np.int64(1), np.array(2)",
]  # fmt: skip
SUBSCRIPTS = [
    *[case(f"x[{key}]", f32(3, 4, 5)) for key in KEYS],
    case("x[y], x[:, y], x[y, :, y], x[1, y, y.T]", f32(3, 4, 5), of("int64", 2, 2).within(-3, 2)),
    case("x[y], x[y, 1:], x[y + np.arange(2)]", f32(5, 3), indices(4, dtype="int32")),
]

GATHERS = [
    *[case("np.take(x, y, 1)", of(t, 3, 7, 2), indices(7, 5, dtype="int32")) for t in TYPES],
    *[case("x[y]", f32(9), indices(9, 4, dtype=t)) for t in INTEGERS],
    case("np.take(x, y), np.take(x, y, -1), np.take(x, 2, 0)", f32(3, 70), indices(70, 2, 33)),
    case("np.take(x, y, mode='wrap'), np.take(x, y, mode='clip')", f32(4), i32(12)),
    case("np.take(x, y, 0)", f32(3, 2), indices(3, 0)),
    case("nn.embedding(x, y)", indices(50, 2, 7), f32(50, 33), fixed="y"),
    case("np.take_along_axis(x, y, 1)", f32(3, 5, 2), of("int64", 3, 7, 2).within(-5, 4)),
    case("np.take_along_axis(x, y, 0)", f32(4, 1, 2), indices(4, 2, 3, 1)),
    case("np.take_along_axis(x, y, None)", f32(4, 2), indices(8, 3), fixed="y"),
    case("nn.gather(x, -1, y)", f32(3, 4, 5), indices(5, 2, 3, 9)),
    case("nn.gather_nd(x, y)", f32(3, 4, 5), indices(3, 2, 6, 2), torch=False),
    case("nn.gather_nd(x, y, 1)", f32(2, 4, 5), indices(4, 2, 3, 1), torch=False),
    case("nn.one_hot(x, 5)", indices(5, 2, 3)),
]

REDUCES = ["add", "multiply", "min", "max"]
DISTINCT = np.array([4, 0, -2])
UPDATES = [
    *[
        case("nn.index_copy(x, 1, y, z)", of(t, 2, 5, 3), DISTINCT, of(t, 2, 3, 3), torch=False)
        for t in TYPES
    ],
    case("nn.index_copy(x, 0, y, z), x", f32(5, 2), np.array([3]), f32(1, 2)),
    case("nn.index_copy(x * 2, 0, y, z) + x * 2", f32(5, 2), np.array([3]), f32(1, 2), fixed="y"),
    case("nn.index_copy(x, 0, y, z)", f32(5), indices(5, 0), f32(0)),
    summed("nn.index_add(x, -1, y, z)", f32(3, 4), indices(4, 300), f32(3, 300), ulps=64),
    case("nn.update_slice(x, y, z, 2)", f32(1, 2, 9, 4), f32(1, 2, 3, 4), indices(7), torch=False),
    case(
        "nn.update_slice(x, y, -2), nn.update_slice(x, y, z)",
        f32(5),
        f32(2),
        np.array(4),
        torch=False,
    ),
    case("nn.scatter(x, 1, y, z)", f32(2, 5), np.array([[4, 0], [1, 2]]), f32(3, 3)),
    case("nn.scatter(x, 0, y, 7)", i32(4, 3), indices(4, 2, 3)),
    case("nn.scatter_add(x, 0, y, z)", i32(4, 3), indices(4, 9, 3), i32(9, 3)),
    *[
        summed(
            f"nn.scatter(x, 1, y, z, reduce='{how}')",
            of(t, 2, 4),
            indices(4, 2, 5),
            of(t, 2, 5),
            torch=False,
        )
        for how in REDUCES
        for t in ("float32", "int32", "int64", "uint8")
    ],
    *on_cpu(
        summed(
            f"nn.scatter_nd(x, y, z, reduce='{how}')",
            of(t, 3, 2),
            indices(3, 3, 1),
            of(t, 3, 2),
            torch=False,
        )
        for how in REDUCES
        for t in TYPES
    ),
    case(
        "nn.scatter_nd(x, y, z)", f32(3, 4, 2), np.array([[0, 1], [-1, 3]]), f32(2, 2), torch=False
    ),
    case("nn.index_put(x, np.s_[1:, ::-2], y)", f32(3, 5), f32(3), torch=False),
    case("nn.index_put(x, (y, 1), 5, reduce='add')", i32(3, 2), indices(3, 6), torch=False),
]

TIES = floats(2, np.nan, -1, 2, np.inf, 0, -0.0, np.nan, -np.inf, 0, -1)
SORTS = [
    *[case("nn.argsort(x), np.sort(x)", of(t, 3, 21), torch=False) for t in TYPES],
    *[case("nn.argsort(x, 0)", i32(n, 2), torch=False) for n in (0, 1, 2, 64, 257, 1025, 5000)],
    case("nn.argsort(x), nn.argsort(x, descending=True), np.sort(x)", TIES, torch=False),
    case(
        "np.argsort(x, None, stable=True), nn.sort(x, 1, descending=True)",
        i32(2, 9, 3),
        torch=False,
    ),
    case("nn.topk(x, 3), nn.topk(x, 2, 0, False), nn.topk(x, 1), nn.topk(x, 0)", f32(4, 50)),
    case("nn.topk(x, 1), nn.topk(x, 5), nn.topk(x, 5, 0, False)", TIES, torch=False),
]


@each(SUBSCRIPTS)
def test_subscripts(case, device):
    check(case, device)


@each(GATHERS)
def test_gathers(case, device):
    check(case, device)


@each(UPDATES)
def test_updates(case, device):
    check(case, device)


@each(SORTS)
def test_sorting(case, device):
    check(case, device)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint32", "uint64"])
@pytest.mark.parametrize(
    "source",
    ["x[y]", "x[y, y]", "np.take_along_axis(x, y[None], 1)", "nn.index_add(x, 0, y, x[y])"],
)
def test_indices_out_of_range_wrap_once_and_clamp(source, dtype, device):
    limits = np.iinfo(dtype)
    wild = [limits.min, -6, -5, -1, 0, 4, 5, 2**32 + 1, -(2**32), limits.max]
    y = np.array([i for i in wild if limits.min <= i <= limits.max], dtype)
    x = np.arange(25, dtype=np.float32).reshape(5, 5)
    [expected] = case(source).evaluate(references, {"x": x, "y": references.clamped(y, 5)})
    for actual in run(case(source), {"x": x, "y": y}, device) or []:
        assert_matches(actual, expected)


def test_one_of_the_updates_for_a_repeated_index_wins(device):
    arrays = {
        "x": np.zeros(3, np.float32),
        "y": np.ones(500, np.int32),
        "z": np.arange(1, 501, dtype="f"),
    }
    [result] = run(case("nn.index_copy(x, 0, y, z)"), arrays, device)
    assert result[0] == result[2] == 0
    assert result[1] in arrays["z"]


def test_a_cache_is_updated_in_place(device):
    graph = dmlx.Graph()
    cache, row = graph.input("cache", (2, 4, 3)), graph.input("row", (2, 1, 3))
    updated = dmlx.update_slice(cache, row, graph.input("at", (), np.int32), axis=1)
    state, at = device.tensor(np.zeros((2, 4, 3), np.float32)), device.tensor(np.int32(2))
    ones = device.tensor(np.ones((2, 1, 3), np.float32))
    graph.compile({"new": updated}, device=device).bind(
        cache=state, row=ones, at=at, new=state
    ).run()
    assert state.numpy().sum(axis=(0, 2)).tolist() == [0, 0, 6, 0]


@pytest.mark.parametrize(
    "updated, kept",
    [
        (lambda y, joined: y, lambda y, joined: y),
        (lambda y, joined: y.reshape(12), lambda y, joined: y.T),
        (lambda y, joined: y[:2], lambda y, joined: y),
        (lambda y, joined: y, lambda y, joined: joined),
        (lambda y, joined: joined, lambda y, joined: y),
        (lambda y, joined: y.T.reshape(12), lambda y, joined: y.T.reshape(2, 6)),
    ],
)
def test_an_update_spares_what_others_read(device, updated, kept):
    def function(x, at):
        y = x + 1
        joined = np.concatenate([y, x * 2])
        result = updated(y, joined).copy()
        result[at] = -1
        return result, kept(y, joined) * result.min()

    arrays = np.arange(12, dtype=np.float32).reshape(3, 4), np.array([1])
    results = dmlx.jit(function, device=device)(*arrays)
    for actual, expected in zip(results, function(*arrays), strict=True):
        np.testing.assert_array_equal(actual, expected)
