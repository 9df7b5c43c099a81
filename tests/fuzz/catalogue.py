"""A line for each operator that the generator's own rules leave out.

A line is an f-string. `x` has the shape `shape`; `axis` is one of its axes, of size `n`; `y`
broadcasts to it; `d` counts its spatial axes. `leaf(*sizes)` is a new operand of its type, and
`plain` one without special values. `small(x)` is `x`, if the reference's loops would be quick.
`roomy(x)` is `x`, if it can double without overflow.
"""

import numpy as np

from .builder import least
from .values import Line


def _each(template, names):
    return [template.replace("$", name) for name in names.split()]


ANY_RANK, SOME_AXES, MATRICES = range(7), range(1, 7), range(2, 7)

# (kind, ranks, whether it takes only floats, lines)
CATALOGUE = [
    ("ieee", ANY_RANK, False, [
        *_each("np.$({x})", "negative positive absolute square"),
        *_each("np.$({x}, {y})", "add subtract multiply"),
    ]),
    ("ieee", ANY_RANK, True, ["np.fabs({x})", "np.copysign({x}, {leaf(*shape, plain=True)})"]),
    ("pick", ANY_RANK, True, [
        *_each("np.$({x}, {y})", "fmax fmin"),
        *_each("nn.$({x})", "relu6 hardtanh"),
        "np.nan_to_num({x}, nan=1, posinf=2, neginf=-3)",
    ]),
    ("smooth", ANY_RANK, True, [
        *_each("np.$({x})", "sqrt expm1 log log1p cos tan arcsin arccos arctan sinh cosh arcsinh"),
        *_each("np.$({x})", "arccosh arctanh cbrt exp2 log2 log10 deg2rad rad2deg reciprocal"),
        *_each("nn.$({x})", "rsqrt elu celu selu softplus logsigmoid hardsigmoid mish softsign"),
        *_each("nn.$({x})", "softshrink tanhshrink"),
        *_each("np.$({x}, {y})", "divide hypot logaddexp arctan2 power"),
        *_each("np.$({x}, {number})", "divide hypot logaddexp arctan2"),
        *_each("np.$({number}, {x})", "divide logaddexp arctan2 power"),
        "nn.gelu({x}, 'tanh')",
    ]),
    ("step", ANY_RANK, False, [
        *_each("np.$({x})", "ceil trunc rint round isnan isinf isfinite logical_not invert"),
        *_each("np.$({x}, {y})", "equal not_equal less less_equal greater greater_equal"),
        *_each("np.$({x}, {y})", "logical_and logical_or logical_xor floor_divide remainder fmod"),
        *_each("np.$({x}, {y})", "bitwise_and bitwise_or bitwise_xor left_shift right_shift"),
        *_each("np.$({x}, {number})", "equal less floor_divide remainder fmod"),
        "np.bitwise_count({x})", "np.divmod({x}, {y})[1]",
    ]),
    ("step", ANY_RANK, True, [
        "np.signbit(np.where(np.isnan({x}), 1, {x}))", "np.heaviside({x}, {y})",
        "np.isclose({x}, {y}, 0, 0.25)", "nn.hardshrink({x})", "nn.threshold({x}, 0.5, -1.0)",
        "nn.quantize(np.nan_to_num({x}), 0.25, np.int8(3))",
    ]),
    ("move", ANY_RANK, False, [
        "np.ravel({x})", "np.expand_dims({x}, -1)", "np.squeeze({x}[None], 0)",
        "np.reshape({x}, (1, -1))", "np.transpose({x})", "np.broadcast_arrays({y}, {x})[0]",
        "np.zeros_like({x})", "np.ones_like({x})", "np.full_like({x}, 3)",
        "np.stack([{x}, {leaf(*shape)}], -1)", "np.hstack([{x}, {x}])", "np.vstack([{x}, {x}])",
        "np.tile({x}, 2)", "np.astype({x}, {x}.dtype)",
    ]),
    ("move", SOME_AXES, False, [
        "np.flip({x}, {axis})", "np.moveaxis({x}, {axis}, 0)", "np.swapaxes({x}, {axis}, -1)",
        "np.roll({x}, {pick(1, -2, 5)}, {axis})", "np.repeat({x}, 2, {axis})",
        "np.split(np.repeat({x}, 2, {axis}), 2, {axis})[1]",
        "np.array_split({x}, {pick(2, 3, [1])}, {axis})[1]", "np.unstack({x}, axis={axis})[-1]",
        "np.pad({x}, (1, 2), '{pick(WRAP, SYMMETRIC)}')",
        "np.take_along_axis({x}, {index(*resized(2))}, {axis})",
        "nn.gather({x}, {axis}, {index(*resized(3))})",
        "nn.gather_nd(np.moveaxis({x}, {axis}, 0), {index(size(), 1)})",
        "nn.embedding({index(size())}, np.moveaxis({x}, {axis}, 0).reshape({n}, -1))",
        "nn.scatter({x}, {axis}, {index(*resized(1))}, {leaf(*resized(1))})",
        "nn.update_slice({x}, {leaf(*resized(1))}, {index()}, {axis})",
        "nn.index_put({x}, np.s_[::2], {leaf()})", "nn.as_strided({x}, (2, 2), (1, 1))",
    ]),
    ("move", MATRICES, False, [
        "np.matrix_transpose({x})", "np.diagonal({x}, {pick(0, 1, -2)})",
        "np.tril({x}, {pick(0, -1)})", "np.triu({x}, {pick(0, 2)})", "nn.flatten({x}, 1)",
    ]),
    ("pick", SOME_AXES, False, ["nn.sort({x}, {axis})", "nn.topk({x}, {pick(1, 2)}, {axis})[0]"]),
    ("grid", SOME_AXES, False, [
        "np.ptp({x}, {axis})", "np.diff({x}, axis={axis})",
        "nn.scatter_add({x}, {axis}, {index(*resized(3))}, {leaf(*resized(3))})",
        "nn.scatter_nd(np.moveaxis({x}, {axis}, 0), {index(2, 1)}, "
        "np.moveaxis({leaf(*resized(2))}, {axis}, 0), reduce='add')",
    ]),
    ("step", SOME_AXES, False, [
        *_each("np.$({x}, {axis})", "all count_nonzero argmin"),
        "nn.one_hot(np.argmax({x}, {axis}), 3)", "nn.bitcast({x} > 0, np.uint8)",
    ]),
    ("smooth", SOME_AXES, True, [
        *_each("np.$({x}, {axis})", "var std"),
        *_each("np.$(np.clip({x}, -1, 1), {axis})", "prod cumprod"),
        *_each("nn.$({x}, {axis})", "log_softmax softmin logsumexp"),
        "np.var({x}, {axis}, ddof=1)", "np.linalg.vector_norm({x}, axis={axis}, ord={pick(1, 2)})",
        "nn.normalize({x}, 2.0, {axis}, 0.5)", "nn.glu(np.repeat({x}, 2, {axis}), {axis})",
        "nn.rotary_embedding({x}, {leaf(*shape[-2:-1], 1)}, {leaf(*shape[-2:-1], 1)})",
        "nn.dequantize({leaf(*shape, dtype='int8')}, {leaf()}, np.int8(3)) + {x}",
        *_each("np.$({x}, {leaf(shape[-1])})", "dot inner vecdot matmul"),
        "np.outer({x}, {leaf(2)})", "np.tensordot({x}, {leaf(n, 3)}, ({axis}, 0))",
        "np.einsum('...a,ba->b...', {x}, {leaf(size(), shape[-1])})",
    ]),
    ("smooth", SOME_AXES, True, [
        # NumPy subtracts neighbours, which overflows between nan_to_num's default limits.
        "np.median({x}, {axis})",
        "np.quantile(np.nan_to_num({x}, posinf=9, neginf=-9), 0.25, {axis})",
        "np.percentile(np.nan_to_num({x}, posinf=9, neginf=-9), 75, {axis})",
        "np.average({x}, {axis}, abs({plain(n)}) + 1)",
        "np.interp(np.nan_to_num({x}), [-1, 0, 2], {plain(3)})",
    ]),
    ("step", SOME_AXES, True, [
        "np.searchsorted(np.sort({x}.ravel()), {leaf(size())})",
        "np.bincount(({x} > 0).ravel() * 2, minlength=3)[:3]", "np.histogram({x}, 4, (-2, 2))[0]",
    ]),
    ("step", SOME_AXES, False, [
        "np.nonzero({x} > 0)[-1]", "np.flatnonzero({x})", "np.argwhere({x} > 0)", "{x}[{x} > 0]",
        "np.compress({leaf(n, dtype=bool)}, {x}, {axis})", "np.extract({x} < 1, {x})",
        "np.unique({x}, return_counts=True)[{pick(0, 1)}]",
        "{x} * 0 + nn.arange({x}.shape[-1]).astype({x}.dtype)",
        "nn.cond(({x} > 1).any(), lambda v: v[::-1], lambda v: v[1:], {x})",
        "nn.while_loop(lambda v: (v < 0).any(), lambda v: abs(v) // 2, np.clip({x}, -4, 4))",
        "nn.scan(lambda s, v: (np.maximum(s, v), s - v), {leaf(*shape[1:])}, {x})[{pick(0, 1)}]",
    ]),
    ("step", [1], True, [
        "nn.nms(np.tile({plain(n, 2)}, 2) + np.float32([0, 0, 1, 1]), np.nan_to_num({x}), 0.3)",
    ]),
    ("pick", [1, 2], False, ["np.diag({x}, {pick(0, 1)})"]),
    ("smooth", [1], True, [
        *_each("np.$({x}, {plain(pick(2, 3))}, '{pick(*OVERLAPS)}')", "convolve correlate"),
    ]),
    ("smooth", [2], True, ["np.cov({x})", "np.corrcoef({x})"]),
    ("smooth", MATRICES, True, [
        *_each("np.linalg.$({definite()})", "inv det cholesky"),
        "np.linalg.solve({definite()}, {plain(2)})",
    ]),
    ("grid", MATRICES, False, [
        "np.trace({x})",
        "nn.matmul_integer(({x} > 0).astype(np.uint8), {leaf(shape[-1], 3, dtype='int8')}, 1)",
    ]),
    ("smooth", MATRICES, True, [
        "nn.prelu({x}, {leaf(shape[1], plain=True)})", "nn.local_response_norm({x}, 3)",
        "nn.batch_norm({x}, {leaf(shape[1])}, abs({leaf(shape[1])}), {leaf(shape[1])}, "
        "{leaf(shape[1])}, eps={pick(0, 0.5)})",
        "nn.group_norm({x}, 1, {leaf(shape[1])}, {leaf(shape[1])}, 0.5)",
        "nn.layer_norm({x}, {x}.shape[1:], {leaf(*shape[1:])}, {leaf(*shape[1:])}, 0.5)",
    ]),
    ("smooth", [3], True, [
        f"nn.{name}({{small(x)}}, {{plain({gates * 2}, shape[2])}}, {{plain({gates * 2}, 2)}}, "
        "batch_first=True)[0]"
        for name, gates in (("rnn", 1), ("gru", 3), ("lstm", 4))
    ]),
    ("smooth", [3, 4, 5], True, [
        "nn.instance_norm({x}, eps=0.5)",
        "nn.conv{d}d({small(x)}, {plain(2, shape[1], *[2] * d)}, {leaf(2)}, {pick(1, 2)}, 1, "
        "{pick(1, 2)})",
        "nn.conv_transpose{d}d({small(x)}, {plain(shape[1], 2, *[pick(1, 2, 3)] * d)}, {leaf(2)}, "
        "{pick(1, 2, 2, 3)}, {pick(0, 1)}, dilation={pick(1, 1, 2)})",
        "nn.avg_pool{d}d({small(x)}, 3, {pick(1, 2, 3)}, 1, {pick(True, False)}, "
        "{pick(True, False)})",
        "nn.lp_pool{d}d({small(x)}, 2, 2)", "nn.adaptive_avg_pool{d}d({small(x)}, {pick(1, 2, 3)})",
        "nn.interpolate({small(x)}, scale_factor={pick(0.5, 2)}, mode='{LINEAR[d - 1]}')",
        "nn.interpolate({small(x)}, {pick(1, 3, 5)}, mode='{LINEAR[d - 1]}', align_corners=True)",
        "nn.grid_sample({small(x)}, {plain(shape[0], *[2] * d, d)}, 'bilinear', '{pick(*EDGES)}')",
    ]),
    ("pick", [3, 4, 5], True, [
        "nn.max_pool{d}d({small(x)}, {pick(2, 3)}, {pick(1, 2, 3)}, 1, 1, {pick(True, False)})",
        "nn.adaptive_max_pool{d}d({small(x)}, {pick(1, 2, 3)})",
        "nn.interpolate({small(x)}, scale_factor={pick(2, 3, 0.5, 1.5, 0.7, 1 / 3)})",
        "nn.interpolate({small(x)}, {pick(1, 4, 7)}, mode='{pick(*NEAREST)}')",
    ]),
    ("step", [3, 4, 5], True, [
        "nn.max_pool{d}d({small(x)}, 3, 2, 1, 1, {pick(True, False)}, True)[1]",
        "nn.adaptive_max_pool{d}d({small(x)}, {pick(1, 2, 3)}, True)[1]",
        "nn.max_unpool{d}d(*nn.max_pool{d}d({small(x)}, 2, return_indices=True), 2)",
        "nn.conv_integer(({small(x)} > 0).astype(np.uint8), "
        "{leaf(2, shape[1], *[2] * d, dtype='int8')}, 1, padding=1)",
    ]),
    ("smooth", [4], True, [
        # A cubic overshoots, by less than twice, after whichever axis is resized first.
        "nn.interpolate({roomy(small(x))}, scale_factor={pick(0.5, 2)}, mode='bicubic', "
        "antialias={pick(True, False)})",
        "nn.interpolate({small(x)}, {pick(1, 2, 4)}, mode='bilinear', antialias=True)",
        "nn.fold(nn.unfold({small(x)}, 2, 1, 1), {x}.shape[2:], 2, 1, 1)",
        "nn.affine_grid({plain(shape[0], 2, 3)}, {x}.shape)",
    ]),
    ("move", [4], False, [
        "nn.unfold({small(x)}, 2, {pick(1, 2)}, 1, {pick(1, 2)})",
        "nn.pixel_shuffle(np.repeat({x}, 4, 1), 2)",
        "nn.pixel_unshuffle(np.tile({x}, (2, 2)), 2)",
    ]),
]  # fmt: skip

_WORDS = {
    "WRAP": "wrap",
    "SYMMETRIC": "symmetric",
    "LINEAR": ("linear", "bilinear", "trilinear"),
    "NEAREST": ("nearest", "nearest-exact"),
    "OVERLAPS": ("full", "same", "valid"),
    "EDGES": ("zeros", "border", "reflection"),
}


def catalogued(b, x, shape, dtype):
    lines = [
        (template, kind)
        for kind, ranks, floats_only, templates in CATALOGUE
        if len(shape) in ranks and (dtype.kind == "f" or not floats_only)
        for template in templates * (1 if len(ranks) > 3 else 3)
    ]
    return filled_in(b, x, *b.rng.choice(lines))


def filled_in(b, x, template, kind):
    shape, own = b.shape_of(x), b.dtype_of(x)
    axis = b.rng.randrange(max(len(shape), 1))
    n = shape[axis] if shape else 1

    def small(name):
        b.require_windows(shape)
        return name

    def roomy(name):
        if any(v.sizes().max(initial=0) > np.finfo(own).max / 2 for v in b.values[name]):
            raise ValueError("may overflow on the way")
        return name

    scope = _WORDS | {
        "x": x,
        "y": b.partner(shape, own) if "{y}" in template else None,
        "number": b.number(own),
        "shape": shape,
        "axis": axis,
        "n": n,
        "d": len(shape) - 2,
        "size": b.size,
        "definite": lambda: f"np.float32([[2, 1], [1, 2]]) + np.isfinite({x}[..., :1, :1])",
        "small": small,
        "roomy": roomy,
        "pick": lambda *choices: b.rng.choice(choices),
        "resized": lambda size: [size if a == axis else m for a, m in enumerate(shape)],
        "leaf": lambda *sizes, dtype=own, plain=False: b.leaf(sizes, dtype, plain=plain),
        "plain": lambda *sizes: b.leaf(sizes, own, 0.8, -4, 4, plain=True),
        "index": lambda *sizes: b.leaf(sizes, "int64", low=0, high=least(n) - 1),
    }
    return Line(eval(f'f"""{template}"""', scope), kind)
