import numpy as np

from .cases import FLOATS, case, check, each, f16, f32, floats, layer, of, summed

INF = np.inf
WIDTHS = [1, 7, 16, 33, 257, 1025, 9000]
ALTERNATING = np.tile(np.array([512, -512], np.float16), (2, 384))
POSITIVE = f32(6).within(0.5, 2)

SOFTMAXES = [
    *[case("nn.softmax(x, -1)", f32(3, n), ulps=32) for n in [0, *WIDTHS]],
    *[case(f"nn.softmax(x, {axis})", f32(5, 18, 9), ulps=16) for axis in (0, 1)],
    *[summed("nn.softmax(x, 1), nn.log_softmax(x, 1)", of(t, 4, 37)) for t in FLOATS],
    summed("nn.softmax(x, 1)", floats([1e4, 0, 1e4], [-1e30, -1e30, -1e30], [-INF, 1, -INF])),
    summed("nn.softmax(x, 1)", floats([-INF, -INF], [np.nan, 0], [INF, 0], [0, 0])),
    case("nn.log_softmax(x, 1)", floats([0, -200, -1e4], [-INF, 5, 5]), ulps=8, floor=1),
    summed("nn.softmax(x, 0)", f16(4000).within(5.9e4, 6e4)),
    summed("nn.softmax(x.T * 0.5 + y, -1) * 2, nn.softmin(x, 0)", f32(17, 5), f32(17)),
]

NORMS = [
    case("nn.layer_norm(x, (768,)), nn.rms_norm(x, (768,))", ALTERNATING),
    case("nn.group_norm(x, 1), nn.instance_norm(x)", ALTERNATING[None]),
    summed("nn.normalize(x), nn.local_response_norm(x[None], 2)", ALTERNATING),
    *[
        summed(f"nn.layer_norm(x, ({n},)), nn.rms_norm(x, ({n},), eps=1e-6)", f32(3, n))
        for n in WIDTHS
    ],
    *[
        summed("nn.layer_norm(x, (37,)), nn.rms_norm(x, (37,), eps=0.1)", of(t, 2, 37))
        for t in FLOATS
    ],
    # The mean is known to 2**-24 of 1000, and the deviation is 0.3; a one-pass variance fails.
    summed("nn.layer_norm(x, (64,))", f32(2, 64).within(1000, 1001), ulps=4096),
    case("nn.layer_norm(x, (4,))", floats([3, 3, 3, 3], [0, 0, 0, 0], [1, np.nan, 1, 1])),
    *layer("nn.layer_norm(x, (3, 5), y, z, 0.01)", f32(2, 4, 3, 5), f32(3, 5), f32(3, 5)),
    *layer("nn.layer_norm(x + x[0], (24,), y, z)", f32(2, 5, 24), f32(24), f32(24)),
    *layer("nn.rms_norm(x.T, (9,), y, 1e-5)", f32(9, 4), f32(9)),
    *layer(
        "nn.batch_norm(x, y, z, u, v, eps=0.1)", f32(2, 6, 3, 5), f32(6), POSITIVE, f32(6), f32(6)
    ),
    *layer("nn.batch_norm(x, y, z)", f16(4, 6), f16(6), f16(6).within(0.5, 2)),
    *layer("nn.group_norm(x, 3, y, z)", f32(2, 6, 3, 5), f32(6), f32(6)),
    *layer("nn.instance_norm(x, weight=y, bias=z)", f32(2, 6, 11), f32(6), f32(6)),
    summed("nn.instance_norm(x, y, z, use_input_stats=False)", f32(2, 6, 3), f32(6), POSITIVE),
    summed("nn.normalize(x), nn.normalize(x, 1.0, -1), nn.normalize(x * 0)", f32(3, 4, 5)),
    summed(
        "nn.local_response_norm(x, 5), nn.local_response_norm(x, 2, 0.5, 0.6, 2.0)", f32(2, 7, 3, 2)
    ),
]


def attention(options, q, k, v=None, *mask, dtype="float32", **more):
    source = f"nn.scaled_dot_product_attention(x, y, z, {options})"
    return summed(source, of(dtype, *q), of(dtype, *k), of(dtype, *v or k), *mask, ulps=32, **more)


BLIND_ROW = np.array([[True, False, True], [False, False, False]])
LATE_KEYS = np.arange(150) >= 140
ATTENTION = [
    *[attention("", (2, 3, 9, 16), (2, 3, 11, 16), dtype=t) for t in FLOATS],
    attention("", (1, 2, 65, 64), (1, 2, 130, 64)),
    attention("scale=0.3", (2, 5, 7), (2, 3, 7), (2, 3, 10)),
    attention("", (1, 1), (1, 1)),
    attention("", (2, 3, 2, 4, 8), (3, 1, 5, 8)),
    attention("is_causal=True", (1, 2, 70, 32), (1, 2, 70, 32)),
    attention("is_causal=True", (1, 2, 33, 32), (1, 2, 33, 32), dtype="float16"),
    attention("is_causal=True", (1, 1, 3, 8), (1, 1, 7, 8)),
    attention("is_causal=True", (1, 1, 7, 8), (1, 1, 3, 8)),
    attention("enable_gqa=True", (2, 6, 5, 8), (2, 2, 9, 8)),
    attention("u, enable_gqa=True", (1, 9, 1, 64), (1, 3, 150, 64), None, LATE_KEYS[None]),
    attention("u", (2, 3, 20, 8), (2, 3, 150, 8), None, LATE_KEYS[None], fixed="u"),
    attention("u", (2, 3, 5, 8), (2, 3, 6, 8), None, f32(2, 1, 1, 6)),
    attention("u", (2, 3, 5, 8), (2, 3, 6, 8), None, f32(3, 5, 6)),
    attention("u", (1, 2, 2, 4), (1, 2, 3, 4), None, BLIND_ROW),
    attention("u", (1, 2, 2, 4), (1, 2, 3, 4), None, BLIND_ROW, dtype="float16"),
    attention("u, is_causal=True", (1, 2, 5, 4), (1, 2, 5, 4), None, f32(5, 5), torch=False),
    attention("", (1, 2, 3, 4), (1, 2, 0, 4)),
    summed(
        "nn.scaled_dot_product_attention(x, x, y)", np.full((2, 64), 200, np.float16), f16(2, 8)
    ),
    summed(
        "nn.scaled_dot_product_attention(*x.transpose(2, 0, 3, 1, 4)).swapaxes(1, 2)",
        f32(2, 7, 3, 2, 8),
    ),
    summed("nn.rotary_embedding(x, y, z)", f32(2, 3, 5, 8), f32(5, 4), f32(5, 4)),
    summed("nn.rotary_embedding(x, y, z, interleaved=True)", f32(2, 5, 9), f32(5, 3), f32(5, 3)),
]


def recurrent(name, gates, options="", *more):
    shapes = [(4, 3, 5), (gates * 6, 5), (gates * 6, 6), (gates * 6,), (gates * 6,)]
    operands = [f32(*shape).within(-0.7, 0.7) for shape in shapes]
    return summed(
        f"nn.{name}(x, y, z, u, v, {options})",
        *operands,
        *more,
        ulps=32,
        fixed="yzuv",
        torch="lengths" not in options,
    )


STEPS = np.array([4, 0, 2], np.int32)
RECURRENT = [
    recurrent("rnn", 1),
    recurrent("rnn", 1, "nonlinearity='relu', batch_first=True"),
    recurrent("gru", 3, "hx=w", f32(3, 6)),
    recurrent("gru", 3, "lengths=w", STEPS),
    recurrent("lstm", 4, "hx=(w, s)", f32(3, 6), f32(3, 6)),
    recurrent("lstm", 4, "reverse=True, lengths=w", STEPS),
]


@each(SOFTMAXES)
def test_softmax(case, device):
    check(case, device)


@each(NORMS)
def test_norms(case, device):
    check(case, device)


@each(ATTENTION)
def test_attention(case, device):
    check(case, device)


@each(RECURRENT)
def test_recurrent(case, device):
    check(case, device)
