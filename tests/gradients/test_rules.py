import numpy as np
import pytest

import dmlx
from dmlx import _core
from dmlx._autodiff import rules
from ops.cases import case, each, f16, f32, indices, of, on_cpu

from . import autograd


def f64(*shape):
    return of("float64", *shape)


def line(source, *shapes, **options):
    operands = [f64(*shape) if isinstance(shape, tuple) else shape for shape in shapes]
    return case(source, *operands, **options)


def values(*numbers):
    return np.array(numbers, np.float64)


ANY = "negative abs sign floor ceil trunc exp expm1 sin cos tan arctan sinh cosh tanh arcsinh erf"
ANY += " square reciprocal exp2 sigmoid gelu relu relu6 hardtanh leaky_relu elu selu logsigmoid"
ANY += " silu softplus mish softsign hardshrink softshrink tanhshrink hardswish round"
BINARY = "add subtract multiply divide remainder fmod maximum minimum arctan2 hypot logaddexp"
BINARY += " fmax fmin copysign"
POSITIVE, UNIT = f64(7).within(1.1, 3), f64(7).within(-0.9, 0.9)

ELEMENTWISE = [
    *[line(f"nn.{name}(x * 2)", (7,)) for name in ANY.split()],
    *[line(f"nn.{n}(x)", POSITIVE) for n in ["sqrt", "rsqrt", "log", "log1p", "log2", "arccosh"]],
    *[line(f"nn.{name}(x)", UNIT) for name in ["arcsin", "arccos", "arctanh"]],
    *[line(f"nn.{name}(x, y)", (3, 1, 4), (2, 1)) for name in BINARY.split()],
    line("nn.gelu(x, approximate='tanh'), nn.celu(x, 0.5), nn.softplus(x, 3.0, 2.0)", (9,)),
    line("x ** y, x ** 3, 2 ** y, x ** -0.5, x * x", POSITIVE, (7,)),
    line("nn.where(x > 0, x * y, y), nn.clip(x, y - 1, y), nn.prelu(x, y)", (5, 3), (3,)),
    line("x * nn.stop_gradient(x * y)", (3,), (3,)),
]
MOVEMENT = [
    line("x.T.reshape(2, 6), x[None], nn.moveaxis(x.reshape(2, 3, 2), 0, 2)", (3, 4)),
    line("x[1::3, :-1:2], x[2], x[4:4], nn.flip(x[::2], (0, 1)), nn.diagonal(x, 1)", (8, 5)),
    line("nn.broadcast_to(x, (2, 3, 4)), nn.tile(x, (2, 2)), nn.roll(x, 1, 0)", (3, 1)),
    line("nn.concatenate([x, y, x], 1), nn.stack([x, x * x]), nn.tril(y)", (2, 3), (2, 4)),
    line("nn.pad(x, [(1, 0), (2, 3)]), nn.pad(x, [(0, 0), (2, 3)], 'reflect')", (2, 5)),
    line("x[y] ** 2, x[:, y - 3], nn.embedding(y, x)", (3, 4), indices(3, 2, 5)),
    line("nn.gather(x, 1, y) ** 2", (3, 4), indices(4, 3, 6)),
    line("nn.scatter(x, 0, y, z) ** 2", (5,), np.array([3, 0]), (2,)),
    *[
        line(f"nn.scatter(x, 1, y, z, reduce='{how}')", (2, 4), indices(4, 2, 6), (2, 6))
        for how in ("add", "multiply", "min", "max")
    ],
]
REDUCTIONS = [
    *[line(f"nn.{n}(x, (0, 2)) ** 2", (2, 3, 4)) for n in ("sum", "mean", "max", "min", "std")],
    *[line(f"nn.{n}(x, 1)", (2, 5, 3)) for n in ("prod", "cumsum", "cumprod", "logsumexp", "sort")],
    line("nn.sort(x, 0, descending=True), nn.topk(x, 2)[0], x.prod(), x.sum()", (4, 3)),
    *[line(f"nn.vector_norm(x, axis=0, ord={p})", (4, 3)) for p in (1, 2, 3, 0.5, "np.inf")],
    line("x.sum(0), x.sum(1), x @ y", (0, 3), (3, 2)),
]
ATTENTION = "nn.scaled_dot_product_attention(x, y, z"
QKV = (2, 4, 3, 5), (2, 4, 6, 5), (2, 4, 6, 2)
GROUPED = (2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 2)
LAYERS = [
    *[
        line("x @ y", *shapes)
        for shapes in [
            [(3, 4), (4, 5)],
            [(2, 3, 4), (4, 5)],
            [(3, 4), (2, 4, 5)],
            [(2, 1, 3, 4), (3, 4, 2)],
            [(3, 4), (1, 4, 2)],
            [(4,), (4,)],
        ]
    ],
    line("nn.linear(x, y, z), nn.einsum('abc,dc->da', x, y)", (2, 3, 4), (5, 4), (5,)),
    line("nn.softmax(x, 0), nn.log_softmax(x, 1), nn.normalize(x), nn.glu(x)", (3, 4)),
    line(
        "nn.layer_norm(x, (3, 4), y, z), nn.rms_norm(x, (3, 4), y, 0.1)", (2, 3, 4), (3, 4), (3, 4)
    ),
    line("nn.group_norm(x, 2, y, z), nn.instance_norm(x)", (2, 4, 3), (4,), (4,)),
    line("nn.batch_norm(x, None, None, y, z, True)", (2, 4, 3, 2), (4,), (4,)),
    line("nn.batch_norm(x, u, u * u, y, z)", (2, 4, 3), (4,), (4,), (4,), fixed="u"),
    line(f"{ATTENTION})", *QKV),
    line(f"{ATTENTION}, is_causal=True, scale=0.7)", *QKV),
    line(f"{ATTENTION}, u)", *QKV, (3, 6)),
    line(f"{ATTENTION}, u)", *QKV, np.arange(18).reshape(3, 6) % 4 * [[1], [0], [1]] > 0),
    line(f"{ATTENTION}, is_causal=True, enable_gqa=True)", *GROUPED),
    line("nn.solve(x + 5 * y, z), nn.inv(x + 5 * y)", (3, 3), np.eye(3), (3, 2)),
]
IMAGE = (2, 4, 7, 8)
WINDOWS = [
    line("nn.conv2d(x, y, z, 1, 1)", IMAGE, (3, 4, 3, 3), (3,)),
    line("nn.conv2d(x, y, None, 2, (1, 0))", IMAGE, (3, 4, 3, 2)),
    line("nn.conv2d(x, y, None, (2, 3), 4, (2, 3), 2)", IMAGE, (6, 2, 3, 2)),
    line("nn.conv2d(x, y, None, 2, 1, 1, 4)", IMAGE, (4, 1, 3, 3)),
    line("nn.conv2d(x, y, None, 1, 0, 2, 4)", IMAGE, (8, 1, 2, 3)),
    line(
        "nn.conv2d(x, y), nn.conv2d(x, y, None, 3), nn.conv2d(x, y, None, 2, 2)",
        IMAGE,
        (5, 4, 1, 1),
    ),
    line("nn.conv1d(x, y, None, 3, 2)", (2, 3, 11), (2, 3, 5)),
    line("nn.conv3d(x, y, None, 2, 1)", (1, 2, 4, 5, 4), (2, 2, 3, 2, 3)),
    line("nn.conv_transpose2d(x, y, z, 2, 1, 1, 2)", (2, 4, 3, 4), (4, 3, 3, 3), (6,)),
    *[
        line(f"nn.max_pool2d(x, {arguments}) ** 2", IMAGE)
        for arguments in ["2", "3, 2, 1", "(2, 3), 1, 0, (2, 1)", "2, 3, 1, 1, True", "6, 1, 2"]
    ],
    *[
        line(f"nn.avg_pool2d(x, {arguments}) ** 2", IMAGE)
        for arguments in ["2", "3, 2, 1", "3, 3, 1, True, False", "(2, 3), (3, 1)"]
    ],
    line(
        "nn.max_pool3d(x, 2, 1), nn.avg_pool3d(x, 2), nn.max_pool1d(x[0, 0], 3, 2)", (1, 2, 3, 4, 5)
    ),
    line("nn.adaptive_avg_pool2d(x, 3), nn.adaptive_max_pool2d(x, 3), nn.unfold(x, 2)", IMAGE),
    line("nn.interpolate(x, (9, 5), mode='bilinear'), nn.interpolate(x, scale_factor=2)", IMAGE),
]
CELL = "lambda s, v: (nn.tanh(s @ y + v), s * v)"
CONTROL = [
    *[
        line(
            f"nn.cond(x[0] {test} 0, lambda v: (v * y, y), lambda v: (nn.relu(v), v @ v * y), x)",
            (3,),
            (3,),
        )
        for test in "<>"
    ],
    line(f"nn.scan({CELL}, z, x)", (5, 3), (3, 3), (3,)),
    line(f"nn.scan({CELL}, z, x, reverse=True)[1]", (5, 3), (3, 3), (3,)),
    line(
        "nn.scan(lambda s, _: (nn.hypot(s, nn.stop_gradient(s) * y), None), x, length=3)",
        (2,),
        (2,),
    ),
    line("nn.scan(lambda s, v: ((s[0] + 1, s[1] * v), s[0] * y), (0, y), x)[1]", (4, 2), (2,)),
    line(
        "nn.scan(lambda s, v: (nn.cond(v[0] > 0, lambda: s * v, lambda: nn.sin(s + y)), s), y, x)",
        (6, 2),
        (2,),
    ),
    line(f"nn.scan(lambda t, w: nn.scan({CELL}, t, w), z, x)", (2, 3, 2), (2, 2), (2,)),
]
SMOOTH = ELEMENTWISE + MOVEMENT + REDUCTIONS + LAYERS + WINDOWS + CONTROL

KINKS = values(-800, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 800)
TIES = np.array([[1.0, 1, 0, -1], [0, 0, 0, 0], [2, 0, 2, 2], [3, 0, 1, 2]])
KINKED = "abs relu relu6 hardtanh leaky_relu elu selu celu softplus logsigmoid hardswish mish silu"
KINKED += " softshrink hardshrink softsign gelu sigmoid tanh"
# PyTorch's second derivatives are not all finite here.
EDGES = [
    *[line(f"nn.{name}(x)", KINKS) for name in KINKED.split()],
    line("nn.clip(x, -1, 1), nn.clip(x, 0, None), nn.prelu(x[None], y)", KINKS, (11,)),
    *[
        line(f"nn.{name}(x, y)", TIES, TIES.T.copy())
        for name in ["maximum", "minimum", "fmax", "fmin", "logaddexp"]
    ],
    *[line(f"nn.{n}(x, 1)", TIES) for n in ["max", "min", "prod", "cumprod", "std", "sort"]],
    *[line(f"nn.vector_norm(x, axis=1, ord={p})", TIES) for p in (1, 2, 3)],
    line("nn.normalize(x)", TIES),
    line("x ** y", values(0, 0, 0, 2), values(0, 1, 2.5, 0)),
    line("nn.max_pool2d(x, 2, 1), nn.max_pool2d(x, 3, 2, 1)", TIES[None]),
    line("nn.max_pool2d(x, 3, 2, 1)", np.where(TIES > 1, TIES, -np.inf)[None]),
    line(
        "nn.softmax(x, 0), nn.logsumexp(x, 0), nn.log_softmax(x, 0)", values(-np.inf, 1, 900, 899)
    ),
    *[
        line(f"nn.scatter(x, 0, y, z, reduce='{how}')", TIES[0], np.arange(16) % 4, TIES.ravel())
        for how in ("multiply", "min", "max")
    ],
    line(
        "nn.grid_sample(x, y, align_corners=False)", (1, 2, 3, 4), f64(1, 2, 3, 2).within(-1.2, 1.2)
    ),
]


@each(on_cpu(SMOOTH))
def test_first_and_second_derivatives(case, device):
    arrays = case.arrays()
    wanted, weights = autograd.expected(case, arrays, order=2)
    autograd.assert_close(autograd.actual(case, arrays, weights, device), wanted, 1e-11)


@each(on_cpu(EDGES))
def test_kinks_ties_and_extremes(case, device):
    arrays = case.arrays()
    wanted, weights = autograd.expected(case, arrays, order=1)
    autograd.assert_close(autograd.actual(case, arrays, weights, device), wanted, 1e-11)


NARROW = [
    case(
        "nn.max_pool2d(nn.relu(nn.conv2d(x, y, None, 2, 1)), 2)", f32(2, 3, 8, 9), f32(4, 3, 3, 3)
    ),
    case(f"{ATTENTION}, is_causal=True, enable_gqa=True)", *[f32(*shape) for shape in GROUPED]),
    case("nn.log_softmax(nn.gelu(nn.layer_norm(x[y], (4,))), 1)", f32(5, 4), indices(5, 7)),
    case("nn.scan(lambda s, v: (nn.tanh(s * v), s), y, x)[0]", f32(4, 3), f32(3)),
    case("nn.softmax(x @ y, 1)", f16(3, 4), f16(4, 5)),
]


@each(NARROW)
def test_narrow_types_on_every_backend(case, device):
    arrays = case.arrays()
    wanted, weights = autograd.expected(case, arrays, order=1)
    found = autograd.actual(case, arrays, weights, device)
    dtype = arrays["x"].dtype
    assert {x.dtype for x in found} == {dtype}
    autograd.assert_close(found, wanted, (4 if dtype == np.float16 else 64) * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("image", "filters", "padding"),
    [((3, 70, 22, 21), 83, 1), ((1, 16, 3, 5), 17, 0), ((2, 130, 9, 6), 16, (3, 0))],
)
def test_convolutions_by_winograd_with_weights_that_change(image, filters, padding):
    chosen = case(f"nn.conv2d(x, y, None, 1, {padding})", f32(*image), f32(filters, image[1], 3, 3))
    arrays = chosen.arrays()
    wanted, weights = autograd.expected(chosen, arrays, order=1)
    found = autograd.actual(chosen, arrays, weights, dmlx.Device("cpu"))
    for actual, expected in zip(found, wanted, strict=True):
        assert np.linalg.norm(actual - expected) < 1e-5 * np.linalg.norm(expected)


def test_the_cpu_transforms_weights_that_change_and_copies_no_patches():
    graph = dmlx.Graph()
    x, w = graph.input("x", (4, 32, 28, 28)), graph.input("w", (32, 32, 3, 3))
    gradient = dmlx.grad(lambda w: dmlx.sin(dmlx.conv2d(x, w, padding=1)).sum())(w)
    program = graph.compile(gradient, device="cpu")
    plan = str(program.profile(*(np.ones(v.shape, np.float32) for v in (x, w))))
    assert plan.count("winograd") == 2
    assert "gather" not in plan


N, M, K = "n", "m", "k"
OVER_SIZES = {
    "x * y + x[:1].sum(), x.mean(0), x.prod(1), nn.cumprod(x, 0)": [(N, M), (M,)],
    "x[1::2, :-1], nn.flip(x, (0,)), nn.concatenate([x, y]), nn.sort(x, 0)": [(N, M), (K, M)],
    "nn.log_softmax(nn.layer_norm(x @ y, (3,)), 0)": [(N, M, K), (K, 3)],
    f"{ATTENTION}, is_causal=True, enable_gqa=True)": [(N, 4, M, 3), (N, 2, K, 3), (N, 2, K, 2)],
    "nn.conv2d(x, y, None, 2, 2), nn.conv2d(x, y, None, 1, 1)": [(N, 2, M, K), (3, 2, 3, 3)],
    "nn.max_pool2d(x, 3, 2, 1), nn.avg_pool2d(x, 3, 2, 1, True)": [(N, 2, M, K)],
    f"nn.scan({CELL}, z, x)": [(N, M), (M, M), (M,)],
}


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("source", OVER_SIZES)
def test_one_program_serves_every_size(source, device):
    """The graph is built by hand, so a rule that asked for a size's value would raise."""
    graph, shapes = dmlx.Graph(), dict(zip("xyz", OVER_SIZES[source], strict=False))
    operands = {name: graph.input(name, shape, np.float64) for name, shape in shapes.items()}
    results = case(source).evaluate(dmlx, operands)
    # These weights give the gradient of the sum of the results' sines.
    weights = [[dmlx.cos(y) for y in results]]
    program = graph.compile(autograd.derivatives(case(source), operands, weights), device=device)
    for sizes in [(2, 5, 4), (1, 1, 1), (3, 4, 7), (4, 6, 1)]:
        named = dict(zip((N, M, K), sizes, strict=True))
        sized = line(source, *[tuple(named.get(n, n) for n in s) for s in shapes.values()])
        arrays = sized.arrays()
        autograd.assert_close(program.run(arrays), autograd.of_sines(case(source), arrays), 1e-11)


def test_each_primitive_has_a_rule_or_needs_none():
    sources = {"input", "constant", "parameter", "size_value", "iota", "result"}
    give_no_floats = {"is_nan", "not", "and", "or", "xor", "shift_left", "shift_right", "equal"}
    give_no_floats |= {"not_equal", "less", "less_equal", "arg_min", "arg_max", "arg_sort"}
    give_no_floats |= {"read_sizes", "suppress"}
    covered = rules.RULES.keys() | rules.FLAT | sources | give_no_floats
    quantized = {"quantized_mat_mul", "integer_mat_mul", "integer_conv2d"}
    assert set(_core.primitives()) - covered == {"bitcast", *quantized}
