"""Matrix products and attention, at sizes either side of each tile, panel, pass and block."""

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import pytest
from cpu_support import (
    assert_close,
    compile_on,
    every_instruction_set,
    normal,
    open_cpu,
    run_on,
    softmax,
    step_names,
)

import dmlx

pytestmark = [pytest.mark.backends("cpu"), every_instruction_set]

SIZES = [  # M, K, N
    (1, 1, 1),
    (1, 4500, 1),
    (1, 300, 203),
    (203, 300, 1),
    (2, 43, 300),
    (5, 2100, 131),
    (13, 7, 49),
    (17, 1100, 70),
    (300, 530, 150),
    (700, 33, 95),
    (130, 1024, 600),
]


def test_every_tile(isa):
    for rows in range(1, 8):
        for columns in (2, 4, 7, 8, 12, 16, 17, 32, 47, 48, 63, 64, 65):
            a, b = normal(rows, 11), normal(11, columns)
            assert_close(run_on(isa, np.matmul, a, b), a.astype(float) @ b)


@pytest.mark.parametrize("depth", [1, 2, 7, 1601])
def test_an_infinity_stays_in_its_own_row_and_column_of_a_narrow_product(isa, depth):
    a, b = np.abs(normal(20, depth)), np.abs(normal(depth, 2))
    a[3, -1] = b[-1, 1] = np.inf
    np.testing.assert_allclose(run_on(isa, lambda a: a @ b, a), np.einsum("ik,kj", a, b), 1e-5)


@pytest.mark.parametrize(("m", "k", "n"), SIZES)
def test_every_operand_layout(isa, m, k, n):
    a, b = normal(m, k), normal(k, n, seed=1)
    expected = a.astype(float) @ b
    for function, *arrays in [
        (lambda a, b: a @ b, a, b),
        (lambda a: a @ b, a),
        (lambda b: a @ b, b),
        (lambda a, b: a.T @ b, a.T, b),
        (lambda a, b: a @ b.T, a, b.T),
        (lambda a, b: a[::-1, ::-1] @ b[::-1], a[::-1, ::-1], b[::-1]),
    ]:
        actual = run_on(isa, function, *arrays)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.sqrt(k))


@pytest.mark.parametrize("b_batch", [(2, 3), (3,), (2, 1)])
def test_batches(isa, b_batch):
    a, b = normal(2, 3, 20, 40), normal(*b_batch, 40, 70)
    assert_close(run_on(isa, np.matmul, a, b), a.astype(float) @ b)
    assert_close(run_on(isa, lambda a: a @ b, a), a.astype(float) @ b)


@pytest.mark.parametrize(
    "epilogue",
    [
        lambda y, bias, other: np.maximum(y + bias + other, 0),
        lambda y, bias, other: np.clip(other + y + bias, -1, 6),
        lambda y, bias, other: np.maximum(np.minimum(y, 1), 2) + bias,
        lambda y, bias, other: (z := y + bias) * np.tanh(z / 50) + other,
        lambda y, bias, other: y + other[:, :1] + bias,
        lambda y, bias, other: y + bias + (other + bias),
        lambda y, bias, other: (y + bias) * 0 + other > 0,
    ],
)
@pytest.mark.parametrize(("m", "k", "n"), [(3, 20, 5), (50, 600, 131), (40, 30, 1)])
def test_epilogues(isa, epilogue, m, k, n):
    arrays = a, b, bias, other = normal(m, k), normal(k, n), normal(n), normal(m, n, seed=1)
    actual = run_on(isa, lambda a, b, *rest: epilogue(a @ b, *rest), *arrays)
    expected = epilogue(a.astype(float) @ b, bias, other)
    np.testing.assert_allclose(actual, expected, atol=2e-7 * k + 4e-6, rtol=0)


def test_a_fused_clamp_keeps_nan(isa):
    a = np.full((7, 3), np.nan, np.float32)
    assert np.isnan(run_on(isa, lambda a: np.clip(a @ normal(3, 70), 0, 6), a)).all()


def as_bfloat16(w):
    return (w.view(np.uint32) & 0xFFFF0000).view(np.float32)


def as_float16(w):
    return w.astype(np.float16).astype(np.float32)


@pytest.mark.parametrize("rounded", [as_bfloat16, as_float16])
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 6, 40])
def test_weights_that_fit_16_bits_take_half_the_memory(isa, rounded, rows):
    a, w = normal(rows, 600), rounded(normal(600, 250))
    program = compile_on(open_cpu(isa), lambda a: a @ w, a)
    assert program.memory.weights < 0.55 * w.nbytes
    assert_close(program(a), a.astype(float) @ w)


def test_one_weight_that_needs_32_bits_keeps_them(isa):
    a, w = np.eye(200, dtype=np.float32), as_bfloat16(normal(200, 200))
    w[-1, -1] = np.pi
    np.testing.assert_array_equal(run_on(isa, lambda a: a @ w, a), w)


@pytest.mark.parametrize(("largest", "stored"), [(1.0, as_float16), (1e6, np.asarray)])
def test_half_precision_rounds_weights_unless_they_overflow(isa, largest, stored):
    a, w = np.eye(200, dtype=np.float32), normal(200, 200)
    w[-1, -1] = largest
    program = compile_on(open_cpu(isa), lambda a: a @ w, a, precision="float16")
    np.testing.assert_array_equal(program(a), stored(w))


@pytest.mark.parametrize("masking", ["none", "causal", "prefix", "transposed"])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "values"),
    [(1, 70, 64, 64), (3, 600, 20, 5), (50, 33, 32, 80), (310, 530, 8, 17)],
)
def test_attention(isa, masking, queries, keys, depth, values):
    q, k, v = normal(1, 4, queries, depth), normal(1, 2, keys, depth), normal(1, 2, keys, values)
    mask = np.zeros((queries, keys), np.float32)
    if masking == "causal":
        mask[~np.tri(queries, keys, dtype=bool)] = -np.inf
    elif masking == "prefix":
        mask[:, keys // 3 :] = -np.inf
    elif masking == "transposed":
        mask = normal(queries, keys)
        mask[:, : keys * 3 // 4] = -np.inf

    def attend(q, k, v, mask, flipped):
        given = {"prefix": mask, "transposed": flipped.T}.get(masking)
        return dmlx.scaled_dot_product_attention(
            q, k, v, given, is_causal=masking == "causal", enable_gqa=True
        )

    scores = q.astype(float) @ k.repeat(2, 1).mT / np.sqrt(depth) + mask
    assert_close(run_on(isa, attend, q, k, v, mask, mask.T), softmax(scores) @ v.repeat(2, 1), 3e-6)


@pytest.mark.parametrize("cache_type", [np.float32, np.float16, "bfloat16"])
@pytest.mark.parametrize(("queries", "depth", "values"), [(1, 64, 64), (2, 21, 83), (30, 21, 83)])
def test_attention_reads_a_cache_in_its_type_and_only_its_visible_keys(
    isa, cache_type, queries, depth, values
):
    q = normal(2, 10, queries, depth)
    k, v = (normal(2, 2, 900, size).astype(cache_type) for size in (depth, values))
    places = np.arange(900)
    last = np.array([700, 40])[:, None, None, None] + np.arange(queries)[:, None]
    visible = (places <= last) & (places > last - 600)
    scores = q @ k.astype(float).repeat(5, 1).mT / np.sqrt(depth) + np.where(visible, 0, -np.inf)
    expected = softmax(scores) @ v.astype(float).repeat(5, 1)
    k[:, :, 730:] = v[:, :, 730:] = np.nan

    def attend(*arrays):
        return dmlx.scaled_dot_product_attention(*arrays, enable_gqa=True)

    program = compile_on(open_cpu(isa), attend, q, k, v, visible)
    assert_close(program(q, k, v, visible), expected, 3e-6)
    assert not [name for name in step_names(program, q, k, v, visible) if "cast" in name]


@pytest.mark.parametrize("queries", [1, 9])
def test_a_query_that_sees_nothing_gives_zeros(isa, queries):
    q, k = normal(1, 1, queries, 8), normal(1, 1, 20, 8)
    mask = np.full((queries, 20), -np.inf, np.float32)
    assert not run_on(isa, dmlx.scaled_dot_product_attention, q, k, k, mask).any()


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int16, np.uint64])
@pytest.mark.parametrize(("m", "k", "n"), [(2, 9, 5), (7, 130, 33), (100, 300, 150)])
def test_other_types(isa, dtype, m, k, n):
    a, b = (np.abs(normal(*shape) * 1e4).astype(int).astype(dtype) for shape in [(m, k), (k, n)])
    np.testing.assert_array_equal(run_on(isa, np.matmul, a, b), a @ b)
    np.testing.assert_array_equal(run_on(isa, lambda a, b: a.T @ b.T, a.T, b.T), a @ b)
