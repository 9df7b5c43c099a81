"""Convolution, pooling, products, normalizations and the GRU, against plain float64 loops."""

import numpy as np
import pytest
from pydirectml_harness import assert_close, assert_same, run, uniform

import dmlx.pydirectml as dml

RELU = dml.FusedActivation(dml.OperatorType.ACTIVATION_RELU)
SIGMOID = dml.FusedActivation(dml.OperatorType.ACTIVATION_SIGMOID)
TANH = dml.FusedActivation(dml.OperatorType.ACTIVATION_TANH)


def taps(positions, window, image, strides=1, dilations=1, start_padding=0):
    """Each (position of the window, tap, pixel) whose pixel is not padding."""
    for position in np.ndindex(*positions):
        for tap in np.ndindex(*window):
            pixel = np.multiply(position, strides) + np.multiply(tap, dilations) - start_padding
            if np.all((pixel >= 0) & (pixel < image)):
                yield (..., *position), (..., *tap), (..., *pixel)


def convolved(x, w, sizes, groups=1, backward=False, **geometry):
    y = np.zeros(sizes)
    small, large = (x, y) if backward else (y, x)
    for position, tap, pixel in taps(small.shape[2:], w.shape[2:], large.shape[2:], **geometry):
        source, target = (position, pixel) if backward else (pixel, position)
        pairs = zip(np.split(x[source], groups, 1), np.split(w[tap], groups), strict=True)
        y[target] += np.hstack(
            [part @ (matrix if backward else matrix.T) for part, matrix in pairs]
        )
    return y


def test_convolution_with_every_option(device):
    x, w, b = uniform(2, 4, 7, 6), uniform(6, 2, 3, 2), uniform(1, 6, 1, 1)
    geometry = {"strides": [2, 1], "dilations": [1, 2], "start_padding": [1, 0]}
    options = {"end_padding": [0, 2], "group_count": 2, "fused_activation": RELU}
    actual = run(device, lambda *v: dml.convolution(*v, **geometry, **options), x, w, b)
    assert_close(actual, np.maximum(convolved(x, w, (2, 6, 3, 6), 2, **geometry) + b, 0))


def test_true_convolution_flips_the_kernel_of_a_volume(device):
    x, w = uniform(1, 2, 3, 4, 4), uniform(3, 2, 2, 2, 3)
    actual = run(device, lambda *v: dml.convolution(*v, mode=dml.ConvolutionMode.CONVOLUTION), x, w)
    assert_close(actual, convolved(x, np.flip(w, (2, 3, 4)), (1, 3, 2, 3, 2)))


def test_output_padding_appends_zeros_to_a_forward_convolution(device):
    x, w = uniform(1, 2, 4, 4), uniform(3, 2, 2, 2)
    actual = run(device, lambda *v: dml.convolution(*v, output_padding=[0, 1]), x, w)
    assert_close(actual, np.pad(convolved(x, w, (1, 3, 3, 3)), [(0, 0)] * 3 + [(0, 1)]))


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"end_padding": [1, 0]}, (1, 6, 5, 9)),
        ({"end_padding": [1, 0], "output_padding": [1, 1]}, (1, 6, 6, 10)),
        ({"output_sizes": [1, 6, 7, 8]}, (1, 6, 7, 8)),
    ],
)
def test_backward_convolution(device, options, sizes):
    x, w = uniform(1, 4, 3, 4), uniform(4, 3, 3, 3)
    geometry = {"strides": [2, 2], "start_padding": [1, 0]}
    options = {**options, "direction": dml.ConvolutionDirection.BACKWARD, "group_count": 2}
    actual = run(device, lambda *v: dml.convolution(*v, **geometry, **options), x, w)
    assert_close(actual, convolved(x, w, sizes, 2, backward=True, **geometry))


@pytest.mark.parametrize("include_padding", [False, True])
def test_average_pooling(device, include_padding):
    x = uniform(1, 2, 5, 4)
    sums, counts = np.zeros((2, 1, 2, 2, 4))
    for position, _, pixel in taps((2, 4), (3, 2), (5, 4), strides=(2, 1), start_padding=(1, 0)):
        sums[position] += x[pixel]
        counts[position] += 1
    actual = run(
        device, lambda v: dml.average_pooling(v, [2, 1], [3, 2], [1, 0], [0, 1], include_padding), x
    )
    assert_close(actual, sums / (6 if include_padding else counts))


def test_max_pooling_gives_places_in_the_whole_input(device):
    x = uniform(2, 2, 5, 6)
    geometry = {"strides": [2, 1], "dilations": [1, 2], "start_padding": [1, 0]}
    maxima = np.full((2, 2, 3, 5), -np.inf, np.float32)
    for position, _, pixel in taps((3, 5), (2, 2), (5, 6), **geometry):
        maxima[position] = np.maximum(maxima[position], x[pixel])

    def pooled(v):
        result = dml.max_pooling(v, [2, 2], end_padding=[0, 1], output_indices=True, **geometry)
        return [result.values, result.indices]

    values, indices = run(device, pooled, x)
    assert_same(values, maxima)
    assert indices.dtype == np.uint32
    assert_same(x.ravel()[indices], maxima)


def test_a_max_pooling_window_may_exceed_the_input(device):
    x = uniform(1, 2, 2, 3)
    actual = run(device, lambda v: dml.max_pooling(v, [4, 4]).values, x)
    assert_same(actual, x.max((2, 3), keepdims=True))


def test_gemm(device):
    a, b, c = uniform(1, 2, 4, 3), uniform(1, 2, 5, 4), uniform(1, 2, 3, 5)
    both = (dml.MatrixTransform.TRANSPOSE,) * 2
    full, plain = run(
        device, lambda x, y, z: [dml.gemm(x, y, z, *both, 2, -0.5, TANH), dml.gemm(y, x)], a, b, c
    )
    assert_close(full, np.tanh(2 * (b @ a).swapaxes(2, 3) - 0.5 * c))
    assert_close(plain, b @ a)


def test_batch_normalization(device):
    x = uniform(2, 3, 4, 2)
    mean, variance, scale, bias = (uniform(1, 3, 1, 1, seed=seed) + 1 for seed in range(4))
    actual = run(
        device, lambda *v: dml.batch_normalization(*v, 1, 0.1, RELU), x, mean, variance, scale, bias
    )
    assert_close(actual, np.maximum(scale * (x - mean) / np.sqrt(variance + 0.1) + bias, 0))


@pytest.mark.parametrize("axes", [(0, 2, 3), (3,), (2, 1)])
def test_mean_variance_normalization(device, axes):
    def both(v, s, b):
        return [
            dml.mean_variance_normalization(v, s, b, axes, True, 0.01, TANH),
            dml.mean_variance_normalization(v, axes=axes, normalize_variance=False, epsilon=0),
        ]

    x, scale, bias = uniform(2, 3, 4, 5), uniform(1, 3, 1, 1), uniform(1, 1, 1, 5)
    full, centred = run(device, both, x, scale, bias)
    deviations = x - x.mean(axes, np.float64, keepdims=True)
    assert_close(centred, deviations)
    standard = deviations / np.sqrt(x.var(axes, np.float64, keepdims=True) + 0.01)
    assert_close(full, np.tanh(scale * standard + bias))


@pytest.mark.parametrize("size", [3, 4])
@pytest.mark.parametrize("cross_channel", [True, False])
def test_local_response_normalization(device, cross_channel, size):
    x = uniform(1, 5, 4, 4)
    window = np.array((size, 1, 1) if cross_channel else (1, size, size))
    squares = np.zeros(x.shape)
    for position, _, pixel in taps(x.shape[1:], window, x.shape[1:], 1, 1, (window - 1) // 2):
        squares[position] += x[pixel] ** 2
    actual = run(
        device, lambda v: dml.local_response_normalization(v, cross_channel, size, 2, 0.75, 1.5), x
    )
    assert_close(actual, x / (1.5 + 2 * squares / window.prod()) ** 0.75)


def gru_direction(x, w, r, b, h, lengths, reverse, linear_before_reset, activation):
    (wz, wr, wh), (rz, rr, rh) = np.split(w, 3), np.split(r, 3)
    wbz, wbr, wbh, rbz, rbr, rbh = np.split(b, 6)
    sequence, h = np.zeros((len(x), *h.shape)), h.astype(np.float64)
    for n, length in enumerate(lengths):
        for t in range(length)[:: -1 if reverse else 1]:
            update = 1 / (1 + np.exp(-(wz @ x[t, n] + rz @ h[n] + wbz + rbz)))
            reset = 1 / (1 + np.exp(-(wr @ x[t, n] + rr @ h[n] + wbr + rbr)))
            kept = reset * (rh @ h[n] + rbh) if linear_before_reset else rh @ (reset * h[n]) + rbh
            new = activation(wh @ x[t, n] + wbh + kept)
            sequence[t, n] = h[n] = (1 - update) * new + update * h[n]
    return sequence, h


@pytest.mark.parametrize("linear_before_reset", [True, False])
def test_bidirectional_gru_with_every_operand(device, linear_before_reset):
    x, w, r = uniform(1, 3, 2, 5), uniform(1, 2, 12, 5), uniform(1, 2, 12, 4)
    b, first, lengths = uniform(1, 1, 2, 24), uniform(1, 2, 2, 4), np.uint32([[[[3, 2]]]])

    def layer(*operands):
        activations, direction = [SIGMOID, TANH, SIGMOID, RELU], dml.BIDIRECTIONAL
        result = dml.gru(
            *operands, activations, direction, linear_before_reset, dml.OutputOptions.Both
        )
        return [result.sequence, result.single]

    sequence, single = run(device, layer, x, w, r, b, first, lengths)
    for d, activation in enumerate([np.tanh, lambda v: np.maximum(v, 0)]):
        operands = (x[0], w[0, d], r[0, d], b[0, 0, d], first[0, d], [3, 2])
        steps, last = gru_direction(*operands, d == 1, linear_before_reset, activation)
        assert_close(sequence[:, d], steps)
        assert_close(single[0, d], last)


def test_backward_gru_without_optional_operands(device):
    x, w, r = uniform(1, 2, 1, 3), uniform(1, 1, 6, 3), uniform(1, 1, 6, 2)
    options = {
        "activation_descs": [SIGMOID, TANH],
        "direction": dml.RecurrentNetworkDirection.BACKWARD,
        "output_options": dml.OutputOptions.Single,
    }
    actual = run(device, lambda *v: dml.gru(*v, **options).single, x, w, r)
    operands = (x[0], w[0, 0], r[0, 0], np.zeros(12), np.zeros((1, 2)), [2])
    assert_close(actual, gru_direction(*operands, True, True, np.tanh)[1][None, None])
