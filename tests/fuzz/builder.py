"""Holds a recipe as it is drawn, and draws its shapes and leaves."""

import dataclasses
import math
import random

import numpy as np

from .recipe import Leaf, values_of

DTYPES = ["float32"] * 14 + ["float16", "int32"] * 2
DTYPES += ["float64", "bool", "int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64"]

_SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 16, 17, 33]
_MOST_ELEMENTS = 5000
_CALLS = 6
# Either side of the widths of vectors, tiles and work groups.
_LONG_SIZES = [7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257]
# Float32's lowest is the mask of most exported models, and -1e9 that of older ones.
_NOT_FINITE = [np.nan, np.inf, -np.inf]
_HALF_LIMITS = [65504, -65504, 2.0**-24]
_WIDE_LIMITS = [float(np.finfo(np.float32).min), -1e9, 65520]


@dataclasses.dataclass(frozen=True)
class Varying:
    """A size that differs between calls. In a line it reads as `source`."""

    sizes: tuple
    source: str = dataclasses.field(default="", compare=False)

    def __repr__(self):
        return self.source

    def __mul__(self, other):
        sizes = [size * size_in(other, call) for call, size in enumerate(self.sizes)]
        return Varying(tuple(sizes), f"{self} * {other}")

    __rmul__ = __mul__


def size_in(size, call):
    return size.sizes[call] if isinstance(size, Varying) else size


def least(size):
    return min(size.sizes) if isinstance(size, Varying) else size


def most(size):
    return max(size.sizes) if isinstance(size, Varying) else size


class Builder:
    def __init__(self, seed, special, varying):
        self.rng, self.arrays = random.Random(seed), np.random.default_rng(seed)
        self.special, self.calls = special, _CALLS if varying else 1
        self.first_size, self.varying = self.rng.choice([2, 3, 4]), []
        self.nodes, self.values, self.lines = {}, {}, []

    def add(self, node):
        name, values = f"v{len(self.nodes)}", values_of(node, self.values)
        if any(v.array.size > _MOST_ELEMENTS or v.array.ndim > 6 for v in values):
            raise ValueError("too large")
        if len({(v.array.ndim, v.dtype) for v in values}) > 1:
            raise ValueError("the rank or the type depends on the sizes")
        self.nodes[name], self.values[name] = node, values
        return name

    def shape_of(self, name):
        axes = zip(*[value.array.shape for value in self.values[name]], strict=True)
        return [
            Varying(sizes, f"{name}.shape[{axis}]") if len(set(sizes)) > 1 else sizes[0]
            for axis, sizes in enumerate(axes)
        ]

    def dtype_of(self, name):
        return self.values[name][0].dtype

    def _specials(self, dtype):
        """A few of them, since many at once would leave nothing but NaN."""
        if not self.special or dtype.kind != "f" or self.rng.random() < 0.5:
            return []
        limits = _HALF_LIMITS + _WIDE_LIMITS * (dtype.itemsize > 2)
        return self.rng.sample([*_NOT_FINITE * 2, 0.0, -0.0, *limits], self.rng.randint(1, 2))

    def _array(self, shape, dtype, low, high, specials):
        whole = np.asarray(self.arrays.integers(low, high, shape, endpoint=True))
        array = np.array(
            whole / 4 if dtype.kind == "f" else whole > 0 if dtype.kind == "b" else whole
        )
        for value in specials if array.size else []:
            count = self.rng.choice([1, 1, 2, array.size // 3 + 1])
            array.flat[self.arrays.integers(array.size, size=count)] = value
        return array.astype(dtype)

    def leaf(self, shape, dtype, constant=0.5, low=-8, high=8, plain=False):
        """A new input or constant, which has no special values if it is `plain`."""
        dtype = np.dtype(dtype)
        specials = [] if plain else self._specials(dtype)
        shapes = [[size_in(size, call) for size in shape] for call in range(self.calls)]
        if max(map(math.prod, shapes)) > _MOST_ELEMENTS:
            raise ValueError("too large")
        if self.rng.random() < constant and not any(isinstance(n, Varying) for n in shape):
            return self.given(self._array(shape, dtype, low, high, specials), constant=1)
        return self.add(
            Leaf(tuple(self._array(s, dtype, low, high, specials) for s in shapes), False)
        )

    def given(self, array, constant=0.5):
        return self.add(Leaf((array,) * self.calls, self.rng.random() < constant))

    def number(self, dtype=None):
        """The source of a Python number, which fits `dtype` if that is given."""
        if dtype is not None and dtype.kind != "f":
            return "1"
        if self.special and self.rng.random() < 0.6:
            value = self.rng.choice([*_NOT_FINITE, 0.0, 0.0, -0.0, *_HALF_LIMITS, *_WIDE_LIMITS])
            return f"({value!r})" if math.isfinite(value) else f"float('{value}')"
        return self.rng.choice(["0", "1", "2", "3", "0.25", "(-1.5)"])

    def _varying_size(self):
        """Different ones are often equal in the first call, and then part."""
        rng = self.rng
        if self.varying and rng.random() < 0.3:
            return rng.choice(self.varying)
        pool = [2, 3, 4, 5, 6, 7, *rng.choice([[], [1, 1, 1], [1, 1], [0, 0, 1]])]
        sizes = rng.choices(pool, k=self.calls)
        if rng.random() < 0.6:
            sizes[0] = self.first_size
        for _ in range(rng.choice([0, 0, 2])):
            sizes[rng.randrange(self.calls)] = rng.choice(_LONG_SIZES)
        self.varying.append(Varying(tuple(sizes)))
        return self.varying[-1]

    def size(self):
        if self.calls > 1 and self.rng.random() < 0.45:
            return self._varying_size()
        return self.rng.choice(_SIZES) if self.rng.random() > 0.005 else 0

    def shape(self, rank):
        while True:
            shape = [self.size() for _ in range(rank)]
            if most(math.prod(shape)) <= _MOST_ELEMENTS // 4:
                return shape

    def require_windows(self, shape):
        """The references of windows take one output at a time."""
        if most(math.prod(shape[2:])) > 50 or 0 in map(least, shape[1:]):
            raise ValueError("too slow for the reference, or empty")

    def partner(self, shape, dtype):
        """An earlier value, or else a new leaf, that broadcasts to `shape`."""
        fitting = [
            name
            for name in self.values
            if len(own := self.shape_of(name)) <= len(shape)
            and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
            and (self.dtype_of(name) == dtype or self.rng.random() < 0.1)
        ]
        if fitting and self.rng.random() < 0.5:
            return self.rng.choice(fitting)
        sizes = [size if self.rng.random() < 0.6 else 1 for size in shape]
        return self.leaf(sizes[self.rng.choice([0, 0, self.rng.randint(0, len(shape))]) :], dtype)
