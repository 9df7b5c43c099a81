"""A case is a line of Python over x, y, z, ..., in which `nn` is dmlx or else PyTorch."""

import functools

import numpy as np
import torch

import dmlx
from dmlx._autodiff import vjp
from ops.cases import in_float64, leaves
from ops.comparison import is_float


class PyTorch:
    """`torch.nn.functional` and `torch`, and the few operators that they spell differently."""

    def __getattr__(self, name):
        return getattr(torch.nn.functional, name, None) or getattr(torch, name)

    max, min = staticmethod(torch.amax), staticmethod(torch.amin)
    vector_norm = staticmethod(torch.linalg.vector_norm)
    solve, inv, cholesky = map(
        staticmethod, (torch.linalg.solve, torch.linalg.inv, torch.linalg.cholesky)
    )
    stop_gradient = staticmethod(torch.detach)

    def sort(self, x, axis, descending=False):
        return torch.sort(x, dim=axis, descending=descending, stable=True).values

    def std(self, x, axis):
        return torch.std(x, axis, correction=0)

    def pad(self, x, widths, mode="constant"):
        flat = [amount for pair in widths[::-1] for amount in pair]
        return torch.nn.functional.pad(x, flat if mode == "constant" else flat[:2], mode)

    def scatter(self, x, dim, index, source, reduce=None):
        if reduce is None:
            return torch.scatter(x, dim, index, source)
        names = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}
        return torch.scatter_reduce(x, dim, index, source, names[reduce])

    def scaled_dot_product_attention(self, *arguments, **options):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # has all orders
            return torch.nn.functional.scaled_dot_product_attention(*arguments, **options)

    def cond(self, flag, first, second, *operands):
        return (first if flag else second)(*operands)

    def scan(self, f, state, xs=None, length=None, reverse=False):
        rows = [None] * length if xs is None else list(xs)
        outputs = []
        for row in rows[:: -1 if reverse else 1]:
            state, y = f(state, row)
            outputs.append(y)
        return state, None if y is None else torch.stack(outputs[:: -1 if reverse else 1])


def _weights(shape, position):
    """What each result is multiplied by. It is a function of the shape, so all sides agree."""
    return np.random.default_rng(position).uniform(0.5, 1.5, shape)


def _evaluate(case, nn, operands):
    return leaves(eval(case.source, {"nn": nn, "np": np, **operands}))


def _varied(case, arrays):
    return [name for name, x in arrays.items() if is_float(x.dtype) and name not in case.fixed]


def expected(case, arrays, order):
    """For each order, the gradients of a weighted sum of the last order's, and the weights."""
    operands = {name: torch.from_numpy(x.copy()) for name, x in in_float64(arrays).items()}
    varied = [operands[name].requires_grad_() for name in _varied(case, arrays)]
    results = [y for y in _evaluate(case, PyTorch(), operands) if y is not None]
    weights, gradients = [], []
    for _ in range(order):
        weights.append([_weights(y.shape, i) for i, y in enumerate(results)])
        terms = [(y * torch.tensor(w)).sum() for y, w in zip(results, weights[-1], strict=True)]
        total = sum(terms, torch.zeros((), requires_grad=True))
        results = torch.autograd.grad(total, varied, create_graph=True, materialize_grads=True)
        gradients += [y.numpy(force=True) for y in results]
    return gradients, weights


def of_sines(case, arrays):
    """The gradients of the sum of the results' sines."""
    operands = {name: torch.tensor(x, requires_grad=True) for name, x in arrays.items()}
    total = sum(y.sin().sum() for y in _evaluate(case, PyTorch(), operands))
    return [x.numpy() for x in torch.autograd.grad(total, list(operands.values()))]


def derivatives(case, operands, weights):
    """The same gradients as expressions, given expressions for the operands and the weights."""
    names = _varied(case, operands)

    def forward(*varied):
        results = _evaluate(case, dmlx, operands | dict(zip(names, varied, strict=True)))
        return [y for y in results if y is not None]

    def pulled_back(function, seeds, *varied):
        return vjp(function, *varied)[1](seeds)

    function, gradients = forward, []
    for seeds in weights:
        function = functools.partial(pulled_back, function, seeds)
        gradients += function(*[operands[name] for name in names])
    return gradients


def actual(case, arrays, weights, device):
    graph = dmlx.Graph()
    operands = {name: graph.input(name, x.shape, x.dtype) for name, x in arrays.items()}
    return graph.compile(derivatives(case, operands, weights), device=device).run(arrays)


def assert_close(found, wanted, tolerance):
    for position, (a, b) in enumerate(zip(found, wanted, strict=True)):
        scale = np.max(np.abs(b), initial=1, where=np.isfinite(b))
        np.testing.assert_allclose(
            a.astype(np.float64), b, 0, tolerance * scale, err_msg=f"{position=}", strict=True
        )
