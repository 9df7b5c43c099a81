"""Fourier transforms, and the complex values that they give, under `jit`."""

import numpy as np
import pytest

import dmlx

on_cpu = pytest.mark.backends("cpu")


def normal(*shape, dtype="float32"):
    rng = np.random.default_rng(shape)
    parts = rng.normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def check(source, device, **operands):
    def function(**operands):
        results = eval(f"({source})", {"np": np, **operands})
        return list(results) if isinstance(results, tuple | list) else [results]

    exact = function(**{n: x.astype(np.result_type(x, 1.0, float)) for n, x in operands.items()})
    results = dmlx.jit(function, device=device)(**operands)
    for actual, typed, expected in zip(results, function(**operands), exact, strict=True):
        assert (actual.dtype, actual.shape) == (typed.dtype, typed.shape)
        eps = 0 if actual.dtype.kind in "bi" else np.finfo(actual.dtype).eps
        atol = 16 * eps * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def test_a_spectrum_and_back(device):
    check("(z := np.fft.rfft(x)), np.fft.irfft(z * z)", device, x=normal(2, 40))


@on_cpu
@pytest.mark.parametrize("length", [1, 2, 3, 32, 33, 127, 131, 400, 262, 1025, 4096, 40_000])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_every_kind_of_length(device, length, dtype):
    source = "np.fft.fft(z), np.fft.ifft(z), np.fft.rfft(z.real), np.fft.irfft(z, z.shape[1])"
    check(source, device, z=normal(2, length, dtype=dtype))


@on_cpu
@pytest.mark.parametrize(
    "source",
    [
        "np.fft.fft(x, 9, 0), np.fft.fft(x, 3), np.fft.ifft(x), np.fft.irfft(x), np.fft.fft(x[:0])",
        "[f(z, norm=n) for f in (np.fft.fft, np.fft.ifft) for n in ('ortho', 'forward')]",
        "np.fft.fft2(x), np.fft.ifft2(z), np.fft.rfft2(x), np.fft.irfft2(z), np.fft.irfft(z, 15)",
        "np.fft.fftn(z), np.fft.rfftn(x, (3, 7), (0, 2)), np.fft.irfftn(z, (2, 5), (1, 0))",
        "np.fft.fftshift(z), np.fft.ifftshift(x, 1), np.fft.ifftn(z, axes=[1])",
        "abs(z), z.real, z.imag, z.conj(), np.angle(z), np.real(x), x.imag, np.angle(x, True)",
        "z + x, x - z, 1 - z, z * z, z * x, 2j * x, x + 1j, -z, z * np.complex64(1 + 2j)",
        "z / z[0], x / z, z / 3, 1 / z, z / (2 - 1j), x * np.exp(1j * np.arange(6, dtype='f'))",
        "z**2, z**5, z**-1, z**0, z**0.5, 2**z, np.square(z), np.sqrt(z), np.log(z), np.exp(z)",
        "np.exp(2j * x), z * [1j, 2, 3, 4, 5, 6], z == z[0], z != 1j, np.isclose(z, z + 1e-9)",
        "z[1:, ::-1, [0, 2]], z.T, z.reshape(4, -1), np.roll(z, 1), *np.split(z, 2, 1), z.copy()",
        "np.concatenate([z, x]), np.stack([x, z]), np.pad(z, 1), np.where(x > 0, z, 0)",
        "z.sum(1), z.mean(), z.cumsum(2), z.var(), z.std(1), np.linalg.norm(z)",
        "z @ z.mT, x @ z.mT, np.outer(z[0, 0], x[0, 0]), np.vdot(z, z[::-1])",
        "np.einsum('abc,abc,ab->c', z, z, x[..., 0])",
        "np.convolve(z[0, 0], z[1, 1]), np.correlate(z[0, 0], z[1, 1], 'full')",
        "x.astype(np.complex64), np.zeros_like(z), np.ones_like(x, np.complex64), np.isnan(z)",
    ],
)
def test_against_numpy(device, source):

    check(source, device, x=normal(3, 4, 6), z=normal(3, 4, 6, dtype="complex64"))


@on_cpu
def test_filtering_a_spectrum_in_place(device):
    def low_pass(x):
        spectrum = np.fft.rfft(x)
        spectrum[np.fft.rfftfreq(x.size) > 0.25] = 0
        spectrum[abs(spectrum) < 3] = 0
        spectrum[1:] *= np.exp(0.5j)
        spectrum.imag[2] += 1
        return np.fft.irfft(spectrum)

    x = normal(64, dtype="float64")
    np.testing.assert_allclose(dmlx.jit(low_pass, device=device)(x), low_pass(x), atol=1e-14)


def test_the_work_of_a_transform_is_not_quadratic():
    x = normal(1 << 16)
    steps = dmlx.jit(lambda x: abs(np.fft.fft(x)), device="cpu").specialize(x).profile(x).steps
    assert sum(step.flops for step in steps) < 64 * 16 * x.size


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("np.sort(z)", "sort: does not take complex numbers"),
        ("np.cov(z)", "cov: does not take complex numbers"),
        ("z > 0", "does not take complex numbers"),
        ("np.fft.rfft(z)", "rfft: takes real numbers"),
        ("z.astype(float)", "would drop the imaginary part"),
        ("graph.compile(z, 'cpu')", r"take \.real, \.imag"),
    ],
)
def test_what_takes_no_complex_numbers_says_so(source, message):
    graph = dmlx.Graph()
    with pytest.raises(dmlx.DTypeError, match=message):
        eval(source, {"np": np, "graph": graph, "z": np.fft.fft(graph.input("x", 4))})
