"""Transfers, and work past the limits that Vulkan sets on one binding or dispatch."""

import numpy as np
import pytest
from vulkan_support import assert_close, compile_function, disabled, gpu, normal, run, without

import dmlx

__all__ = ["disabled", "gpu"]
pytestmark = pytest.mark.backends("vulkan")


@without("", "unified_memory")
@pytest.mark.parametrize("count", [0, 100, 100_000, 2_500_004])
def test_runs_of_every_size_use_their_own_inputs(gpu, count):
    x, y = normal(count), normal(count, seed=1)
    program = compile_function(lambda x, y: [x - y, y], [x, y], gpu)
    for a, b in [(x, y), (y, x)]:
        difference, copy = program(a, b)
        np.testing.assert_array_equal(difference, a - b)
        np.testing.assert_array_equal(copy, b)


@without("unified_memory")
def test_tensors_and_weights_larger_than_the_staging_buffer(gpu):
    x, weights = normal(4_300_000), normal(4_300_000, seed=1)
    program = compile_function(lambda x: x + weights, [x], gpu)
    np.testing.assert_array_equal(program(gpu.tensor(x)).numpy(), x + weights)


@without("", "unified_memory")
def test_bound_programs_see_each_others_results(gpu):
    zeros = np.zeros(64, np.float32)
    program = compile_function(lambda x: {"y": x + 1}, [zeros], gpu)
    a, b = gpu.tensor(zeros), gpu.empty((64,))
    dmlx.Pipeline([program.bind(x0=a, y=b), program.bind(x0=b, y=a)]).run(times=50)
    np.testing.assert_array_equal(a.numpy(), zeros + 100)


def test_tensor_larger_than_a_binding(gpu):
    table = np.zeros((140, 1 << 18), np.float32)  # lavapipe binds 128 MiB at most
    table[-1] = normal(1 << 18)
    rows = run(lambda table, i: table[i], table, np.int32([139, 0]), device=gpu)
    np.testing.assert_array_equal(rows, table[[139, 0]])


def test_more_work_groups_than_one_dispatch_takes(gpu):
    x = np.arange(256 * 65536 + 257).astype(np.uint8)
    program = compile_function(lambda x: x + 1, [x], gpu)
    assert "65538 groups" in str(program)
    np.testing.assert_array_equal(program(x), x + 1)


def test_independent_steps_share_a_wave(gpu):
    x = normal(8, 8)
    program = compile_function(lambda x: [x.sum(0), x.max(1)], [x], gpu)
    assert [line.partition(":")[0] for line in str(program).splitlines()[-2:]] == ["wave 0"] * 2


def test_oversized_requests_are_refused(gpu):
    with pytest.raises(dmlx.OutOfMemoryError, match="largest allocation"):
        gpu.empty((gpu.info.max_allocation + 1,), np.uint8)
    with pytest.raises(dmlx.UnsupportedError, match="elements on Vulkan"):
        compile_function(lambda x: dmlx.broadcast_to(x, (1 << 31,)), [np.int8([1])], gpu)


def test_repeats_of_weights_and_masks_do_not_count_as_elements(gpu):
    x, weights = normal(2048, 1, 1024), normal(1024, 1024)
    assert_close(run(lambda x: x @ weights, x, device=gpu), x[:, 0].dot(weights)[:, None])

    q, mask = normal(8, 16, 4096, 4), np.zeros(4096, np.float32)
    program = compile_function(
        lambda q, mask: dmlx.scaled_dot_product_attention(q, q, q, mask), [q, mask], gpu
    )
    assert "[attention " in str(program)


@pytest.mark.parametrize(
    "reader", [np.max, lambda x: normal(1, 1 << 16) @ x], ids=["max", "matmul"]
)
def test_a_broadcast_that_a_kernel_would_count_through_is_refused(gpu, reader):
    with pytest.raises(dmlx.UnsupportedError, match="elements on Vulkan"):
        compile_function(
            lambda x: reader(dmlx.broadcast_to(x, (1 << 16, 1 << 16))), [normal(1 << 16)], gpu
        )
