import collections

import ml_dtypes
import numpy as np
import pytest

import dmlx

pytestmark = pytest.mark.backends("cpu")

X = np.float32([1, -2, 3])
Layer = collections.namedtuple("Layer", ["weight", "bias"])


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.setenv("DMLX_DEVICE", "cpu")


def cubes(x):
    return (x**3).sum()


def test_arrays_give_arrays_and_tensors_give_tensors(device):
    assert dmlx.grad(cubes)(X).tolist() == [3, 12, 27]
    value, gradient = dmlx.value_and_grad(cubes)(device.tensor(X))
    assert isinstance(gradient, dmlx.Tensor)
    assert (value.numpy(), gradient.numpy().tolist()) == (20, [3, 12, 27])


def test_a_graph_that_is_built_by_hand(device):
    graph = dmlx.Graph()
    x = graph.input("x", ("n",))
    by_array = dmlx.grad(lambda w, v: (w * v).sum())(2.0, x)
    found = graph.compile([dmlx.grad(cubes)(x), by_array], device=device)(X)
    assert [part.tolist() for part in found] == [[3, 12, 27], 2]


def test_gradients_are_nested_as_the_arguments_are():
    def loss(layers, x, scale, *, shift):
        [first], unused = layers["used"], layers["unused"]
        return (first.weight * x).sum() * scale + shift, {"count": x.size, "echo": unused}

    layers = {"used": [Layer(X * 2, None)], "unused": np.ones((2, 1), np.float16)}
    (value, extra), (by_layers, by_scale) = dmlx.value_and_grad(loss, (0, -1), has_aux=True)(
        layers, X, 0.5, shift=1
    )
    assert (value, by_scale, extra["count"], extra["echo"].shape) == (15, 28, 3, (2, 1))
    assert by_layers["used"][0].weight.tolist() == [0.5, -1, 1.5]
    assert by_layers["used"][0].bias is None
    np.testing.assert_array_equal(by_layers["unused"], np.zeros((2, 1), np.float16), strict=True)
    gradient, extra = dmlx.grad(loss, 1, has_aux=True)(layers, X, 2, shift=0)
    assert (gradient.tolist(), extra["count"]) == ([4, -8, 12], 3)


def test_higher_orders_of_a_python_number():
    third = dmlx.grad(dmlx.grad(dmlx.grad(lambda x: x**4)))
    assert (third(2.0), third(0.0)) == (48, 0)


def test_only_the_argument_varies():
    """A closure's use of the same array is a constant to the inner derivative, not to the outer."""
    assert dmlx.grad(lambda x: x * dmlx.grad(lambda y: x + y)(x))(5.0) == 1
    assert dmlx.grad(lambda x: dmlx.grad(lambda y: x * x * y)(1.0))(5.0) == 10
    assert dmlx.jit(lambda x: dmlx.grad(lambda a, b: (a * b).sum())(x, x))(X).tolist() == [1, -2, 3]


def test_a_function_may_update_arrays_and_call_jit():
    def loss(x):
        y = x.copy()
        y[1:] *= x[:-1]
        return dmlx.jit(cubes)(y[:1]) + y.sum()

    @dmlx.jit
    def descend(x):
        gradient = dmlx.grad(loss)(x)
        gradient *= 2
        x -= gradient
        return x

    assert dmlx.grad(loss)(X).tolist() == [2, 4, -2]
    assert descend(X).tolist() == [-3, -10, 7]


def test_one_translation_serves_all_sizes_even_those_that_broadcast():
    by_both = dmlx.jit(dmlx.grad(lambda a, b: (a * b).sum(), (0, 1)), dynamic=True)
    for n, m in [(3, 3), (1, 4), (5, 1), (0, 1), (1, 0), (6, 6)]:
        a, b = np.arange(n, dtype=np.float32) + 1, np.arange(m, dtype=np.float32) + 2
        for found, own, other in zip(by_both(a, b), (a, b), (b, a), strict=True):
            stretched = other * np.ones_like(own)
            assert found.tolist() == ([stretched.sum()] if len(own) == 1 else stretched.tolist())
    assert by_both.statistics.translations == 1


def test_sizes_that_data_decides():
    assert dmlx.grad(lambda x: cubes(x[x > 0]))(X).tolist() == [3, 0, 27]


def test_only_the_branch_that_is_taken_has_a_gradient():
    root = dmlx.grad(lambda x: dmlx.cond(x > 0, np.sqrt, lambda v: v * 3, x))
    assert (root(4.0), root(-4.0)) == (0.25, 3)


def test_stop_gradient_takes_nested_values_and_hides_what_has_no_rule():
    def loss(x):
        held = dmlx.stop_gradient({"x": x, "number": 2})
        return x * held["number"] * dmlx.while_loop(lambda v: v < 10, lambda v: v * 2, held["x"])

    assert dmlx.grad(loss)(3.0) == 24
    assert dmlx.stop_gradient(X) is X


def _selected_in_a_branch(x):
    return dmlx.cond(x[0] > 0, lambda: x[x > 0].sum(), lambda: x[0])


def _doubled_until_large(x):
    return dmlx.while_loop(lambda v: v < 9, lambda v: v * 2, x[0])


def _reinterpreted(x):
    return x.astype(np.float16).view(ml_dtypes.bfloat16).sum()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dmlx.grad(lambda x: x)(X), dmlx.ShapeError, r"a scalar, not the shape \(3,\)"),
        (lambda: dmlx.grad(np.argmax)(X), dmlx.DTypeError, "must give a float, not int64"),
        (lambda: dmlx.grad(cubes)(np.arange(3)), dmlx.DTypeError, "only floats have gradients"),
        (lambda: dmlx.grad(cubes)(3), dmlx.DTypeError, "only floats have gradients"),
        (lambda: dmlx.grad(cubes)({}), dmlx.ArgumentError, "hold no array"),
        (lambda: dmlx.grad(cubes)((X, "text")), dmlx.DTypeError, "<U4|str"),
        (lambda: dmlx.grad(lambda x: (x[0], x))(X), dmlx.ArgumentError, "with has_aux=True it"),
        (lambda: dmlx.grad(cubes, has_aux=True)(X), dmlx.ArgumentError, "must give a pair"),
        (lambda: dmlx.grad(cubes, 1)(X), dmlx.ArgumentError, "there are 1 positional"),
        (lambda: dmlx.grad(cubes, (0, -1))(X), dmlx.ArgumentError, "one argument twice"),
        (lambda: dmlx.grad(cubes, "x"), dmlx.DTypeError, "argnums must be an integer"),
        (lambda: dmlx.grad(X), dmlx.ArgumentError, "only a function"),
        (lambda: dmlx.grad(_doubled_until_large)(X), dmlx.UnsupportedError, "while_loop.*use scan"),
        (lambda: dmlx.grad(_selected_in_a_branch)(X), dmlx.UnsupportedError, "data decides a size"),
        (lambda: dmlx.grad(_reinterpreted)(X), dmlx.UnsupportedError, "bitcast has no derivative"),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
