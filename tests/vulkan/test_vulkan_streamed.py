"""The kernels that know the layout of the matrix units' fragments. Other devices emulate it."""

import numpy as np
import pytest
from vulkan_support import assert_close, compile_function, convolve, normal, softmax, widened

import dmlx
from dmlx._checks import catalogue, first_use

pytestmark = pytest.mark.backends("vulkan")


@pytest.fixture
def open_gpu(device, monkeypatch, request):
    """The number of cores decides the tiles."""
    if not device.info.supports_matrix_units:
        pytest.skip("the device has no matrix units")

    def with_cores(cores):
        if device.info.vendor != "NVIDIA":
            monkeypatch.setenv("_DMLX_VULKAN_EMULATE", str(cores))
        return dmlx.Device(device.info.id, debug=not request.config.getoption("--no-validation"))

    return with_cores


def halves(*shape, seed=0):
    return normal(*shape, dtype=np.float16, seed=seed)


def streamed(function, arrays, gpu):
    program = compile_function(function, arrays, gpu)
    assert " streamed " in str(program)
    return program(*arrays)


@pytest.mark.parametrize("b_is", ["constant", "rows", "columns"])
@pytest.mark.parametrize(
    ("cores", "m", "n", "k"),
    [(1, 126, 128, 192), (1, 21, 44, 8), (8, 70, 36, 328), (132, 9, 64, 2056)],
)
def test_product(open_gpu, b_is, cores, m, n, k):
    a, b, c = halves(m, k), halves(k, n), halves(m, n, seed=1)
    function, given = {
        "constant": (lambda a, _, c: dmlx.relu(a @ b + c), b),
        "rows": (lambda a, b, c: dmlx.relu(a @ b + c), b),
        "columns": (lambda a, b, c: dmlx.relu(a @ b.T + c), b.T.copy()),
    }[b_is]
    actual = streamed(function, [a, given, c], open_gpu(cores))
    assert_close(actual, np.maximum(np.matmul(*widened(a, b)) + c, 0))


def test_a_deep_product_is_split_among_work_groups(open_gpu):
    a, b = halves(9, 40_008), halves(40_008, 36)
    program = compile_function(lambda a: a @ b + b[0], [a], open_gpu(64))
    assert " streamed " in str(program) and " split " in str(program)
    assert_close(program(a), np.matmul(*widened(a, b)) + b[0])


def test_a_formula_with_many_terms(open_gpu):
    a, b, terms = halves(128, 40), halves(40, 64), halves(8, 128, 64)

    def layer(a, *terms):
        return sum((term.astype(np.float32) for term in terms), (a @ b).astype(np.float32))

    actual = streamed(lambda *x: layer(*x).astype(np.float16), [a, *terms], open_gpu(1))
    assert_close(actual, np.matmul(*widened(a, b)) + terms.sum(0, dtype=np.float64))


def test_batches_of_views(open_gpu):
    a, b = halves(2, 1, 19, 48), halves(3, 21, 40)

    def product(a, b):
        return a[:, :, ::-1, 8:] @ np.swapaxes(b, 1, 2)

    assert_close(streamed(product, [a, b], open_gpu(4)), product(*widened(a, b)))


@pytest.mark.parametrize("cores", [1, 24])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "stride", "padding", "dilation", "groups"),
    [
        ((1, 64, 16, 16), (32, 64, 3, 3), 1, 1, 1, 1),
        ((3, 72, 5, 7), (40, 72, 3, 3), 1, 1, 1, 1),
        ((1, 40, 13, 18), (3, 40, 3, 2), 2, 1, 1, 1),
        ((2, 48, 9, 11), (48, 24, 3, 3), 1, 2, 2, 2),
        ((1, 24, 9, 8), (20, 24, 5, 5), 1, 2, 1, 1),
        ((2, 96, 9, 10), (64, 96, 1, 1), 2, 1, 1, 1),
        ((1, 24, 9, 20), (32, 24, 3, 1), 2, 1, 1, 1),
    ],
)
def test_convolution(open_gpu, cores, x_shape, w_shape, stride, padding, dilation, groups):
    x, w, bias = halves(*x_shape), halves(*w_shape), halves(w_shape[0])

    def layer(x):
        return dmlx.conv2d(x, w, bias, stride, padding, dilation, groups)

    expected = convolve(*widened(x, w), stride, padding, dilation, groups) + bias[:, None, None]
    assert_close(streamed(layer, [x], open_gpu(cores)), expected)


def test_convolution_by_weights_that_are_an_input(open_gpu):
    arrays = halves(2, 40, 7, 9), halves(24, 40, 3, 3)
    actual = streamed(lambda x, w: dmlx.conv2d(x, w, padding=1), arrays, open_gpu(2))
    assert_close(actual, convolve(*widened(*arrays), 1, 1, 1, 1))


def test_padding_to_whole_steps_keeps_infinities(open_gpu):
    a, b = abs(halves(12, 200)) + np.float16(1), halves(200, 36)
    a[3, -1], b[-1, 5] = np.inf, np.inf
    actual = streamed(lambda a: a @ b, [a], open_gpu(8))
    np.testing.assert_allclose(actual, np.matmul(*widened(a, b)), rtol=1e-3, atol=1e-3)


def test_the_first_use_check_would_see_another_layout(open_gpu):
    names = {"conv2d of float16", "attention of float16"}
    assert names <= set(first_use._CHECKS["vulkan"])
    for check in catalogue.all_checks():
        if check.name in names:
            assert " streamed " in str(compile_function(check.function, check.inputs, open_gpu(2)))


def test_sizes_that_vary(open_gpu):
    w, v = halves(32, 40, 3, 3) / 16, halves(32, 24) / 4
    graph = dmlx.Graph()
    x = graph.input("x", ("images", 40, "height", "width"), np.float16)
    y = np.moveaxis(dmlx.conv2d(x, w, padding=1), 1, 3) @ v
    program = graph.compile(y, device=open_gpu(4))
    for images, height, width in [(2, 9, 9), (3, 5, 12), (2, 2, 3), (2, 17, 10)]:
        x = halves(images, 40, height, width)
        first = np.moveaxis(convolve(*widened(x, w), 1, 1, 1, 1), 1, 3).astype(np.float16)
        assert_close(program(x), np.matmul(*widened(first, v)))
    general = [line for line in str(program).splitlines() if "any size" in line]
    assert sum(" streamed " in line for line in general) == 2


@pytest.mark.parametrize(
    ("cores", "head", "values", "hiding"),
    [(1, 40, 40, None), (9, 16, 32, "causal"), (2, 72, 24, "mask"), (9, 104, 8, None)],
)
@pytest.mark.parametrize("rise", [0, 1 / 3, 300])
def test_attention(open_gpu, cores, head, values, hiding, rise):
    """A row's weights may be relative to an earlier score, unless later ones are far above it."""
    queries, keys = 128 if hiding is None else 139, 203
    q, k, v = normal(1, 2, queries, head), normal(1, 1, keys, head), normal(1, 1, keys, values)
    q[..., 0] = np.linspace(-2, 6, queries)
    k[..., 0] = np.arange(keys) * rise
    arrays = [x.astype(np.float16) for x in (q, k, v)]
    seen = {
        None: np.ones((queries, keys), bool),
        "causal": np.tri(queries, keys, dtype=bool),
        "mask": np.tri(keys, queries, k=5, dtype=bool).T,
    }[hiding]

    def attend(q, k, v):
        mask, is_causal = seen if hiding == "mask" else None, hiding == "causal"
        return dmlx.scaled_dot_product_attention(
            q, k, v, mask, is_causal=is_causal, enable_gqa=True
        )

    q, k, v = widened(*arrays)
    scores = np.where(seen, q @ k.swapaxes(2, 3) / np.sqrt(head), -np.inf)
    assert_close(streamed(attend, arrays, open_gpu(cores)), softmax(scores) @ v)


@pytest.mark.parametrize("seed", range(6))
def test_convolutions_of_random_sizes(open_gpu, device, seed):
    """A real GPU has time for larger ones, and more."""
    random = np.random.default_rng(seed)
    scale = 1 if device.info.type == "software" else 4
    gpu = open_gpu(int(random.choice([1, 4, 32])))
    for _ in range(scale**2 // 2 or 1):
        images, stride, padding = random.integers([1, 1, 0], [4, 3, 2]).tolist()
        window = random.choice([1, 2, 3, 3], 2).tolist()
        sides = random.integers(4, 14 * scale, 2).tolist()
        channels, filters = 8 * random.integers(3, 12 * scale), random.integers(1, 70 * scale)
        x, w = halves(images, channels, *sides), halves(filters, channels, *window)
        program = compile_function(
            lambda x, w=w, s=stride, p=padding: dmlx.conv2d(x, w, None, s, p), [x], gpu
        )
        assert_close(program(x), convolve(*widened(x, w), stride, padding, 1, 1))
