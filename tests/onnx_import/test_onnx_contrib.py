"""ONNX Runtime's own operators agree with it, over their attributes and optional inputs.

They are compositions of operators that every backend tests, so these run on the CPU, and
test_onnx_runtime_tools.py takes whole models to the other backends.
"""

import numpy as np
import pytest
from against_runtime import Stored, assert_agree, check, one_node, ours, session, theirs
from onnx import TensorProto, helper
from onnx_text import normal, parse

import dmlx

pytestmark = pytest.mark.backends("cpu")

B, S, PAST, HEADS, SIZE = 2, 5, 3, 4, 16
WIDTH = HEADS * SIZE
X, SKIP = normal(B, S, WIDTH), normal(B, S, WIDTH, seed=1)
GAMMA, BETA, BIAS = (normal(WIDTH, seed=seed) for seed in range(3))
cases = pytest.mark.parametrize


def i32(*values):
    return np.array(values, np.int32)


def levels(dtype, *shape, seed=0):
    # Without VNNI, ONNX Runtime's sums of two products of whole bytes saturate.
    low, high = (-64, 64) if dtype == np.int8 else (0, 128)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def scales(*shape, seed=0):
    return np.asarray(0.01 + 0.01 * abs(normal(*shape, seed=seed)), np.float32)


def padding_masks(total):
    keep = (normal(B, S, total) > -0.5).astype(np.int32) | (np.arange(total) == 0)
    return {"none": None, "ends": i32(total, 2), "keys": keep[:, 0], "pairs": keep}


def angles(pairs):
    return Stored(np.cos(normal(32, pairs))), Stored(np.sin(normal(32, pairs)))


@cases("mask", ["none", "ends", "keys", "pairs"])
@cases("past", [0, PAST])
@cases("unidirectional", [0, 1])
def test_attention(device, mask, past, unidirectional):
    cache = normal(2, B, HEADS, past, SIZE) if past else None
    weights = normal(WIDTH, 3 * WIDTH) / 8, normal(3 * WIDTH)
    inputs = [X, *weights, padding_masks(S + past)[mask], cache]
    check(device, "Attention", inputs, 2, num_heads=HEADS, unidirectional=unidirectional)


@cases(
    ("extra", "attributes"),
    [
        ([i32(5, 4, 2, 1)], {}),
        ([i32(5, 2)], {"mask_filter_value": -1.5, "scale": 0.1}),
        ([i32(5, 2), None, normal(1, HEADS, S, S)], {"unidirectional": 1}),
        ([None, None, normal(B, 1, S, S)], {"qkv_hidden_sizes": [32, 32, 128]}),
    ],
)
def test_attention_options(device, extra, attributes):
    inputs = [X, normal(WIDTH, 3 * WIDTH) / 8, normal(3 * WIDTH), *extra]
    check(device, "Attention", inputs, num_heads=HEADS, **attributes)


@cases("dtype", [np.int8, np.uint8])
@cases("columns", [(), (3 * WIDTH,)])
@cases("past", [0, PAST])
def test_q_attention(device, dtype, columns, past):
    inputs = [levels(np.uint8, B, S, WIDTH), levels(dtype, WIDTH, 3 * WIDTH), normal(3 * WIDTH)]
    inputs += [scales(), scales(*columns) / 4, i32(S, 3), np.uint8(64), levels(dtype, *columns)]
    inputs += [normal(2, B, HEADS, past, SIZE) if past else None]
    check(device, "QAttention", inputs, 2, num_heads=HEADS, unidirectional=int(past > 0))


@cases("mask", ["none", "ends", "keys", "pairs"])
@cases("past", [0, PAST])
@cases("unidirectional", [0, 1])
def test_multi_head_attention(device, mask, past, unidirectional):
    cache = [normal(B, HEADS, past, SIZE, seed=seed) for seed in range(2)] if past else []
    inputs = [X, SKIP, normal(B, S, WIDTH, seed=2), normal(3 * WIDTH)]
    inputs += [padding_masks(S + past)[mask], normal(B, HEADS, S, S + past), *cache]
    attributes = {"num_heads": HEADS, "unidirectional": unidirectional, "scale": 0.2}
    check(device, "MultiHeadAttention", inputs, 3 if past else 1, **attributes)


@cases("bias", [False, True])
@cases(("length", "unidirectional"), [(1, 0), (1, 1), (S, 0)])
@cases("shapes", [[(B, 7, WIDTH), (B, 7, 32)], [(B, HEADS, 7, SIZE)] * 2])
def test_cross_attention(device, shapes, unidirectional, length, bias):
    k, v = (normal(*shape, seed=seed) for seed, shape in enumerate(shapes))
    inputs = [X[:, :length], k, v, normal(2 * WIDTH + v.size // (7 * B)) if bias else None]
    check(device, "MultiHeadAttention", inputs, num_heads=HEADS, unidirectional=unidirectional)


def test_packed_multi_head_attention(device):
    """ONNX Runtime takes these forms only on a GPU."""
    packed = normal(B, S, HEADS, 3, SIZE)
    q, k, v = (packed[:, :, :, i].reshape(X.shape) for i in range(3))
    expected = theirs("MultiHeadAttention", [q, k, v], num_heads=HEADS)
    for inputs in ([packed], [q, packed[:, :, :, 1:]]):
        assert_agree(ours(device, "MultiHeadAttention", inputs, num_heads=HEADS), expected)


def grouped(batch, length, capacity, totals, packed=False):
    """A cache's rows past each sequence's end are zeros, as ONNX Runtime leaves them."""
    q, k, v = (normal(batch, length, n * SIZE, seed=i) for i, n in enumerate([HEADS, 2, 2]))
    filled = np.arange(capacity or 0)[:, None] < np.reshape(totals, (-1, 1, 1, 1)) - length
    cache = [normal(batch, 2, capacity or 0, SIZE, seed=seed) * filled for seed in range(2)]
    inputs = [np.concatenate([q, k, v], -1), None, None] if packed else [q, k, v]
    inputs += [None, None] if capacity is None else cache
    return [*inputs, i32(*totals) - 1, np.int32(max(totals))]


STEPS = {
    "prompt without a cache": (B, S, None, [S, S]),
    "prompt": (B, S, 0, [S, S]),
    "prompt into a large cache": (B, S, 12, [S, S]),
    "token": (B, 1, 6, [7, 7]),
    "tokens at different places": (B, 1, 12, [7, 4]),
    "second prompt": (1, 3, 6, [9]),
}


@cases("step", STEPS)
@cases(
    ("packed", "attributes"),
    [
        (False, {}),
        (True, {"do_rotary": 1, "scale": 0.3}),
        (False, {"do_rotary": 1, "rotary_interleaved": 1}),
        (False, {"local_window_size": 3}),
        (True, {"softcap": 0.7, "local_window_size": 2}),
        (False, {"smooth_softmax": 1}),
        (False, {"causal": 0}),
    ],
)
def test_group_query_attention(device, step, packed, attributes):
    inputs = grouped(*STEPS[step], packed) + [*angles(SIZE // 2)] * attributes.get("do_rotary", 0)
    check(device, "GroupQueryAttention", inputs, 3, num_heads=HEADS, kv_num_heads=2, **attributes)


@cases("step", ["prompt", "token", "second prompt"])
@cases("softcap", [0.0, 0.7])
def test_group_query_attention_with_every_input(device, step, softcap):
    batch, length, _, totals = STEPS[step]
    places = 9 + np.arange(batch * length).reshape(batch, length)
    inputs = [*grouped(*STEPS[step]), *angles(SIZE // 2), places]
    inputs += [normal(batch, 1, length, totals[0]), normal(HEADS)]
    attributes = {"num_heads": HEADS, "kv_num_heads": 2, "do_rotary": 1, "softcap": softcap}
    check(device, "GroupQueryAttention", inputs, 3, **attributes)


def test_a_prompt_padded_on_the_right(device):
    node = "GroupQueryAttention", grouped(B, S, 0, [S, 3]), 3
    a, e = (
        run(*node, num_heads=HEADS, kv_num_heads=2)
        for run in (lambda *n, **k: ours(device, *n, **k), theirs)
    )
    assert_agree([a[0][0], a[0][1, :3], *a[1:]], [e[0][0], e[0][1, :3], *e[1:]])


@cases("x", [X, normal(B, HEADS, S, SIZE)], ids=["flat", "heads"])
@cases("places", [np.array([3]), np.arange(B * S).reshape(B, S)[:, ::-1]], ids=["first", "each"])
@cases("interleaved", [0, 1])
@cases("rotated", [0, 8])
def test_rotary_embedding(device, x, places, interleaved, rotated):
    partial = {"rotary_embedding_dim": rotated, "num_heads": HEADS} if rotated else {}
    inputs = [x, places, *angles((rotated or SIZE) // 2)]
    check(device, "RotaryEmbedding", inputs, interleaved=interleaved, **partial)


@cases("full", [False, True])
def test_embed_layer_normalization(device, full):
    ids = levels(np.uint8, B, S).astype(np.int32)
    tables = normal(128, WIDTH), normal(9, WIDTH), normal(2, WIDTH) if full else None
    inputs = [ids, ids % 2 if full else None, *tables, GAMMA, BETA]
    inputs += [(np.arange(S) < [[S], [2]]).astype(np.int32), ids[:1] % 9] if full else []
    check(device, "EmbedLayerNormalization", inputs, 2 + full, epsilon=0.1)


@cases("skip", [SKIP, SKIP[:1], SKIP[0]], ids=["whole", "one", "matrix"])
@cases(
    ("op", "parameters"),
    [("SkipLayerNormalization", [GAMMA, BETA, BIAS][:count]) for count in (1, 2, 3)]
    + [("SkipSimplifiedLayerNormalization", [GAMMA, BIAS][:count]) for count in (1, 2)],
)
def test_skip_normalization(device, op, parameters, skip):
    check(device, op, [X, skip, *parameters], (0, 3), epsilon=0.1)


IMAGE = normal(B, 4, 6, 7)


@cases(
    ("op", "opset", "inputs", "attributes"),
    [
        ("LayerNormalization", 14, [X, GAMMA, BETA], {"epsilon": 0.1}),
        ("SimplifiedLayerNormalization", 14, [X, GAMMA], {"outputs": 2}),
        ("SimplifiedLayerNormalization", 21, [X, SKIP[0]], {"axis": 1, "epsilon": 0.1}),
        ("ThresholdedRelu", 9, [X], {"alpha": 0.5}),
        ("Affine", 9, [X], {"alpha": 0.5, "beta": 2.0}),
        ("Scale", 9, [X], {"scale": 0.5}),
        ("ScaledTanh", 9, [X], {"alpha": 0.5, "beta": 2.0}),
        ("ParametricSoftplus", 9, [X], {"alpha": 0.5, "beta": 2.0}),
        ("ImageScaler", 9, [IMAGE], {"scale": 0.5, "bias": [1.0, 2.0, 3.0, 4.0]}),
        ("Crop", 9, [IMAGE], {"border": [1, 2, 3, 0]}),
        ("Crop", 9, [IMAGE], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", 9, [X, *map(Stored, ([1], [-1], [2]))], {}),
        ("MeanVarianceNormalization", 8, [IMAGE], {}),
        ("MeanVarianceNormalization", 8, [IMAGE], {"across_channels": 1, "normalize_variance": 0}),
        ("MeanVarianceNormalization", 13, [IMAGE], {"axes": [1, 2]}),
    ],
)
def test_operators_written_into_the_default_domain(device, op, opset, inputs, attributes):
    check(device, op, inputs, domain="", opset=opset, **attributes)


@cases("op", ["MemcpyFromHost", "MemcpyToHost"])
def test_copies_between_providers(device, op):
    assert_agree(ours(device, op, [X], domain=""), [X])


def group_norm(x, activation):
    """Channels last. ONNX Runtime has the fused operators only on a GPU."""
    inputs = [np.moveaxis(x, -1, 1), GAMMA, BETA]
    [y] = theirs("GroupNormalization", inputs, domain="", num_groups=8, epsilon=0.1)
    return np.moveaxis(y / (1 + np.exp(-y)) if activation else y, 1, -1)


@cases("activation", [0, 1])
def test_group_norm(device, activation):
    x, attributes = normal(B, 3, 5, WIDTH), {"groups": 8, "activation": activation, "epsilon": 0.1}
    expected = group_norm(x, activation)
    assert_agree(ours(device, "GroupNorm", [x, GAMMA, BETA], **attributes), [expected])
    inputs = [np.moveaxis(x, -1, 1), GAMMA, BETA]
    first = ours(device, "GroupNorm", inputs, channels_last=0, **attributes)
    assert_agree(first, [np.moveaxis(expected, -1, 1)])
    for skip, bias in [(x[::-1], BIAS), (normal(B, 1, 1, WIDTH), None), (normal(B, WIDTH), BIAS)]:
        total = (
            x + (skip[:, None, None] if skip.ndim == 2 else skip) + (0 if bias is None else bias)
        )
        actual = ours(device, "SkipGroupNorm", [x, GAMMA, BETA, skip, bias], 2, **attributes)
        assert_agree(actual, [group_norm(total, activation), total])


def test_the_fusions_of_diffusion_models(device):
    """ONNX Runtime has these only on a GPU."""
    assert_agree(ours(device, "BiasAdd", [X, BIAS, SKIP]), [X + BIAS + SKIP])
    values, gates = np.split(X + BIAS, 2, -1)
    assert_agree(ours(device, "BiasSplitGelu", [X, BIAS]), [values * theirs("Gelu", [gates])[0]])
    x, w, geometry = (
        IMAGE,
        normal(6, 2, 3, 2),
        {"group": 2, "strides": [2, 1], "pads": [1, 0, 2, 1]},
    )
    [y] = theirs("Conv", [x, w, normal(6)], domain="", **geometry)
    x, w, y = (np.moveaxis(array, 1, -1) for array in (x, w, y))
    assert_agree(ours(device, "NhwcConv", [x, w, normal(6)], **geometry), [y])


@cases(
    ("op", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("FusedMatMul", [X, normal(WIDTH, 3)], {"alpha": 0.5}),
        ("FusedMatMul", [X, SKIP], {"transA": 1}),
        ("FusedMatMul", [BIAS, SKIP], {"transA": 1, "transB": 1}),
        (
            "FusedMatMul",
            [normal(3, 2, 4, 5), normal(5, 2, 4, 6)],
            {"transBatchA": 1, "transBatchB": 1},
        ),
        (
            "FusedMatMul",
            [normal(5, 2, 3), normal(2, 6, 5)],
            {"transBatchA": 1, "transA": 1, "transB": 1},
        ),
    ],
)
def test_fused_operators(device, op, inputs, attributes):
    check(device, op, inputs, **attributes)


@cases(
    ("activation", "parameters"),
    [(name, {}) for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")]
    + [(name, {"alpha": 0.3}) for name in ("LeakyRelu", "Elu", "ThresholdedRelu")]
    + [("HardSigmoid", {"alpha": 0.3, "beta": 0.4}), ("Selu", {"alpha": 0.3, "gamma": 2.0})],
)
def test_fused_gemm(device, activation, parameters):
    attributes = {f"activation_{name}": value for name, value in parameters.items()}
    attributes |= {"activation": activation, "alpha": 0.2, "beta": 2.0, "transB": 1}
    check(device, "FusedGemm", [X[0], SKIP[0], normal(S)], **attributes)


@cases("extra", [[], [normal(6), normal(B, 6, 3, 7)]], ids=["plain", "summed"])
@cases(
    ("activation", "parameters"),
    [(name, None) for name in (None, "Relu", "Tanh", "Sigmoid")]
    + [("LeakyRelu", [0.3]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(device, activation, parameters, extra):
    attributes = {"group": 2, "strides": [2, 1], "pads": [1, 1, 1, 1], "activation": activation}
    inputs = [IMAGE, normal(6, 2, 3, 3), *extra]
    check(device, "FusedConv", inputs, activation_params=parameters, **attributes)


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@cases(
    ("bits", "zeros"),
    [(bits, zeros) for bits in (2, 4, 8) for zeros in ("none", "packed")] + [(4, "float")],
)
@cases(("depth", "block"), [(64, 16), (70, 32)])
def test_mat_mul_n_bits(device, bits, zeros, depth, block):
    blocks = -(-depth // block)
    zero_points = {
        "none": None,
        "packed": Stored(random_bytes(6, -(-blocks * bits // 8))),
        "float": Stored(8 + normal(6, blocks)),
    }
    weights = Stored(random_bytes(6, blocks, block * bits // 8)), Stored(scales(6, blocks))
    inputs = [normal(B, S, depth), *weights, zero_points[zeros], None, normal(6)]
    check(device, "MatMulNBits", inputs, K=depth, N=6, bits=bits, block_size=block)


@pytest.mark.backends("cpu")
def test_mat_mul_n_bits_rounds_as_onnx_runtime_does_where_the_file_allows(device):
    if device.info.instruction_set not in ("avx2", "avx512"):
        pytest.skip("only these have integer kernels")
    inputs = [normal(B, S, 96), Stored(random_bytes(20, 3, 16)), Stored(scales(20, 3))]
    check(device, "MatMulNBits", inputs, K=96, N=20, block_size=32, accuracy_level=4)


def test_mat_mul_n_bits_with_shuffled_blocks(device):
    blocks = np.random.default_rng(0).permutation(np.arange(WIDTH, dtype=np.int32) // 16)
    weights = random_bytes(6, 4, 8), scales(6, 4), 8 + normal(6, 4), blocks
    check(device, "MatMulNBits", [X, *map(Stored, weights)], K=WIDTH, N=6, block_size=16)


INDICES = np.array([[0, 19, -1], [17, 3, -20]])


@cases("bits", [2, 4, 8])
@cases("zeros", [False, True])
def test_gather_packed_bytes(device, bits, zeros):
    inputs = [Stored(random_bytes(20, 48 * bits // 8)), INDICES * [1, 1, 2], Stored(scales(20, 3))]
    inputs += [Stored(random_bytes(20, -(-3 * bits // 8)))] * zeros
    check(device, "GatherBlockQuantized", inputs, bits=bits, block_size=16)


@cases(("code", "low"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
@cases(("gathered", "blocked"), [(0, 1), (1, 0), (-1, 1)])
@cases("zeros", [False, True])
def test_gather_four_bit_types(device, code, low, gathered, blocked, zeros):
    shape = (20, 3) if blocked else (2, 40)
    table, zero = (Stored(random_bytes(*s).astype(int) % 16 + low, code) for s in [(20, 40), shape])
    inputs = [table, INDICES, Stored(scales(*shape)), zero if zeros else None]
    attributes = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16}
    check(device, "GatherBlockQuantized", inputs, **attributes)


@cases("dtype", [np.int8, np.uint8])
@cases("columns", [(), (6,)])
@cases("full", [False, True])
def test_products_of_bytes(device, dtype, columns, full):
    a, b = levels(np.uint8, B, S, WIDTH), levels(dtype, WIDTH, 6)
    a_zero, b_scale, b_zero = np.uint8(60), scales(*columns, seed=1), levels(dtype, *columns)
    check(device, "DynamicQuantizeMatMul", [X, b, b_scale, *[b_zero, normal(6)] * full])
    optional = [a_zero, b_zero, normal(6)] * full
    check(device, "MatMulIntegerToFloat", [a, b, scales(), b_scale, *optional])
    a, b = (a[0].T, b.T) if full else (a[0], b)
    optional = [i32(*range(0, 6000, 1000)), scales() * 9, np.uint8(128)] * full
    inputs = [a, scales(), a_zero, b, b_scale, b_zero, *optional]
    check(device, "QGemm", inputs, alpha=0.5, transA=int(full), transB=int(full))


@cases("dtype", [np.int8, np.uint8])
def test_the_q_linear_family(device, dtype):
    def grid(seed):
        return Stored(scales(seed=seed)), Stored(levels(dtype, seed=seed))

    x, other = ([levels(dtype, 2, 4, 6, 7, seed=seed), *grid(seed)] for seed in (1, 2))
    row, y = [levels(dtype, 7), *grid(4)], grid(3)
    pool = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    for op, inputs, attributes in [
        ("Add", [*x, *row, *y], {}),
        ("Mul", [*x, *other, *y], {}),
        ("LeakyRelu", [*x, *y], {"alpha": 0.3}),
        ("Sigmoid", [*x, *y], {}),
        ("AveragePool", [*x, *y], pool),
        ("AveragePool", [*x, *y], pool | {"count_include_pad": 1, "channels_last": 1}),
        ("AveragePool", [*x, *y], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("GlobalAveragePool", [*x, *y], {}),
        ("GlobalAveragePool", [*x, *y], {"channels_last": 1}),
        ("Concat", [*y, *x, *other], {"axis": -2}),
        ("Where", [IMAGE > 0, *x, *row, *y], {}),
        *[
            (
                "Softmax",
                [*x, Stored(np.float32(1 / 256)), Stored(dtype(np.iinfo(dtype).min))],
                given,
            )
            for given in ({"opset": 13}, {"opset": 13, "axis": 1}, {"opset": 12, "axis": 2})
        ],
    ]:
        model, feed = one_node(f"QLinear{op}", inputs)
        model.graph.node[0].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
        assert_agree(dmlx.from_onnx(model, device).run(feed), session(model).run(None, feed))
    # ONNX Runtime cannot do without the zero points that its definition calls optional.
    explicit = theirs("QLinearSigmoid", [*x[:2], dtype(0), y[0], dtype(0)])
    assert_agree(ours(device, "QLinearSigmoid", [*x[:2], None, y[0]]), explicit)
    filters = [levels(dtype, 3, 7, 2, 2), scales(3) / 8, np.zeros(3, dtype)]
    check(device, "QLinearConv", [*x, *filters, *y, i32(5, 600, -70)], channels_last=1)
    along_channels = [scales(4), levels(dtype, 4)]
    check(device, "QuantizeLinear", [IMAGE, *along_channels], axis=1)
    check(device, "DequantizeLinear", [x[0], *along_channels], axis=1)


@cases(("direction", "count"), [("forward", 1), ("reverse", 1), ("bidirectional", 2)])
@cases(("dtype", "columns"), [(np.int8, (32,)), (np.uint8, ())])
@cases("full", [False, True])
def test_dynamic_quantize_lstm(device, direction, count, dtype, columns, full):
    weights = [levels(dtype, count, depth, 32) for depth in (6, 8)]
    zero = np.full((count, *columns), 64 * (dtype == np.uint8), dtype)
    factors = [scales(count, *columns, seed=seed) / 2 for seed in range(2)]
    states = [normal(count, B, 8, seed=seed) / 2 for seed in range(2)]
    # Backwards, ONNX Runtime starts all sequences together, so other states would share a grid.
    lengths = i32(S, 3) if direction == "forward" else i32(S, S)
    optional = [normal(count, 64), lengths, *states, normal(count, 24)] if full else [None] * 5
    x, attributes = normal(S, B, 6), {"direction": direction, "hidden_size": 8}
    node = "DynamicQuantizeLSTM", [x, *weights, *optional, factors[0], zero, factors[1], zero], 3
    check(device, *node, **attributes)


def test_q_linear_reduce_mean(device):
    """ONNX Runtime defines it, but has no kernel."""
    x = levels(np.uint8, 4, 7, 3)
    inputs = [x, np.float32(0.5), np.uint8(9), np.float32(0.25), np.uint8(20)]
    expected = np.rint((x.mean(1) - 9) * 2 + 20).astype(np.uint8)
    assert_agree(ours(device, "QLinearReduceMean", inputs, axes=[1], keepdims=0), [expected])


HEAD_COUNTS = {"num_heads": HEADS, "kv_num_heads": 2}


@cases(
    ("op", "inputs", "attributes", "reason"),
    [
        ("Gelu", [X], {"novel": 1}, "its attribute 'novel' is not implemented"),
        ("Gelu", [X, X], {}, "its input 1 is not implemented"),
        ("Attention", [X, X], {}, "it lacks the attribute 'num_heads'"),
        ("Attention", [X, X], {"num_heads": 1, "do_rotary": 1}, "do_rotary is 1"),
        ("GroupQueryAttention", [X] * 7, HEAD_COUNTS | {"k_quant_type": "PER_TENSOR"}, "k_quant"),
        ("FusedConv", [X, X], {"activation": "Novel"}, "activation is 'Novel'"),
        ("BeamSearch", [X], {}, "not implemented"),
        ("Conv", [X], {"domain": "com.microsoft.nchwc"}, "one kind of machine"),
        ("ZipMap", [X], {"domain": "ai.onnx.ml"}, "leaves out the classical models"),
        ("StringConcat", [X], {"domain": ""}, "leaves out strings"),
    ],
)
def test_what_is_not_honoured_is_refused_on_loading(op, inputs, attributes, reason):
    with pytest.raises(dmlx.UnsupportedError, match=f"{op} 'node': .*{reason}"):
        dmlx.from_onnx(one_node(op, inputs, **attributes)[0], "cpu")


def test_an_output_for_training_is_refused():
    with pytest.raises(dmlx.UnsupportedError, match="its output mean"):
        ours("cpu", "SkipLayerNormalization", [X, SKIP, GAMMA], 2)


def test_refusals_are_grouped_by_operator():
    chain = " ".join(f"v{i + 1} = other.Step(v{i})" for i in range(243))
    with pytest.raises(dmlx.UnsupportedError) as error:
        dmlx.from_onnx(parse(f"g (float v0) => (float y) {{ {chain} y = other.End(v243) }}"), "cpu")
    assert str(error.value).splitlines()[1:] == [
        "  other::Step (243 in all, the first 'v1'): no such operator",
        "  other::End 'y': no such operator",
    ]


def test_onnx_runtimes_own_format_is_named():
    with pytest.raises(dmlx.UnsupportedError, match="ONNX Runtime's own format"):
        dmlx.from_onnx(b"\x14\0\0\0ORTM" + bytes(32), "cpu")
