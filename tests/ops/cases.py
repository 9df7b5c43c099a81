"""A case is a line of Python over x, y, z, ..., evaluated once on expressions and once on arrays.

In that line `np` is NumPy, whose functions take both. `nn` is dmlx for the expressions, and the
naive float64 code of references/ for the arrays. Set DMLX_TEST_ALL=1 to run on every backend
the cases that are otherwise kept to the CPU engine for their number. A case that a backend must
refuse is listed in refused/.
"""

import dataclasses
import os
import zlib

import ml_dtypes
import numpy as np
import pytest

import dmlx
import refusals

from . import references
from .comparison import assert_matches, is_float

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
INTEGERS = SIGNED + UNSIGNED
FLOATS = ["float16", "bfloat16", "float32", "float64"]
NUMBERS = INTEGERS + FLOATS
TYPES = ["bool", *NUMBERS]
NAMES = "xyzuvwst"


@dataclasses.dataclass(frozen=True)
class Random:
    """Uniform values. By default floats lie within 2 of 0, and integers fill their type."""

    dtype: str
    shape: tuple
    limits: tuple | None = None

    def within(self, low, high):
        return dataclasses.replace(self, limits=(low, high))

    def draw(self, rng):
        dtype = np.dtype(self.dtype)
        if is_float(dtype):
            return np.asarray(rng.uniform(*self.limits or (-2, 2), self.shape)).astype(dtype)
        whole = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(rng.integers(*self.limits or whole, self.shape, dtype, endpoint=True))


def of(dtype, *shape):
    return Random(dtype, shape)


def f32(*shape):
    return of("float32", *shape)


def f16(*shape):
    return of("float16", *shape)


def i32(*shape):
    return of("int32", *shape).within(-9, 9)


def indices(size, *shape, dtype="int64"):
    return of(dtype, *shape).within(0, size - 1)


def floats(*values, dtype="float32"):
    with np.errstate(over="ignore"):
        return np.array(values, np.float64).astype(dtype)


@dataclasses.dataclass(frozen=True)
class Case:
    """`ulps` bounds the error in units of the last place of `abs(expected) + floor`.

    Sums cancel, so their error follows the largest result instead: that is `floor="largest"`.
    The operands named in `fixed` stay arrays, and so become constants.
    """

    source: str
    operands: tuple
    ulps: float = 0
    floor: float | str = 0
    fixed: str = ""
    torch: bool = True  # whether PyTorch takes the same line
    everywhere: bool = True

    def __str__(self):
        operands = " ".join(f"{x.dtype}{list(x.shape)}".replace(" ", "") for x in self.operands)
        return f"{self.source} | {operands}" + (f" fixed {self.fixed}" if self.fixed else "")

    def arrays(self):
        rng = np.random.default_rng(zlib.crc32(str(self).encode()))
        drawn = [x.draw(rng) if isinstance(x, Random) else x for x in self.operands]
        return dict(zip(NAMES, drawn, strict=False))

    def evaluate(self, nn, operands):
        return leaves(eval(self.source, {"np": np, "nn": nn, **operands}))


def case(source, *operands, **options):
    """Exact, unless `ulps` is given."""
    return Case(source, operands, **options)


def summed(source, *operands, ulps=16, **options):
    return Case(source, operands, ulps=ulps, floor="largest", **options)


def layer(source, *operands, **options):
    """With its weights as constants, and as inputs: backends treat the two differently."""
    return [summed(source, *operands, fixed=fixed, **options) for fixed in (NAMES[1:], "")]


def on_cpu(cases):
    return [dataclasses.replace(case, everywhere=False) for case in cases]


def each(cases):
    cpu_only = [] if os.environ.get("DMLX_TEST_ALL") == "1" else [pytest.mark.backends("cpu")]
    rows = [pytest.param(c, id=str(c), marks=[] if c.everywhere else cpu_only) for c in cases]
    return pytest.mark.parametrize("case", rows)


def leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in leaves(part)]
    return [result]


def in_float64(arrays):
    return {name: x.astype(np.float64) if is_float(x.dtype) else x for name, x in arrays.items()}


def expected_results(case, arrays):
    """The values from float64 operands, in the types that the operands themselves give."""
    types = {x.dtype for x in arrays.values()}
    # ml_dtypes lets Python numbers widen bfloat16, so float16 stands in for it.
    swapped = BFLOAT16 in types and "float16" not in str(case).replace("bfloat16", "")
    with np.errstate(all="ignore"):
        native = {
            n: x.astype(np.float16) if swapped and x.dtype == BFLOAT16 else x
            for n, x in arrays.items()
        }
        typed = [np.asarray(x) for x in case.evaluate(references, native)]
        exact = (
            case.evaluate(references, in_float64(arrays)) if any(map(is_float, types)) else typed
        )
        dtypes = [BFLOAT16 if swapped and x.dtype == np.float16 else x.dtype for x in typed]
        return [np.asarray(x).astype(dtype) for x, dtype in zip(exact, dtypes, strict=True)]


def run(case, arrays, device):
    graph = dmlx.Graph()
    fed = {name: x for name, x in arrays.items() if name not in case.fixed}
    inputs = {name: graph.input(name, x.shape, x.dtype) for name, x in fed.items()}
    outputs = case.evaluate(dmlx, arrays | inputs)
    results = graph.compile(outputs, device=device).run(fed)
    for result, output in zip(results, outputs, strict=True):
        assert (result.ndim, result.dtype) == (output.ndim, output.dtype)
        sizes = zip(result.shape, output.shape, strict=True)
        assert all(isinstance(stated, dmlx.Size) or stated == size for size, stated in sizes)
    return results


def check(case, device):
    arrays = case.arrays()
    if str(case) in refusals.declared(__file__, device.info.backend):
        with pytest.raises(dmlx.UnsupportedError, match="float64"):
            run(case, arrays, device)
        return
    results = run(case, arrays, device)
    for actual, expected in zip(results, expected_results(case, arrays), strict=True):
        assert_matches(actual, expected, case.ulps, case.floor, f"{case}", arrays.values())
