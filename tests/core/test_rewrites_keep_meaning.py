"""Each rewrite and narrowing at the values where it could change a result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dmlx
from onnx_import.onnx_text import load, normal
from ops import references

LOWEST = np.finfo(np.float32).min
Q, K, V = normal(4, 8), normal(3, 8), normal(3, 8, seed=1)
# The second query sees no key, and the third sees the first and the last.
KEEP = np.array([[0, 1, 0], [0, 0, 0], [1, 1, 1], [0, 1, 0]], bool)
BIAS = normal(4, 3)


def agree(function, arrays, device, tolerance=1e-5, **options):
    """`function` takes `nn`, which is dmlx or the references, before the arrays."""
    compiled = dmlx.jit(lambda *x: function(dmlx, *x), device=device, **options)
    with np.errstate(all="ignore"):
        expected = function(references, *arrays)
    scale = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    assert_allclose(compiled(*arrays), expected, rtol=0, atol=tolerance * scale)
    return compiled


def guarded(weights):
    return np.where(np.isnan(weights), 0, weights)


WEIGHTS = {
    "selected": lambda nn, s, keep: nn.softmax(np.where(keep, s, -np.inf), -1),
    "lowest": lambda nn, s, keep: nn.softmax(np.where(~keep, LOWEST, s), -1),
    "added": lambda nn, s, keep: nn.softmax(s + np.where(keep, np.float32(0), -np.inf), -1),
    "guarded": lambda nn, s, keep: guarded(nn.softmax(np.where(keep, s, -np.inf), -1)),
    "over a sum": lambda nn, s, keep: nn.softmax(
        np.where(keep, s + np.where(KEEP, BIAS, np.nan), LOWEST), -1
    ),
    "under a sum": lambda nn, s, keep: nn.softmax(np.where(keep, s, LOWEST) + BIAS, -1),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_spelled_attention_over_keys_that_are_not_finite(device, name):
    def attention(nn, q, k, keep):
        return WEIGHTS[name](nn, q @ k.T, keep) @ V

    k = K.copy()
    for key, value, keep in [(0, np.nan, KEEP), (2, np.inf, KEEP & [True, True, False])]:
        k[:], k[key, 0] = K, value
        compiled = agree(attention, [Q, k, keep], device)
    if device.info.backend != "directml":
        assert "attention" in str(compiled.specialize(Q, k, KEEP))


def test_false_in_a_mask_hides_a_key_that_is_nan(device):
    k = np.vstack([np.full((1, 8), np.nan, np.float32), K[1:]])
    agree(lambda nn, *x: nn.scaled_dot_product_attention(*x), [Q, k, V, KEEP], device)


def test_a_window_hides_a_key_that_is_nan(device):
    text = """g (float[1, 1, 2, 8] k, float[2, 2] mask) => (y) {
        y = Attention <left_window_size = 0> (q, k, v, mask)
    }"""
    k = np.vstack([np.full((1, 8), np.nan, np.float32), K[:1]])
    model = load(text, 25, device, q=Q[None, None, :2], v=V[None, None, :2])
    assert_allclose(model(k[None, None], BIAS[:2, :2])[0, 0, 1], V[1], rtol=1e-6)


@pytest.mark.parametrize("spelled", [True, False])
def test_half_precision_keeps_a_row_that_is_masked_throughout(device, spelled):
    # Large enough for matrix units.
    q, k, v = (normal(32, 16, seed=seed) for seed in range(3))
    mask = np.zeros((32, 32), np.float32)
    mask[1], mask[2], mask[3], mask[3, 5], mask[4, ::2] = -1e9, LOWEST, -1e9, -1e5, -np.inf

    def attention(nn, q, k, v, mask):
        if spelled:
            return nn.softmax(q @ k.T * 0.25 + mask, -1) @ v
        return nn.scaled_dot_product_attention(q, k, v, mask)

    agree(attention, [q, k, v, mask], device, 2e-3, precision="float16")


def test_float16_attention_keeps_a_float32_mask(device):
    f = dmlx.jit(dmlx.scaled_dot_product_attention, device=device)
    result = f(*map(np.float16, (Q, K, V)), np.full((4, 3), -1e9, np.float32))
    assert_allclose(result, np.tile(V.mean(0), (4, 1)), atol=2e-3)


IMAGE, FILTERS = normal(1, 8, 3, 3), normal(4, 8, 1, 1)
# Large enough for the CPU to keep in 16 bits.
MATRIX = normal(256, 256)


@pytest.mark.parametrize("scale", [1e6, 1e-8])
def test_half_precision_leaves_weights_that_it_cannot_hold(device, scale):
    def folded(nn, x):
        return nn.conv2d(x, FILTERS) * np.float32(scale)

    agree(folded, [IMAGE], device, 2e-3, precision="float16")
    weights = MATRIX * np.float32(scale)
    agree(lambda nn, x: x @ weights, [normal(2, 256)], device, 2e-3, precision="float16")


@pytest.mark.parametrize(
    ("operation", "amount"), [(np.multiply, np.inf), (np.divide, 0), (np.multiply, LOWEST)]
)
def test_an_extreme_scale_stays_out_of_a_convolution(device, operation, amount):
    amounts = np.full((4, 1, 1), amount, np.float32)
    agree(lambda nn, x: operation(nn.conv2d(x, FILTERS), amounts), [IMAGE / 16], device)


@pytest.mark.backends("vulkan")
def test_a_float16_norm_is_one_step(device):
    x, weight = np.float16(Q), np.float16(K[0])
    f = dmlx.jit(lambda x: dmlx.layer_norm(x, 8, weight, weight), device=device)
    assert len(f.specialize(x).profile(x).steps) == 1


def test_an_infinite_query_is_not_hidden_by_a_mask_of_minus_infinity(device):
    keys, mask = np.float32([[-1.75], [-0.25], [0.25]]), np.float32([[0.25, -np.inf, -np.inf]])
    attend = dmlx.jit(dmlx.scaled_dot_product_attention, device=device)
    assert np.isnan(attend(np.float32([[np.inf]]), keys, keys, mask)).all()
