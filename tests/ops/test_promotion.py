import itertools

import numpy as np
import pytest

import dmlx

from .cases import (
    BFLOAT16,
    FLOATS,
    INTEGERS,
    TYPES,
    case,
    check,
    each,
    f16,
    f32,
    floats,
    of,
    on_cpu,
)

NUMPY_TYPES = [name for name in TYPES if name != "bfloat16"]
UFUNCS = sorted(
    {f for name in dmlx.__all__ if isinstance(f := getattr(np, name, None), np.ufunc)}, key=str
)


def small(dtype):
    return of(dtype, 19) if dtype == "bool" else of(dtype, 19).within(0, 100)


def casts_from(source):
    """Between integers any value has a meaning; from a float, only those in range."""
    targets = [name for name in TYPES if name != source]
    return [
        case(
            f"x.astype('{t}')", small(source) if source in FLOATS or t in FLOATS else of(source, 19)
        )
        for t in targets
    ]


COMMON = ("bool", "uint8", "int32", "int64", "float16", "float32")
CASTS = [
    *[row for source in COMMON for row in casts_from(source)],
    *on_cpu(row for source in TYPES if source not in COMMON for row in casts_from(source)),
    *[case("x.astype(np.int32), x.astype(np.float32)", small(t)) for t in TYPES if t not in COMMON],
    case("x.astype(bool)", floats(0, -0.0, 0.25, np.nan, np.inf)),
    case("x.astype(np.int32)", floats(-2.9, -0.5, 0.5, 2.9, 2**31 - 128, -(2**31))),
    case("x.astype(np.uint32), x.astype(np.int64)", floats(2**31, 2**32 - 256)),
    case("x.astype(np.int64)", floats(2**40, -(2**62))),
    case("x.astype(np.float16)", floats(1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, 1e-7, np.nan)),
    case("x.astype('bfloat16')", floats(1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, np.nan)),
    case("x.astype(np.float16).astype(np.float32) - x", floats(2049, 1e5, 0.5)),
    case("x.astype(np.int8).astype(np.int32)", of("int32", 9)),
    *[case("x.astype(np.float32)", of(t, 19), ulps=1) for t in ("uint32", "int64", "uint64")],
    *[case(f"x.view('{b}')", of(a, 9)) for a, b in [("int8", "uint8"), ("uint64", "int64")]],
    case("x.view(np.float32)", np.array([0x3F800000, 0x40490FDB, 0xC0000000], np.uint32)),
    case("x.view(np.float16)", np.array([0x3C00, 0xC100, 0x7C00], np.uint16)),
]
MIXED = [
    case("x * (x > 0)", floats(0, 1)),
    *on_cpu(
        case("x + y, x * y, x < y", small(a), small(b), ulps=1)
        for a, b in itertools.permutations(NUMPY_TYPES, 2)
    ),
    *[case("x * y", small("float32"), small(t), ulps=1) for t in NUMPY_TYPES],
    case("x + 1, 2.5 * x, x + np.float32(1)", f16(9), ulps=1),
    case("x + 1, 3 - x, x * True", of("uint8", 9)),
    case("x + 0.5, x / 2, np.sqrt(x)", small("int16"), ulps=4),
    case("x + 1, np.where(x, 1, 0), np.where(x, np.float32(2), 0)", of("bool", 9)),
    case("x < 300, x == -1, -1 < x, x >= 2**70", of("uint8", 9)),
    case(
        "x < y, x == y, y <= x", np.array([-1, 2**62, 5]), np.array([2**64 - 1, 2**62 + 1, 5], "u8")
    ),
    case("x + [1, 2, 3]", f32(3), ulps=1),
    case("x * 2 + 1", of("bfloat16", 9), ulps=1),
]


@each(CASTS)
def test_casts(case, device):
    check(case, device)


@each(MIXED)
def test_mixed_types(case, device):
    check(case, device)


def result_types(function, operands):
    try:
        with np.errstate(all="ignore"):
            results = function(*operands)
    except TypeError:
        return TypeError
    return [x.dtype for x in (results if isinstance(results, tuple) else [results])]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_result_types_are_numpys(ufunc):
    graph = dmlx.Graph()
    choices = [(np.ones(2, name), graph.input(name, (2,), name)) for name in NUMPY_TYPES]
    numbers = [] if ufunc.signature else [(number, number) for number in (True, 3, 1.5)]
    for operands in itertools.product(choices + numbers, repeat=ufunc.nin):
        arrays, expressions = zip(*operands, strict=True)
        if any(isinstance(x, dmlx.Expression) for x in expressions):
            assert result_types(ufunc, expressions) == result_types(ufunc, arrays), expressions


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "max", "any", "argmin", "cumsum"])
def test_reduced_types_are_numpys(name):
    for dtype in NUMPY_TYPES:
        x = dmlx.Graph().input("x", (2,), dtype)
        assert getattr(x, name)().dtype == getattr(np.ones(2, dtype), name)().dtype


@pytest.mark.parametrize("other", ["bool", *INTEGERS, *FLOATS])
def test_bfloat16_promotes_to_the_smallest_float_that_holds_both(other):
    graph = dmlx.Graph()
    wider = (
        "float64" if other in ("float64", *INTEGERS) and np.dtype(other).itemsize > 2 else "float32"
    )
    expected = BFLOAT16 if other in ("bool", "int8", "uint8", "bfloat16") else wider
    assert (graph.input("x", (), BFLOAT16) + graph.input("y", (), other)).dtype == expected
