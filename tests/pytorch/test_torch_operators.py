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
