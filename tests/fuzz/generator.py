"""Draws random recipes. A rule proposes a line, which is kept if NumPy can evaluate it reliably."""

import contextlib
import math
import re
import warnings

import numpy as np

from .builder import DTYPES, Builder, Varying, least
from .catalogue import catalogued
from .recipe import Recipe
from .values import Line

# What a line raises if NumPy does not take it, or if its result would be unreliable.
REJECTIONS = (ValueError, TypeError, IndexError, ArithmeticError, RuntimeWarning)
# {n} is a Python number.
_UNARY = {
    "ieee": ["-{}", "abs({})", "np.square({})", "{} + 0", "{} * 1", "{} * 0", "2 * {}", "{} + 1",
             "1 - {}", "np.power({}, 2)", "{} + {n}", "{n} - {}", "{} * {n}"],
    "pick": ["nn.relu({})", "np.clip({}, 0, 6)", "np.maximum({}, {n})", "np.minimum({n}, {})"],
    "smooth": ["np.tanh({})", "np.exp({})", "np.sin({})",
               "np.sqrt(abs({}) + 1)", "{} / 3", "{} * 0.3", "{} / {n}"],
    "step": ["np.floor({})", "np.sign({})", "{} > 0", "~{}", "{} // 2", "{} % 3", "{} >> 1"],
}  # fmt: skip
_BINARY = {
    "ieee": ["{} + {}", "{} + {}", "{} - {}", "{} * {}"],
    "pick": ["np.maximum({}, {})", "np.minimum({}, {})"],
    "smooth": ["{} / (abs({}) + 1.0)", "np.tanh({}) * {}"],
    "step": ["{} < {}", "{} == {}", "{} >= {}", "{} // {}", "{} % {}", "{} & {}", "{} ^ {}"],
}
_ACTIVATIONS = [
    "nn.sigmoid({})",
    "nn.silu({})",
    "nn.gelu({})",
    "nn.hardswish({})",
    "nn.leaky_relu({})",
]
_REDUCTIONS = {"sum": "grid", "max": "pick", "min": "pick", "mean": "smooth", "any": "step"}
_HIDING = ["-np.inf", "-np.inf", "np.finfo('{}').min", "-1e4"]


def _from_table(b, table, *operands):
    kind = b.rng.choice(["ieee", "ieee", "ieee", "pick", "smooth", "smooth", "step"])
    return Line(b.rng.choice(table[kind]).format(*operands, n=b.number()), kind)


def _unary(b, x, shape, dtype):
    return _from_table(b, _UNARY, x)


def _binary(b, x, shape, dtype):
    return _from_table(b, _BINARY, *b.rng.sample([x, b.partner(shape, dtype)], 2))


def _where(b, x, shape, dtype):
    condition = b.partner(shape, np.dtype(bool))
    choices = b.rng.sample([x, b.partner(shape, dtype), b.number(dtype)], 2)
    if b.dtype_of(condition).kind != "b" or x not in choices:
        return Line(f"np.where({condition} != 0, {x}, {b.partner(shape, dtype)})", "step")
    return Line(f"np.where({condition}, {', '.join(choices)})", "ieee")


def _cast(b, x, shape, dtype):
    target = np.dtype(b.rng.choice(DTYPES))
    if dtype.kind == "f" and target.kind in "iu":  # out of range, the value is unspecified
        return Line(f"np.clip(np.nan_to_num({x}), 0, 100).astype('{target}')", "step")
    return Line(f"{x}.astype('{target}')", "ieee" if target.kind == "f" else "step")


def _view(b, x, shape, dtype):
    rng, rank = b.rng, len(shape)
    halves = [not isinstance(n, Varying) and n % 2 == 0 and rng.random() < 0.5 for n in shape]
    factors = [
        f for n, half in zip(shape, halves, strict=True) for f in ([2, n // 2] if half else [n])
    ]
    cut = rng.randint(0, len(factors))
    keys = [
        rng.choice([":", ":", "::-1", "1:", "::2", ":-1", "-1:0:-2", "0", "None, :"]) for _ in shape
    ]
    sources = [
        f"{x}.transpose({rng.sample(range(rank), rank)})",
        f"{x}.transpose({rng.sample(range(rank), rank)})",
        f"{x}.reshape({rng.sample(factors, len(factors))})",
        f"{x}.reshape({[*factors[:cut], math.prod(factors[cut:])]})",
        f"{x}[{', '.join(keys) or None}]",
        f"{x}[{', '.join(keys) or None}]",
        f"np.broadcast_to({x}, {[rng.choice([1, 3]) if n == 1 else n for n in [1, *shape]]})",
    ]
    return Line(rng.choice(sources), "move")


def _movement(b, x, shape, dtype):
    rng, axis = b.rng, b.rng.randrange(len(shape))
    size, count = least(shape[axis]), rng.randint(1, 5)
    resized = [count if a == axis else n for a, n in enumerate(shape)]
    match rng.randrange(5):
        case 0:
            parts = rng.sample([x, x, b.leaf(resized, dtype)], rng.randint(2, 3))
            return Line(f"np.concatenate([{', '.join(parts)}], {axis})", "move")
        case 1:
            widths = [(rng.choice([0, 0, 1, 2]), rng.choice([0, 0, 1])) for _ in shape]
            mode = rng.choice(
                ["'constant'", f"constant_values={b.number(dtype)}", "'reflect'", "'edge'"]
            )
            return Line(f"np.pad({x}, {widths}, {mode})", "move")
        case 2:
            index = b.leaf(b.shape(rng.randint(0, 1)), "int32", low=-size, high=size - 1)
            return Line(f"np.take({x}, {index}, {axis})", "move")
        case 3:
            index = b.given(np.array(rng.sample(range(size), count)))
            return Line(f"nn.index_copy({x}, {axis}, {index}, {b.leaf(resized, dtype)})", "move")
    index = b.leaf([count], "int64", low=0, high=size - 1)
    return Line(f"nn.index_add({x}, {axis}, {index}, {b.leaf(resized, dtype)})", "grid")


def _reduction(b, x, shape, dtype):
    name, kind = b.rng.choice(list(_REDUCTIONS.items()))
    axes = tuple(b.rng.sample(range(len(shape)), b.rng.randint(1, min(len(shape), 2))))
    return Line(f"{x}.{name}({axes}, keepdims={b.rng.random() < 0.5})", kind)


def _along_axis(b, x, shape, dtype):
    axis = b.rng.randrange(len(shape))
    lines = [Line(f"{x}.cumsum({axis})", "grid"), Line(f"{x}.argmax({axis})", "step")]
    return b.rng.choice([*lines, Line(f"nn.argsort({x}, {axis})", "step")])


def _layer(b, x, shape, dtype):
    """With the norms' and GELU's spelled-out forms, which the passes recognise."""
    last = shape[-1]
    centred = f"({x} - {x}.mean(-1, keepdims=True))"
    sources = [
        b.rng.choice(_ACTIVATIONS).format(x),
        f"nn.softmax({x}, {b.rng.choice([-1, b.rng.randrange(len(shape))])})",
        f"nn.layer_norm({x}, ({last},), eps=0.5)",
        f"nn.rms_norm({x}, ({last},), eps=0.5)",
        f"{centred} / np.sqrt(({centred} ** 2).mean(-1, keepdims=True) + 0.5)",
        f"{x} * 0.5 * (1 + nn.erf({x} / {math.sqrt(2)}))",
    ]
    return Line(b.rng.choice(sources), "smooth")


def _matmul(b, x, shape, dtype):
    batch = list(shape[:-2]) if b.rng.random() < 0.3 else []
    [n] = b.shape(1)
    match b.rng.randrange(5):
        case 0:
            source = f"{x} @ {x}.mT"
        case 1:
            source = f"{b.leaf([*batch, n, shape[-2]], dtype)} @ {x}"
        case 2:
            source = f"nn.linear({x}, {b.leaf([n, shape[-1]], dtype, 0.8)}, {b.leaf([n], dtype)})"
        case _:
            source = f"{x} @ {b.leaf([*batch, shape[-1], n], dtype, 0.7)}"
    return Line(source, "smooth")


@np.errstate(all="ignore")
def _require_fixed_meaning(b, x, k, added, source):
    """Refuses the spelled-out attention whose result docs/limits.md leaves open."""
    for queries, keys, mask in zip(*[b.values[name] for name in (x, k, added)], strict=True):
        # The guard would hide from `evaluate` the NaN of a score that overflows in some orders.
        reach = (queries.sizes() @ keys.sizes().mT).max(initial=0)
        if "isnan" in source and reach > np.finfo(queries.dtype).max:
            raise ValueError("a score may overflow")
        hidden = (mask.array <= -1e30) & ~np.isfinite(queries.array @ keys.array.mT)
        if f"+ {added})" in source and re.search(r"where\(v\d", source) and hidden.any():
            raise ValueError("beside a mask that selects, the added one may hide a score")


def _attention(b, x, shape, dtype):
    """Values are finite under a mask: whether a hidden one is read is left open."""
    keys, rng = [*shape[:-2], b.size(), shape[-1]], b.rng
    k, v = b.leaf(keys, dtype, 0.2), b.leaf(keys, dtype, 0.2, plain=True)
    sizes = [rng.choice([shape[-2], 1]), keys[-2]]
    keep, added = b.leaf(sizes, bool, low=-4), b.leaf(sizes, dtype)
    if rng.random() < 0.4:
        option = rng.choice(["", keep, added, "is_causal=True"])
        return Line(f"nn.scaled_dot_product_attention({x}, {k}, {v}, {option})", "attention")
    scores = f"{x} @ {k}.mT * 0.25"
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        hiding = rng.choice(_HIDING).format(dtype)
        masks = [f"np.where({keep}, {scores}, {hiding})", f"np.where({keep}, {hiding}, {scores})"]
        scores = rng.choice([*masks, f"({scores} + {added})"])
    weights = f"nn.softmax({scores}, -1)"
    if rng.random() < 0.3:  # PyTorch's exporter writes this guard
        weights = f"np.where(np.isnan({weights}), 0, {weights})"
    _require_fixed_meaning(b, x, k, added, weights)
    return Line(f"{weights} @ {v}", "attention")


def _scaled_channels(b, x, shape, dtype):
    """What the passes fold into a convolution."""
    amounts = b.leaf([shape[1], 1, 1], dtype, 0.9)
    operation = b.rng.choice("+-*/")
    return Line(f"{x} {operation} {amounts}", "smooth" if operation == "/" else "ieee")


def _window(b, x, shape, dtype):
    rng, (_, channels, height, width) = b.rng, shape
    b.require_windows(shape)
    if isinstance(channels, Varying):
        raise ValueError("weights fix the channels")
    padding, stride = rng.randint(0, 1), rng.choice([1, 1, 2])
    kernel = [rng.choice([1, 2, 3, 3])] * 2
    if min(least(height), least(width)) + 2 * padding < kernel[0]:
        raise ValueError("no window fits")
    if rng.random() < 0.25:
        padding = min(padding, kernel[0] // 2)
        pool = rng.choice(["max_pool2d", "avg_pool2d"])
        return Line(f"nn.{pool}({x}, {kernel[0]}, {stride}, {padding})", "smooth")
    groups = rng.choice([1, 1, channels, 2 - channels % 2])
    outputs = groups * rng.choice([1, 1, 2] if groups > 1 else [channels, 3, 8, 17])
    weight = b.leaf(
        [outputs, channels // groups, *kernel],
        dtype,
        0.8,
        -2,
        2,
        plain=kernel[0] > 1 or padding > 0,
    )
    bias = rng.choice([None, b.leaf([outputs], dtype, 0.8)])
    return Line(f"nn.conv2d({x}, {weight}, {bias}, {stride}, {padding}, groups={groups})", "smooth")


# rule: (weight, the ranks that it takes, whether it takes only floats)
_RULES = {
    _unary: (5, range(7), False),
    _binary: (8, range(7), False),
    _where: (1, range(7), False),
    _cast: (1, range(7), False),
    _view: (8, range(7), False),
    _movement: (3, range(1, 7), False),
    _reduction: (2, range(1, 7), False),
    _along_axis: (1, range(1, 7), False),
    _layer: (2, range(1, 7), True),
    _matmul: (3, range(2, 7), False),
    _attention: (2, range(2, 5), True),
    _window: (8, [4], True),
    _scaled_channels: (4, [4], True),
    catalogued: (14, range(7), False),
}


def _extend(b):
    x = b.lines[-1] if b.rng.random() < 0.65 else b.rng.choice(b.lines)
    shape, dtype = b.shape_of(x), b.dtype_of(x)
    weights = [
        weight * (len(shape) in ranks and (dtype.kind == "f" or not floats_only))
        for weight, ranks, floats_only in _RULES.values()
    ]
    [rule] = b.rng.choices(list(_RULES), weights)
    with contextlib.suppress(*REJECTIONS):
        b.lines.append(b.add(rule(b, x, shape, dtype)))


def random_recipe(seed, special=False, varying=False):
    b = Builder(seed, special, varying)
    for _ in range(b.rng.randint(1, 2)):
        shape = b.shape(b.rng.choice([0, 1, 2, 2, 3, 3, 4, 4, 4, 5]))
        b.lines.append(b.leaf(shape, b.rng.choice(DTYPES), constant=0.05))
    with warnings.catch_warnings(action="error"):
        for _ in range(b.rng.randint(2, 18)):
            _extend(b)
    outputs = (b.lines[-1], *b.rng.choices(b.lines, k=b.rng.choice([0, 0, 1, 2, 3])))
    recipe = Recipe(b.nodes, outputs).pruned()
    vars(recipe)["values"] = b.values
    return recipe
