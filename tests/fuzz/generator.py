"""Draws random recipes. A rule proposes a line, which is kept if NumPy can evaluate it reliably."""

import contextlib
import math
import random
import warnings

import numpy as np

from .recipe import Leaf, Line, Recipe, evaluate

_DTYPES = ["float32"] * 14 + ["float16", "int32"] * 2
_DTYPES += ["float64", "bool", "int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64"]
_SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 16, 17, 33]
_MOST_ELEMENTS = 5000

_UNARY = {
    "grid": ["-{}", "abs({})", "nn.relu({})", "np.clip({}, 0, 6)", "np.square({})",
             "{} + 0", "{} * 1", "{} * 0", "2 * {}", "{} + 1", "1 - {}",
             "np.power({}, 2)", "np.maximum({}, 1)"],
    "smooth": ["np.tanh({})", "np.exp({})", "np.sin({})",
               "np.sqrt(abs({}) + 1)", "{} / 3", "{} * 0.3"],
    "step": ["np.floor({})", "np.sign({})", "{} > 0", "~{}", "{} // 2", "{} % 3", "{} >> 1"],
}  # fmt: skip
_BINARY = {
    "grid": [
        "{} + {}",
        "{} + {}",
        "{} - {}",
        "{} * {}",
        "np.maximum({}, {})",
        "np.minimum({}, {})",
    ],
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
_REDUCTIONS = {"sum": "grid", "max": "move", "min": "move", "mean": "smooth", "any": "step"}


class _Builder:
    def __init__(self, seed):
        self.rng, self.arrays = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.values, self.lines = {}, {}, []

    def add(self, node):
        name, value = f"v{len(self.nodes)}", evaluate(node, self.values)
        if value.array.size > _MOST_ELEMENTS or value.array.ndim > 6:
            raise ValueError("too large")
        self.nodes[name], self.values[name] = node, value
        return name

    def leaf(self, shape, dtype, constant=0.5, low=-8, high=8):
        whole = np.asarray(self.arrays.integers(low, high, shape, endpoint=True))
        kind = np.dtype(dtype).kind
        array = whole / 4 if kind == "f" else whole > 0 if kind == "b" else whole
        return self.add(Leaf(np.asarray(array).astype(dtype), self.rng.random() < constant))

    def shape(self, rank):
        while True:
            shape = [
                self.rng.choice(_SIZES) if self.rng.random() > 0.005 else 0 for _ in range(rank)
            ]
            if math.prod(shape) <= _MOST_ELEMENTS // 4:
                return shape

    def partner(self, shape, dtype):
        """An earlier value, or else a new leaf, that broadcasts to `shape`."""
        fitting = [
            name
            for name, v in self.values.items()
            if v.array.ndim <= len(shape)
            and all(a in (1, b) for a, b in zip(v.array.shape[::-1], shape[::-1], strict=False))
            and (v.dtype == dtype or self.rng.random() < 0.1)
        ]
        if fitting and self.rng.random() < 0.5:
            return self.rng.choice(fitting)
        sizes = [size if self.rng.random() < 0.6 else 1 for size in shape]
        return self.leaf(sizes[self.rng.choice([0, 0, self.rng.randint(0, len(shape))]) :], dtype)


def _from_table(b, table, *operands):
    kind = b.rng.choice(["grid", "grid", "smooth", "step"])
    return Line(b.rng.choice(table[kind]).format(*operands), kind)


def _unary(b, x, shape, dtype):
    return _from_table(b, _UNARY, x)


def _binary(b, x, shape, dtype):
    return _from_table(b, _BINARY, *b.rng.sample([x, b.partner(shape, dtype)], 2))


def _where(b, x, shape, dtype):
    return Line(
        f"np.where({b.partner(shape, np.dtype(bool))} != 0, {x}, {b.partner(shape, dtype)})", "step"
    )


def _cast(b, x, shape, dtype):
    target = np.dtype(b.rng.choice(_DTYPES))
    if dtype.kind == "f" and target.kind in "iu":  # out of range, the value is unspecified
        return Line(f"np.clip({x}, 0, 100).astype('{target}')", "step")
    return Line(f"{x}.astype('{target}')", "grid" if target.kind == "f" else "step")


def _view(b, x, shape, dtype):
    rng, rank = b.rng, len(shape)
    factors = [
        f for n in shape for f in ([2, n // 2] if n % 2 == 0 and rng.random() < 0.5 else [n])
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
    size, count = shape[axis], rng.randint(1, 5)
    resized = [count if a == axis else n for a, n in enumerate(shape)]
    match rng.randrange(5):
        case 0:
            parts = rng.sample([x, x, b.leaf(resized, dtype)], rng.randint(2, 3))
            return Line(f"np.concatenate([{', '.join(parts)}], {axis})", "move")
        case 1:
            widths = [(rng.choice([0, 0, 1, 2]), rng.choice([0, 0, 1])) for _ in shape]
            mode = rng.choice(["'constant'", "constant_values=1", "'reflect'", "'edge'"])
            return Line(f"np.pad({x}, {widths}, {mode})", "move")
        case 2:
            index = b.leaf(b.shape(rng.randint(0, 1)), "int32", low=-size, high=size - 1)
            return Line(f"np.take({x}, {index}, {axis})", "move")
        case 3:
            index = b.add(Leaf(np.array(rng.sample(range(size), count)), rng.random() < 0.5))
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


def _attention(b, x, shape, dtype):
    keys = [*shape[:-2], *b.shape(1), shape[-1]]
    k, v = b.leaf(keys, dtype, 0.2), b.leaf(keys, dtype, 0.2)
    mask = b.leaf([shape[-2], keys[-2]], b.rng.choice([bool, dtype]))
    if b.rng.random() < 0.4:
        return Line(f"nn.softmax({x} @ {k}.mT * 0.25 + {mask}, -1) @ {v}", "smooth")
    option = b.rng.choice(["", mask, "is_causal=True"])
    return Line(f"nn.scaled_dot_product_attention({x}, {k}, {v}, {option})", "smooth")


def _window(b, x, shape, dtype):
    rng, (_, channels, height, width) = b.rng, shape
    if height * width > 50 or 0 in shape:
        raise ValueError("too slow for the reference")
    padding, stride = rng.randint(0, 1), rng.choice([1, 1, 2])
    kernel = [rng.choice([1, 2, 3, 3])] * 2
    if min(height, width) + 2 * padding < kernel[0]:
        raise ValueError("no window fits")
    if rng.random() < 0.25:
        padding = min(padding, kernel[0] // 2)
        pool = rng.choice(["max_pool2d", "avg_pool2d"])
        return Line(f"nn.{pool}({x}, {kernel[0]}, {stride}, {padding})", "smooth")
    groups = rng.choice([1, 1, channels, 2 - channels % 2])
    outputs = groups * rng.choice([1, 1, 2] if groups > 1 else [channels, 3, 8, 17])
    weight = b.leaf([outputs, channels // groups, *kernel], dtype, 0.8, -2, 2)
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
    _attention: (1, range(2, 5), True),
    _window: (8, [4], True),
}


def _extend(b):
    x = b.lines[-1] if b.rng.random() < 0.65 else b.rng.choice(b.lines)
    array, dtype, _ = b.values[x]
    weights = [
        weight * (array.ndim in ranks and (dtype.kind == "f" or not floats_only))
        for weight, ranks, floats_only in _RULES.values()
    ]
    [rule] = b.rng.choices(list(_RULES), weights)
    with contextlib.suppress(ValueError, TypeError, IndexError, ArithmeticError, RuntimeWarning):
        b.lines.append(b.add(rule(b, x, array.shape, dtype)))


def random_recipe(seed):
    b = _Builder(seed)
    for _ in range(b.rng.randint(1, 2)):
        shape = b.shape(b.rng.choice([0, 1, 2, 2, 3, 3, 4, 4, 4, 5]))
        b.lines.append(b.leaf(shape, b.rng.choice(_DTYPES), constant=0.05))
    with warnings.catch_warnings(action="error"):
        for _ in range(b.rng.randint(2, 18)):
            _extend(b)
    outputs = (b.lines[-1], *b.rng.choices(b.lines, k=b.rng.choice([0, 0, 1, 2, 3])))
    recipe = Recipe(b.nodes, outputs).pruned()
    vars(recipe)["values"] = b.values
    return recipe
