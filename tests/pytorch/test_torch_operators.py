"""The translations with arithmetic of their own, against PyTorch's."""

import pytest
import scipy.special
import torch
import torch.nn.functional as F
from torch.testing import assert_close


def with_gradients(function, *given):
    results = function(*given)
    total = sum(abs(y).sin().sum() for y in results)
    return results, torch.autograd.grad(total, [x for x in given if x.requires_grad])


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 3e-5), pytest.param(torch.float64, 1e-12, marks=pytest.mark.models)],
)
def test_special_functions_keep_their_digits_in_the_tails(dtype, tolerance, compile_with_dmlx):
    def small(x, p):
        special = torch.special
        return x.erfc(), special.erfcx(x), (2 * p - 1).erfinv(), p.erfinv(), special.ndtri(p)

    def large(x):
        return x.lgamma(), x.digamma(), x.polygamma(1)

    x = torch.cat([torch.linspace(-8.93, 9, 97), torch.tensor([0, 1e-12, 40, 1e9, torch.inf])])
    p = torch.cat([torch.logspace(-30, 0, 61), torch.linspace(0, 1.25, 41)])
    x, p = x.to(dtype), p.to(dtype)
    found = compile_with_dmlx(lambda: (small(x, p), large(x)))()
    near = {"rtol": tolerance, "equal_nan": True, "check_dtype": False}
    assert_close(found[0], small(x, p), atol=1e-37, **near)
    trigamma = scipy.special.polygamma(1, x.double().numpy())  # PyTorch's has only 9 digits
    expected = *large(x.double())[:2], torch.from_numpy(trigamma)
    assert_close(found[1], expected, atol=tolerance, **near)


def test_complex_tensors_enter_leave_and_have_gradients(compile_with_dmlx):
    def function(x, turns):
        turned = torch.view_as_complex(x.reshape(3, -1, 2)) * turns.conj()
        spectrum = torch.fft.rfft2(torch.view_as_real(turned).flatten(1), norm="ortho")
        return spectrum.T, spectrum[:0] * 2, torch.fft.irfft(spectrum[1:] + 0.5j, 7)

    given = torch.randn(3, 10), torch.randn(5, dtype=torch.complex64)
    given = [x.requires_grad_() for x in given]
    found = with_gradients(compile_with_dmlx(function), *given)
    assert_close(found, with_gradients(function, *given), rtol=1e-4, atol=1e-5)


def test_linear_systems_and_the_place_where_they_fail(compile_with_dmlx):
    def function(a, b):
        factor, failure = torch.linalg.cholesky_ex(a)
        return torch.cholesky_solve(b, factor)[0], failure, torch.linalg.solve(a, b), a.det()

    a = torch.tensor([[[4.0, 1], [1, 3]], [[1, 2], [2, 1]]])
    assert_close(compile_with_dmlx(function)(a, b := torch.randn(2, 2, 3)), function(a, b))


def test_embedding_bags_have_gradients(compile_with_dmlx):
    indices, offsets = torch.tensor([1, 2, 4, 2, 3, 3, 0, 4]), torch.tensor([0, 3, 3, 4, 8])

    def function(weight, factors):
        options = {"include_last_offset": True, "padding_idx": 2}
        return (
            F.embedding_bag(indices, weight, offsets[:-1], mode="sum", per_sample_weights=factors),
            F.embedding_bag(indices, weight, offsets, mode="mean", **options),
            F.embedding_bag(indices, weight, offsets, mode="max", **options),
        )

    given = torch.randn(5, 3, requires_grad=True), torch.randn(8, requires_grad=True)
    found = with_gradients(compile_with_dmlx(function), *given)
    assert_close(found, with_gradients(function, *given))


@pytest.mark.backends("cpu", "vulkan", "directml:0")
def test_grouped_products_take_runs_of_any_length(device, compile_with_dmlx):
    def function(x, weights, ends):
        return F.grouped_mm(x, weights, offs=ends), F.grouped_mm(x.mT, x, offs=ends)

    def one_by_one(x, weights, ends):
        runs = x.tensor_split(ends.tolist())[:-1]
        rows = torch.cat([run @ weight for run, weight in zip(runs, weights, strict=True)])
        return rows, torch.stack([run.mT @ run for run in runs])

    compiled = compile_with_dmlx(function, device)
    x, weights = [torch.randint(-3, 4, shape).bfloat16() for shape in [(16, 8), (4, 8, 8)]]
    for ends in ([5, 10, 15, 16], [0, 0, 16, 16], [1, 2, 3, 16], [4, 4, 9, 13]):
        ends = torch.tensor(ends, dtype=torch.int32)
        rows, sums = compiled(x, weights, ends)
        assert_close((rows[: ends[-1]], sums), one_by_one(x, weights, ends), rtol=0, atol=0)


def test_backward_operators_that_pytorch_leaves_whole(compile_with_dmlx):
    def function(a, b):
        distances = torch.cdist(a, b), torch.cdist(a, a, 1), F.pdist(b)
        moved = F.pad(a, (2, 1), "replicate"), a.masked_scatter(torch.arange(3) == 1, b)
        return *distances, *moved, F.softshrink(a), F.hardshrink(b)

    given = torch.randn(2, 4, 3, requires_grad=True), torch.randn(5, 3, requires_grad=True)
    found = with_gradients(compile_with_dmlx(function), *given)
    assert_close(found, with_gradients(function, *given))


def test_an_embedding_limits_the_norms_of_the_rows_that_it_reads(compile_with_dmlx):
    def function(weight):
        return F.embedding(torch.tensor([[0, 2], [2, 3]]), weight, max_norm=2.0)

    weight = torch.arange(15.0).reshape(5, 3) / 4
    ours = weight.clone()
    assert_close((compile_with_dmlx(function)(ours), ours), (function(weight), weight))


@torch.no_grad()
def test_the_updates_of_optimisers(compile_with_dmlx):
    def function(a, b):
        a[0].addcmul_(b[0], b[0], value=0.5)
        torch._foreach_addcdiv_(a, b, b, [2, 3])
        return (
            torch._foreach_norm(a, 1),
            torch._foreach_sub(a, b, alpha=2),
            torch._foreach_pow(2, a),
        )

    a, b = [[torch.randn(3), torch.randn(2, 2)] for _ in range(2)]
    ours = [x.clone() for x in a]
    assert_close((compile_with_dmlx(function)(ours, b), ours), (function(a, b), a))


def test_windows_and_frequencies(compile_with_dmlx):
    def function(x):
        forms = torch.hamming_window, torch.blackman_window, torch.bartlett_window
        windows = [
            form(n, periodic) for form in forms for n in (1, 6) for periodic in (True, False)
        ]
        return x * torch.fft.fftfreq(5, 0.5), torch.fft.rfftfreq(6), *windows

    assert_close(compile_with_dmlx(function)(x := torch.ones(5)), function(x))


def test_draws_have_their_distributions(compile_with_dmlx):
    def function(p, x):
        draws = torch.multinomial(p, len(x), True), torch.multinomial(p.expand(len(x), 4), 3)
        return *draws, F.rrelu(x, 0.25, 0.75, training=True), F.rrelu(x, 0.25, 0.75)

    p, x = torch.tensor([1.0, 0, 6, 3]), -torch.ones(4000)
    again, once, leaked, fixed = compile_with_dmlx(function)(p, x)
    for drawn in (again, once[:, 0]):
        assert_close(drawn.bincount() / len(x), p / 10, rtol=0.15, atol=0)
    assert once.sort().values.unique(dim=0).tolist() == [[0, 2, 3]]
    assert_close(leaked.sort().values, torch.linspace(-0.75, -0.25, len(x)), rtol=0, atol=0.02)
    assert_close(fixed, x / 2)
