"""The checks of a device: every primitive operator, each with a reference in NumPy."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import _ops as ops
from .._graph import Graph
from .._ops.building import apply
from .._ops.quantization import quantized_linear
from .._runtime.arrays import Array
from .._runtime.device import Device
from .._runtime.recipe import Precision
from .difference import relative_difference

Function = Callable[..., Any]

_SHAPE = (5, 67)  # no multiple of any vector or tile
# On the relative norm of the error. Vulkan lets sine and cosine be off by 2^-11.
_TOLERANCE = 1e-3
_FLOAT16_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Check:
    name: str
    function: Function
    inputs: tuple[Array, ...]
    reference: Function | None = None  # by default `function` itself, given arrays
    precision: Precision = "float32"


def find_faults(checks: Sequence[Check], device: Device) -> dict[str, str]:
    """What is wrong with each check that fails. They run as one program, of one precision."""
    graph = Graph()
    arrays: dict[str, Array] = {}
    results = {}
    for check in checks:
        own = {f"{check.name} {position}": x for position, x in enumerate(check.inputs)}
        arrays |= own
        operands = [graph.input(name, x.shape, x.dtype) for name, x in own.items()]
        results[check.name] = check.function(*operands)
    [precision] = {check.precision for check in checks}
    program = graph.compile(results, device=device, precision=precision)

    # Backends record a program's two paths separately.
    called = program.run(arrays)
    table = program.bind(arrays)
    table.run()
    faults = {}
    for check, answer in zip(checks, called, strict=True):
        paths = {"arrays": answer, "bound Tensors": table[check.name].numpy()}
        if fault := _fault(check, paths):
            faults[check.name] = fault
    return faults


def _fault(check: Check, answers: dict[str, Array]) -> str | None:
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in check.inputs]
    expected = np.asarray((check.reference or check.function)(*wide))
    for path, actual in answers.items():
        half = check.precision == "float16" or actual.dtype == np.float16
        tolerance = _FLOAT16_TOLERANCE if half else _TOLERANCE
        difference = relative_difference(actual, expected)
        if difference > (tolerance if expected.dtype.kind == "f" else 0):
            return f"relative error {difference:.1e} with {path}"
    return None


def _erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def _softmax(x: Array) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _rms_norm(x: Array) -> Any:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def _windows(x: Array, size: int, stride: int, fill: float = 0) -> Array:
    """[N, C, H, W] to [N, C, H', W', size, size], padded by half a window."""
    padded = np.pad(x, [(0, 0), (0, 0), (size // 2,) * 2, (size // 2,) * 2], constant_values=fill)
    windows: Array = sliding_window_view(padded, (size, size), axis=(2, 3))
    return windows[:, :, ::stride, ::stride]


def _conv2d(x: Array, weight: Array, stride: int, groups: int) -> Array:
    windows = np.split(_windows(x, weight.shape[-1], stride), groups, axis=1)
    pairs = zip(windows, np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], axis=1)


def _causal_attention(query: Array, key: Array, value: Array) -> Any:
    scores = query @ key.mT / math.sqrt(query.shape[-1])
    return _softmax(np.where(np.tri(*scores.shape[-2:]), scores, -np.inf)) @ value


def _updated(x: Array, indices: Array, rows: Array, *, add: bool) -> Array:
    result = x.copy()
    result[indices] = rows + x[indices] if add else rows
    return result


class _Samples:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def floats(self, *shape: int) -> Array:
        return self._random.uniform(-1, 1, shape or _SHAPE).astype(np.float32)

    def integers(self, low: int, high: int) -> Array:
        return self._random.integers(low, high, _SHAPE, np.int32)


def _elementwise(samples: _Samples) -> Iterator[Check]:
    x, y = samples.floats(), samples.floats()
    i, j = samples.integers(-1000, 1000), samples.integers(1, 20)
    for names, inputs in [
        ("negative absolute sign floor ceil trunc rint exp expm1", (3 * x,)),
        ("sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh", (x,)),
        ("sqrt log log1p arccosh", (x + 2,)),
        ("isnan", (np.where(x > 0, x, np.nan),)),
        ("add subtract multiply divide maximum minimum arctan2 less less_equal", (x, y)),
        ("power", (x + 2, y)),
        ("invert", (i,)),
        ("floor_divide remainder fmod left_shift right_shift", (i, j)),
        ("bitwise_and bitwise_or bitwise_xor", (i, j)),
        ("equal not_equal", (i % 3, j % 3)),
        ("where", (x > 0, x, y)),
    ]:
        yield from (Check(name, getattr(np, name), inputs) for name in names.split())
    yield Check("erf", ops.erf, (3 * x,), _erf)
    yield Check("sigmoid", ops.sigmoid, (9 * x,), lambda x: 1 / (1 + np.exp(-x)))
    yield Check("gelu", ops.gelu, (9 * x,), lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2)
    yield Check("astype", lambda x: x.astype(np.int32), (100 * x,))
    yield Check(
        "float16 rounding",
        lambda x: ops.bitcast(x.astype(np.float16), np.uint16),
        (np.ldexp(x, j - 20),),  # down into the denormals
        lambda x: x.astype(np.float16).view(np.uint16),
    )
    yield Check("bitcast", lambda i: ops.bitcast(i, np.uint32), (i,), lambda i: i.view(np.uint32))
    yield Check("fused chain", lambda x, y: np.cos(np.sin(x)) * y + x * x - 0.5, (x, y[0]))
    for dtype in ("int8", "uint8", "int16", "uint32", "int64", "float16", "float64"):
        yield Check(f"{dtype} arithmetic", lambda a: a * a + a, ((j // 2).astype(dtype),))


def _movement(samples: _Samples) -> Iterator[Check]:
    x, y, rows = samples.floats(), samples.floats(), samples.floats(2, _SHAPE[1])
    indices = np.array([3, -4], np.int32)
    yield Check("transpose, reshape", lambda x: x.T.reshape(-1), (x,))
    yield Check("slice", lambda x: x[1:, ::-2], (x,))
    yield Check("concatenate", lambda x, y: np.concatenate([x, y], axis=1), (x, y))
    yield Check("pad", lambda x: np.pad(x, ((1, 2), (0, 3))), (x,))
    yield Check("take", partial(np.take, axis=1), (x, indices))
    for name, add in [("index_copy", False), ("index_add", True)]:
        update = partial(lambda f, x, i, rows: f(x, 0, i, rows), getattr(ops, name))
        yield Check(name, update, (x, indices, rows), partial(_updated, add=add))
    yield Check(
        "int64 index_add",
        lambda x, i, rows: ops.index_add(x, 0, i, rows),
        ((x * 2**40).astype(np.int64), indices, (rows * 2**40).astype(np.int64)),
        partial(_updated, add=True),
    )


def _along_axes(samples: _Samples) -> Iterator[Check]:
    x = samples.floats() / 2 + 1
    for name in ("sum", "prod", "min", "max", "mean", "argmin", "argmax", "cumsum", "cumprod"):
        yield Check(name, partial(getattr(np, name), axis=1), (x,))
    yield Check("argsort", np.argsort, (x,))
    yield Check("sort", np.sort, (x,))
    yield Check("sum of columns", partial(np.sum, axis=0), (samples.floats(1031, 33),))
    yield Check("softmax", ops.softmax, (20 * x,), _softmax)
    yield Check("rms_norm", partial(ops.rms_norm, eps=1e-5), (x,), _rms_norm)
    yield Check("layer_norm", ops.layer_norm, (x,), lambda x: _rms_norm(x - x.mean(-1)[:, None]))


def _layers(samples: _Samples) -> Iterator[Check]:
    a, b = samples.floats(2, 70, 96), samples.floats(96, 50)
    yield Check("matmul", np.matmul, (a, b))
    yield Check("matmul by a vector", np.matmul, (a[0], b[:, 0]))
    yield Check("matmul of one row", lambda a, b: a @ b.T, (a[0, :1], b.T.copy()))
    yield Check("matmul of float16", np.matmul, (a.astype(np.float16), b.astype(np.float16)))
    levels, scales = (abs(b.T) * 5).astype(np.uint8) % 16, samples.floats(50, 3)
    for name, rows in [("matmul", a), ("one row", a[0, :1])]:
        yield Check(
            f"{name} by packed weights",
            lambda a: quantized_linear(a, levels, scales, np.full((50, 3), 8), 32),
            (rows,),
            lambda a: a @ ((levels - 8.0) * scales.repeat(32, 1)).T,
        )
    pixels = (samples.floats(1, 40, 6, 7) * 60 + 128).clip(0, 255).astype(np.uint8)
    taps = (samples.floats(5, 40, 3, 3) * 60).clip(-128, 127).astype(np.int8)
    yield Check(
        "matmul of bytes",
        lambda a: ops.matmul_integer(a, levels.T, 100, 8),
        ((abs(a) * 50).astype(np.uint8),),
        lambda a: (a.astype(np.int32) - 100) @ (levels.T.astype(np.int32) - 8),
    )
    yield Check(
        "conv2d of bytes",
        lambda x: ops.conv_integer(x, taps, 100, padding=1),
        (pixels,),
        lambda x: _conv2d(x - 100.0, taps, 1, 1).astype(np.int32),
    )
    yield Check(
        "attention of float16",
        partial(ops.scaled_dot_product_attention, is_causal=True),
        tuple(samples.floats(1, 2, 37, 32).astype(np.float16) for _ in range(3)),
        _causal_attention,
    )
    filters = samples.floats(40, 24, 3, 3).astype(np.float16)
    yield Check(
        "conv2d of float16",
        lambda x: ops.conv2d(x, filters, padding=1),
        (samples.floats(1, 24, 9, 10).astype(np.float16),),
        lambda x: _conv2d(x, filters, 1, 1),
    )

    image = samples.floats(2, 16, 13, 14)
    for precision in ("float32", "float16"):
        yield Check(
            f"dense layer in {precision}",
            lambda a: np.maximum(a @ b + b[0], 0),
            (a,),
            precision=precision,
        )
        for kind, size, stride, groups in [
            ("3x3", 3, 1, 1),
            ("1x1", 1, 1, 1),
            ("strided", 5, 2, 1),
            ("depthwise", 3, 1, 16),
        ]:
            weight = samples.floats(16, 16 // groups, size, size)
            options: dict[str, Any] = {"weight": weight, "stride": stride, "groups": groups}
            function = partial(ops.conv2d, padding=size // 2, **options)
            reference = partial(_conv2d, **options)
            yield Check(f"conv2d {kind} in {precision}", function, (image,), reference, precision)
        yield Check(
            f"attention in {precision}",
            partial(ops.scaled_dot_product_attention, is_causal=True),
            tuple(samples.floats(1, 2, 37, 32) for _ in range(3)),
            _causal_attention,
            precision,
        )
    same = {"steps": (1, 1), "dilations": (1, 1), "pad_before": (1, 1), "pad_after": (1, 1)}
    yield Check(
        "the gradient of conv2d's weights",
        lambda x, g: apply("conv2d_weights", x, g, window=(3, 3), **same),
        (image, samples.floats(*image.shape)),
        lambda x, g: np.einsum("nchwij,nohw->ocij", _windows(x, 3, 1), g),
    )
    yield Check(
        "max_pool2d",
        lambda x: ops.max_pool2d(x, 3, 2, 1),
        (image,),
        lambda x: _windows(x, 3, 2, -np.inf).max((4, 5)),
    )
    yield Check(
        "avg_pool2d",
        lambda x: ops.avg_pool2d(x, 3, 2, 1),
        (image,),
        lambda x: _windows(x, 3, 2).mean((4, 5)),
    )


def _loops(rows: Any) -> Any:
    total, _ = ops.scan(lambda total, row: (total + row, None), rows[0], rows[1:])
    return ops.while_loop(lambda v: abs(v).max() < 50, lambda v: 2 * v, total)


def _loops_reference(rows: Array) -> Any:
    total = rows.sum(0)
    return total * 2 ** math.ceil(math.log2(50 / abs(total).max()))


def _branch(x: Any) -> Any:
    return ops.cond(x.max() > 0, lambda: -x, lambda: x)


def _stages(samples: _Samples) -> Iterator[Check]:
    x = samples.floats()
    yield Check("mask", lambda x: (y := x[x > 0]) * ops.arange(y.size, dtype=y.dtype), (x,))
    yield Check("loops", _loops, (x,), _loops_reference)
    yield Check("branch", _branch, (x,), np.negative)
    boxes = np.array([[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]], np.float32)
    suppress = partial(ops.nms, scores=[0.5, 0.9, 0.1], iou_threshold=0.5)
    yield Check("nms", suppress, (boxes,), lambda _: np.array([1, 2], np.int64))


def all_checks() -> list[Check]:
    groups = (_elementwise, _movement, _along_axes, _layers, _stages)
    return [check for group in groups for check in group(_Samples())]
