"""Each kernel family at many sizes, from the one compile that a program's second size causes."""

import re
import time

import numpy as np
import pytest
from vulkan_processes import faulty_loader, run_script
from vulkan_support import (
    assert_close,
    convolve,
    disabled,
    gpu,
    normal,
    softmax,
    widened,
    without,
)

import dmlx

__all__ = ["disabled", "faulty_loader", "gpu"]
pytestmark = pytest.mark.backends("vulkan")

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float16])
AROUND_TILES = [3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129]


def compile_named(function, shapes, device, dtype=np.float32):
    graph = dmlx.Graph()
    inputs = [graph.input(f"x{i}", shape, dtype) for i, shape in enumerate(shapes)]
    return graph.compile(function(*inputs), device=device)


def check(device, function, shapes, calls, reference=None, dtype=np.float32, make=normal):
    """Each call gives the named sizes, in alphabetical order. Returns the kernels that ran."""
    program, kernels = compile_named(function, shapes, device, dtype), set()
    names = sorted({size for shape in shapes for size in shape if isinstance(size, str)})
    for call in calls:
        sizes = dict(zip(names, np.atleast_1d(call).tolist(), strict=True))
        arrays = [
            make(*(sizes.get(size, size) for size in shape), seed=seed).astype(dtype)
            for seed, shape in enumerate(shapes)
        ]
        pair = program(*arrays), (reference or function)(*widened(*arrays))
        for actual, expected in zip(*pair, strict=True) if isinstance(pair[1], list) else [pair]:
            if actual.dtype.kind == "f":
                assert_close(actual, expected)
            else:
                np.testing.assert_array_equal(actual, expected)
        kernels.update(re.findall(r"\[([^\]]*), any size", str(program)))
    assert program.statistics.compiles == 2, program.statistics.reasons
    return kernels


def ran(kernels, pattern):
    return {match[0] for kernel in kernels if (match := re.search(pattern, kernel))}


def test_elementwise_steps_over_views(gpu):
    def function(x, row, square):
        return [
            x[::-1, 1:] * row[1:],
            np.concatenate([square.T[:, :4], x[:, :1] + square[:1].T], 1),
        ]

    calls = [(5, 5), *zip(AROUND_TILES[3:], AROUND_TILES[::-1], strict=False)]
    check(gpu, function, [("m", "n"), ("n",), ("m", "m")], calls)


def test_a_step_that_is_empty_at_some_sizes(gpu):
    def function(x):
        return dmlx.pad(x, [(0, -x.shape[0] % 4)])

    program = compile_named(function, [("n",)], gpu)
    for n in (5, 6, 8, 7, 12):
        np.testing.assert_array_equal(program(normal(n)), np.pad(normal(n), (0, -n % 4)))


def test_gather_and_scatter(gpu):
    graph = dmlx.Graph()
    x, indices = graph.input("x", ("m", "n")), graph.input("i", "k", np.int32)
    program = graph.compile(dmlx.index_add(x, 0, indices, x[indices]), gpu)
    for m, n, k in [(5, 3, 6), (7, 2, 9), (2, 4, 300), (129, 8, 2), (40, 33, 41)]:
        x, indices = normal(m, n).round(), np.arange(k, dtype=np.int32) * 7 % m
        expected = x * (1 + np.bincount(indices, minlength=m)[:, None])
        np.testing.assert_array_equal(program(x, indices), expected)
    assert program.statistics.compiles == 2


@FLOATS
def test_product_with_weights(gpu, dtype):
    weights, bias = normal(200, 72, dtype=dtype), normal(72, dtype=dtype)
    calls = [6, 20, 2, *AROUND_TILES, 257, 1500 if gpu.info.type == "software" else 50_000]
    kernels = check(gpu, lambda x: x @ weights + bias, [("m", 200)], calls, dtype=dtype)
    assert len(ran(kernels, r"\w+ \d+x\d+x\d+")) > 1
    has_matrix_units = dtype == np.float16 and gpu.info.supports_matrix_units
    assert ran(kernels, "cooperative" if has_matrix_units else "registers")


@FLOATS
def test_product_whose_every_size_varies(gpu, dtype):
    calls = [(2, 21, 10, 11), (3, 20, 18, 19), (2, 40000, 3, 5), (2, 2, 2, 2)]
    calls += [(2, *np.roll(AROUND_TILES, i)[[0, 7, 11]]) for i in range(len(AROUND_TILES))]
    kernels = check(gpu, np.matmul, [("b", "m", "k"), ("b", "k", "n")], calls, dtype=dtype)
    assert ran(kernels, "split")


@FLOATS
@pytest.mark.parametrize(
    ("w_shape", "stride", "groups"), [((16, 8, 3, 3), 2, 1), ((8, 1, 3, 3), 1, 8)]
)
def test_convolution(gpu, dtype, w_shape, stride, groups):
    w = normal(*w_shape, dtype=dtype)
    calls = [(2, 9, 10), (3, 12, 14), (2, 3, 3), (2, 16, 17), (2, 15, 32), (2, 33, 8), (4, 90, 99)]
    check(
        gpu,
        lambda x: dmlx.conv2d(x, w, None, stride, 1, 1, groups),
        [("b", 8, "h", "w")],
        calls,
        lambda x: convolve(x, w, stride, 1, 1, groups),
        dtype,
    )


def test_pooling_of_any_number_of_channels(gpu):
    def reference(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
        return windows[:, :, ::2, ::2].max((4, 5))

    calls = [(3, 9, 10), (5, 12, 14), (4, 5, 5), (8, 16, 17), (33, 63, 66)]
    check(gpu, lambda x: dmlx.max_pool2d(x, 3, 2), [(1, "c", "h", "w")], calls, reference)


@FLOATS
def test_attention(gpu, dtype):
    def attend(q, k, v, mask):
        return dmlx.scaled_dot_product_attention(q, k, v, mask)

    def reference(q, k, v, mask):
        return softmax(q @ k.swapaxes(2, 3) / 4 + mask) @ v

    shapes = [(1, 2, "q", 16), (1, 2, "k", 16), (1, 2, "k", 32), ("q", "k")]
    calls = [
        (5, 6),
        (9, 11),
        (2, 2),
        (150, 260),
        *zip(AROUND_TILES[::-1], AROUND_TILES, strict=True),
    ]
    kernels = check(gpu, attend, shapes, calls, reference, dtype)
    assert ran(kernels, "^attention")
    has_matrix_units = dtype == np.float16 and gpu.info.supports_matrix_units
    assert bool(ran(kernels, "cooperative attention")) == has_matrix_units


def test_softmax_of_any_length(gpu):
    calls = [(3, n) for n in (6, 10, 2, 31, 32, 33, 128, 129, 512, 513, 2048, 2049, 9000)]
    kernels = check(gpu, lambda x: dmlx.softmax(x, -1), [("m", "n")], calls, softmax)
    assert len(kernels) > 5


def test_layer_norm_of_any_number_of_rows(gpu):
    def reference(x):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)

    calls = [6, 10, *AROUND_TILES, 70_000]
    kernels = check(gpu, lambda x: dmlx.layer_norm(x, (96,)), [("m", 96)], calls, reference)
    assert len(kernels) == 2


def with_ties(*shape, seed):
    return np.round(normal(*shape, seed=seed) * 2) + 5


def test_reductions_in_any_number_of_passes(gpu):
    calls = [(6, 5), (10, 3), (2, 2), (513, 33), (512, 32), (70001, 3), (1_100_000, 2)]
    calls += zip(AROUND_TILES, AROUND_TILES[::-1], strict=True)
    kernels = check(gpu, lambda x: [x.mean(0), x.argmax(0)], [("m", "n")], calls, make=with_ties)
    assert ran(kernels, "of 5$") and ran(kernels, "of 137$")  # after two cuts, and after one


def test_scan_and_sort_in_any_number_of_passes(gpu):
    def function(x):
        return [np.cumsum(x, 0), np.argsort(x, 0, kind="stable")]

    calls = [6, 10, 2, 31, 32, 33, 64, 65, 128, 129, 4096, 4097, 5001]
    check(gpu, function, [("n", 3)], calls, dtype=np.int32, make=with_ties)


def mirrored(x):
    """Exact, and with enough kernels to be recorded in two parts."""
    for _ in range(17):
        x = x.max(0) - x
    return x


@without("", "unified_memory")
def test_sizes_and_tables_outlive_a_move_of_their_memory(gpu):
    program = compile_named(lambda x: {"y": mirrored(x)}, [("n", 4)], gpu)
    tables = {}
    for n in (3, 5, 300, 5, 30_000, 3, 300, 5):
        x = with_ties(n, 4, seed=0)
        np.testing.assert_array_equal(program(x), mirrored(x))
        tables[n] = program.bind(x0=x)
    dmlx.Pipeline(list(tables.values())).run(2)
    for n, table in tables.items():
        np.testing.assert_array_equal(table["y"].numpy(), mirrored(with_ties(n, 4, seed=0)))


def test_a_size_that_keeps_coming_back_gets_its_own_kernels(gpu):
    program = compile_named(mirrored, [("n", 4)], gpu)
    first, hot, other = (with_ties(n, 4, seed=0) for n in (3, 9, 11))
    program(first)
    deadline = time.monotonic() + 120
    while program.statistics.compiles < 3 and time.monotonic() < deadline:
        np.testing.assert_array_equal(program(hot), mirrored(hot))
        time.sleep(0.01)
    assert "any size" not in str(program)
    np.testing.assert_array_equal(program(other), mirrored(other))
    assert "any size" in str(program)


PROGRAM = """
        def make():
            graph = dmlx.Graph()
            x = graph.input("x", ("n", 4))
            return graph.compile(x + x.sum(0), dmlx.Device("vulkan"))
        def call(program, *sizes):
            for n in sizes:
                assert (program(np.ones((n, 4), np.float32)) == n + 1).all()
"""


def test_a_new_size_needs_no_pipeline_and_no_memory(faulty_loader):
    script = """
        program = make()
        call(program, 3, 1_000_000)
        os.environ["FAULT"] = "memory pipelines"
        call(program, *range(4, 300), *range(900_000, 900_020))
        with pytest.raises(dmlx.OutOfMemoryError, match="vkCreateComputePipelines"):
            call(program, 1)
    """
    run_script(PROGRAM + script, **faulty_loader)


def test_dropping_a_program_and_exiting_while_it_is_specialised(device):
    script = """
        for hot in range(5, 11):
            program = make()
            call(program, 3, *[hot] * (hot + 3))
        import threading
        kept = make()  # by a thread that outlives the interpreter
        threading.Thread(target=lambda held=kept: threading.Event().wait(), daemon=True).start()
        call(kept, 3, *[77] * 8)
    """
    assert run_script(PROGRAM + script) == ""
