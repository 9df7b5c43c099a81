"""What the passes make of a graph, read from the CPU engine's profile."""

import numpy as np
import pytest

import dmlx

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def steps(function, *arrays):
    """The steps' names, after checking the result against a compile without passes."""
    graph = dmlx.Graph()
    outputs = function(*[graph.input(f"x{i}", a.shape, a.dtype) for i, a in enumerate(arrays)])
    program = graph.compile(outputs, "cpu")
    plain = graph._compile(outputs, "cpu", optimize=False)
    for result, expected in zip(program.run(arrays), plain.run(arrays), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
    return [step.name for step in program.profile(*arrays)]


def test_an_elementwise_chain_is_one_step():
    assert steps(lambda x, y: np.cos(np.sin(x)) * y + x, normal(4, 5), normal(5)) == [
        "sin+cos+multiply+add"
    ]


def test_a_value_with_two_readers_is_computed_once():
    assert steps(lambda x: [np.exp(x) + 1, np.exp(x) * 2], normal(4)) == ["exp", "add", "multiply"]


def test_dead_code_and_identities_are_dropped():
    def function(x):
        np.tanh(x)
        return np.exp(x.T.T.reshape(-1).reshape(x.shape) * 1)

    assert steps(function, normal(4, 5)) == ["exp"]


def test_views_cost_no_step():
    assert steps(lambda x: -x.T[::-1, 1:3, None], normal(4, 5)) == ["negative"]


def test_constants_are_folded():
    assert steps(lambda x: x + np.sqrt(x._graph.constant(np.float32([1, 4]))), normal(2)) == ["add"]


def test_a_constant_far_larger_than_its_sources_is_not_folded():
    graph = dmlx.Graph()
    row = graph.constant(normal(3000))
    program = graph.compile(row[:, None] * row + graph.input("x", ()), "cpu")
    assert program.memory.weights < 100_000


def test_a_long_chain_of_folded_constants():
    graph = dmlx.Graph()
    total, constant = graph.input("x", 2000), graph.constant(np.zeros(2000, np.float32))
    for _ in range(300):
        constant = constant + 1
        total = total + constant
    np.testing.assert_array_equal(graph.compile(total, "cpu")(np.zeros(2000)), 300 * 301 / 2)


def test_batch_norm_is_folded_into_a_convolution():
    def function(x):
        y = dmlx.conv2d(x, normal(4, 3, 3, 3), normal(4))
        return dmlx.relu(dmlx.batch_norm(y, normal(4), normal(4) ** 2 + 1, normal(4), normal(4)))

    assert "conv2d+add+maximum" in steps(function, normal(1, 3, 6, 6))


def test_a_scale_that_varies_by_position_is_not_folded():
    names = steps(lambda x: dmlx.conv2d(x, normal(4, 3, 3, 3)) * normal(4, 4), normal(1, 3, 6, 6))
    assert "conv2d+multiply" in names


def test_a_convolution_with_another_reader_keeps_its_weights():
    def function(x):
        y = dmlx.conv2d(x, normal(4, 3, 3, 3))
        return [y, y * normal(4, 1, 1)]

    assert steps(function, normal(1, 3, 6, 6)).count("conv2d") == 1


def test_a_product_takes_its_bias_activation_and_residual():
    names = steps(lambda x: dmlx.relu(x @ normal(8, 8) + normal(8)) + x, normal(2, 3, 8))
    assert names == ["mat_mul+add+maximum+add"]


def test_a_1d_convolution_takes_its_padding_batch_norm_activation_and_residual():
    w, stats = normal(4, 4, 3), [np.abs(normal(4)) + 0.5 for _ in range(4)]

    def block(x):
        y = dmlx.conv1d(np.pad(x, [(0, 0), (0, 0), (2, 0)]), w)
        return (np.tanh(dmlx.batch_norm(y, *stats)) + x).mT

    assert steps(block, normal(2, 4, 9)) == ["copy", "conv2d+add+tanh+add"]


def test_an_epilogue_reaches_past_a_transpose_and_a_reshape():
    w, other = normal(6, 8), normal(8, 1)
    assert steps(lambda x: ((x @ w).T * other).T, normal(5, 6)) == ["mat_mul+multiply"]
    assert steps(lambda x: np.tanh((x @ w).reshape(4, 10) / 3), normal(5, 6)) == [
        "mat_mul+divide+tanh"
    ]


def test_an_epilogue_stays_behind_a_view_that_would_cost_a_step():
    w, row = normal(6, 8), normal(10)
    assert steps(lambda x: (x @ w).reshape(4, 10) + row, normal(5, 6)) == ["mat_mul", "add"]
    assert steps(lambda x, y: (x @ w).T + np.exp(y), normal(5, 6), normal(8, 5)) == [
        "mat_mul",
        "exp+add",
    ]


@pytest.mark.parametrize(
    ("widths", "value", "absorbed"),
    [
        ([(0, 0), (0, 0), (0, 1), (3, 2)], 0, True),
        ([(0, 0), (0, 0), (0, 1), (3, 2)], 1, False),
        ([(0, 0), (1, 0), (1, 1), (0, 0)], 0, False),
        ([(0, 1), (0, 0), (1, 1), (0, 0)], 0, False),
    ],
)
def test_only_zeros_around_the_image_join_a_convolutions_padding(widths, value, absorbed):
    w = normal(5, 3 + sum(widths[1]), 3, 3)
    names = steps(
        lambda x: dmlx.conv2d(np.pad(x, widths, constant_values=value), w, stride=2, padding=1),
        normal(2, 3, 1, 7),
    )
    assert ("fill" not in names) == absorbed


def test_parts_are_computed_inside_their_concatenation():
    assert steps(lambda x: np.concatenate([-x, np.exp(x)], 1), normal(2, 3)) == ["negative", "exp"]


def test_the_arena_is_reused():
    graph = dmlx.Graph()
    x = graph.input("x", (64, 64))
    for _ in range(50):
        x = np.cumsum(x, axis=0)
    assert graph.compile(x, "cpu").memory.arena <= 3 * 64 * 64 * 4


def test_a_deep_graph_needs_no_recursion():
    graph = dmlx.Graph()
    x, one = graph.input("x", 4), graph.constant(np.ones(4, np.float32))
    for _ in range(50_000):
        x = graph._apply("add", [x[::-1] if _ % 10 == 0 else x, one])
    np.testing.assert_array_equal(graph.compile(x, "cpu")(np.arange(4)), np.arange(4) + 50_000)


def random_view(x, rng):
    kind = rng.integers(3)
    if kind == 0:
        return np.transpose(x, tuple(rng.permutation(x.ndim)))
    if kind == 1:
        return x[tuple(slice(None, None, int(rng.choice([1, 1, -1, 2]))) for _ in x.shape)]
    shape, rest = [], x.size
    for _ in range(3):
        shape.append(int(rng.choice([d for d in range(1, rest + 1) if rest % d == 0])))
        rest //= shape[-1]
    return x.reshape(*shape, rest)


@pytest.mark.parametrize("seed", range(4))
def test_chains_of_views_and_reductions(device, seed):
    def function(x):
        rng = np.random.default_rng(seed)
        results = []
        for _ in range(4):
            y = x
            for _ in range(5):
                y = random_view(y, rng)
            results += [y, np.sum(y, axis=tuple(np.flatnonzero(rng.random(4) < 0.5)))]
        return results

    x = np.arange(4 * 6 * 2 * 3, dtype=np.float32).reshape(4, 6, 2, 3)
    for result, expected in zip(dmlx.jit(function, device=device)(x), function(x), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_half_precision_keeps_float32_at_the_surface(device):
    weights = [normal(8, 8, 3, 3) / 8 for _ in range(2)] + [normal(8, 5)]

    def network(x):
        y = dmlx.relu(dmlx.conv2d(x, weights[0], padding=1))
        y = dmlx.relu(dmlx.conv2d(y, weights[1], padding=1) + y)
        return dmlx.max_pool2d(y, 2).mean(axis=(2, 3)) @ weights[2], y, x * 1e10

    x = normal(2, 8, 6, 6)
    half = dmlx.jit(network, device=device, precision="float16")(x)
    full = dmlx.jit(network, device="cpu")(x)
    for result, expected in zip(half, full, strict=True):
        assert result.dtype == np.float32
        assert np.linalg.norm(result - expected) < 4 * 2**-11 * np.linalg.norm(expected)
    np.testing.assert_array_equal(half[2], full[2])


@pytest.mark.backends("cpu")
def test_many_weights_are_joined_once_and_not_in_each_call(device):
    weights = [np.full((512, 1024), i, np.float32) for i in range(9)]

    def lookup(index):
        table = np.concatenate([index._graph.constant(part) for part in weights])
        return dmlx.take(table, index, axis=0)

    index = np.int32([0, 8 * 512])
    function = dmlx.jit(lookup, device=device)
    np.testing.assert_array_equal(function(index)[:, 0], [0, 8])
    assert len(function.specialize(index).profile(index)) == 1
