"""Training steps in float32: the loss, its gradients, and an update by SGD with momentum.

Each network is written once, over `nn`, which is dmlx or `torch.nn.functional`. Parameters stay on
the device, and each step takes its batch from NumPy and gives its loss to NumPy.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import engines
from .case import DMLX, Case, Runner, Settings, Workload

RATE, MOMENTUM = 1e-3, 0.9
# Rounding turns a few ReLUs on or off, which moves a gradient far more than it moves the loss.
TOLERANCE = 1e-2
RESNET_WIDTHS, CLASSES, SIDE = (64, 128, 256, 512), 1000, 224
LAYERS, WIDTH, HEADS, VOCABULARY, LENGTH = 4, 256, 4, 4096, 128


class Task(NamedTuple):
    logits: Callable[[Any, dict, Any], Any]  # of `nn`, the parameters and the inputs
    shapes: dict[str, tuple[int, ...]]
    inputs: np.ndarray
    labels: np.ndarray

    def parameters(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng(0)
        return {
            name: random.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
            if len(shape) > 1
            else np.full(shape, name.endswith("scale"), np.float32)
            for name, shape in self.shapes.items()
        }


def _resnet_logits(nn: Any, p: dict, x: Any) -> Any:
    def layer(name: str, x: Any, stride: int = 1) -> Any:
        x = nn.conv2d(x, p[name], None, stride, p[name].shape[2] // 2)
        return nn.batch_norm(x, None, None, p[f"{name}.scale"], p[f"{name}.bias"], True)

    x = nn.max_pool2d(nn.relu(layer("stem", x, 2)), 3, 2, 1)
    for block in range(2 * len(RESNET_WIDTHS)):
        shrinks = f"{block}.skip" in p
        y = layer(f"{block}.second", nn.relu(layer(f"{block}.first", x, 1 + shrinks)))
        x = nn.relu(y + (layer(f"{block}.skip", x, 2) if shrinks else x))
    return nn.linear(x.mean((2, 3)), p["head"], p["head.bias"])


def resnet18(batch: int, side: int = SIDE) -> Task:
    inputs = RESNET_WIDTHS[0]
    kernels = {"stem": (inputs, 3, 7, 7)}
    for block, width in enumerate(np.repeat(RESNET_WIDTHS, 2).tolist()):
        kernels[f"{block}.first"] = (width, inputs, 3, 3)
        kernels[f"{block}.second"] = (width, width, 3, 3)
        if width != inputs:
            kernels[f"{block}.skip"] = (width, inputs, 1, 1)
        inputs = width
    norms = {f"{name}.{part}": s[:1] for name, s in kernels.items() for part in ("scale", "bias")}
    shapes = kernels | norms | {"head": (CLASSES, inputs), "head.bias": (CLASSES,)}
    random = np.random.default_rng(1)
    images = random.standard_normal((batch, 3, side, side), np.float32)
    return Task(_resnet_logits, shapes, images, random.integers(CLASSES, size=batch))


def _transformer_logits(nn: Any, p: dict, tokens: Any) -> Any:
    def layer(name: str, x: Any) -> Any:
        return nn.linear(x, p[name], p[f"{name}.bias"])

    def norm(name: str, x: Any) -> Any:
        return nn.layer_norm(x, (WIDTH,), p[f"{name}.scale"], p[f"{name}.shift"])

    x = nn.embedding(tokens, p["tokens"]) + p["places"]
    for i in range(LAYERS):
        normed = norm(f"{i}.query", x)
        q, k, v = [
            layer(f"{i}.{name}", normed).reshape(*tokens.shape, HEADS, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        ]
        mixed = nn.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + layer(f"{i}.out", mixed.swapaxes(1, 2).reshape(x.shape))
        x = x + layer(f"{i}.down", nn.gelu(layer(f"{i}.up", norm(f"{i}.up", x))))
    return layer("head", norm("head", x)).reshape(-1, VOCABULARY)


def transformer(batch: int) -> Task:
    matrices, normed = {"head": (VOCABULARY, WIDTH)}, ["head"]
    for i in range(LAYERS):
        matrices |= {f"{i}.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value", "out")}
        matrices |= {f"{i}.up": (4 * WIDTH, WIDTH), f"{i}.down": (WIDTH, 4 * WIDTH)}
        normed += [f"{i}.query", f"{i}.up"]
    shapes = matrices | {f"{name}.bias": shape[:1] for name, shape in matrices.items()}
    shapes |= {f"{name}.{part}": (WIDTH,) for name in normed for part in ("scale", "shift")}
    shapes |= {"tokens": (VOCABULARY, WIDTH), "places": (LENGTH, WIDTH)}
    text = np.random.default_rng(1).integers(VOCABULARY, size=(batch, LENGTH + 1))
    return Task(_transformer_logits, shapes, text[:, :-1].copy(), text[:, 1:].flatten())


def _dmlx_step(settings: Settings, task: Task) -> Any:
    import dmlx

    def loss(parameters: dict, inputs: Any, labels: Any) -> Any:
        scores = dmlx.log_softmax(task.logits(dmlx, parameters, inputs))
        return -dmlx.take_along_axis(scores, labels[:, None], 1).mean()

    @dmlx.jit(tune=settings.tune)
    def step(parameters: dict, velocities: dict, inputs: Any, labels: Any) -> Any:
        value, gradients = dmlx.value_and_grad(loss)(parameters, inputs, labels)
        velocities = {name: MOMENTUM * v + gradients[name] for name, v in velocities.items()}
        return (
            value,
            {name: x - RATE * velocities[name] for name, x in parameters.items()},
            velocities,
        )

    return step


def _initial_state(settings: Settings, task: Task) -> list[dict]:
    device, initial = engines.dmlx_device(settings), task.parameters()
    return [{name: device.tensor(x * factor) for name, x in initial.items()} for factor in (1, 0)]


def _joined(velocities: Iterable) -> np.ndarray:
    return np.concatenate([v.numpy().ravel() for v in velocities])


def _called(make_step: Callable, settings: Settings, task: Task) -> Runner:
    """A call of the `jit` function for each step, as eager PyTorch is called."""
    step, state = make_step(), _initial_state(settings, task)

    def call() -> np.ndarray:
        value, *state[:] = step(*state, task.inputs, task.labels)
        return value.numpy()

    def answer() -> np.ndarray:
        call()
        return _joined(state[1].values())

    def profile() -> object:
        program = step.specialize(*state, task.inputs, task.labels)
        return program.profile(*state[0].values(), *state[1].values(), task.inputs, task.labels)

    return Runner(call, answer, profile=profile)


def _replayed(make_step: Callable, settings: Settings, task: Task) -> Runner:
    """Recorded once, as a CUDA graph is: from one set of Tensors to another, and back."""
    states = [_initial_state(settings, task) for _ in range(2)]
    program = make_step().specialize(*states[0], task.inputs, task.labels)
    batch = [program.device.tensor(x) for x in (task.inputs, task.labels)]
    sets = [[*parameters.values(), *velocities.values()] for parameters, velocities in states]
    loss, *updated = program.outputs
    tables = itertools.cycle(
        [
            program.bind(dict(zip([*program.inputs, *updated], old + batch + new, strict=True)))
            for old, new in (sets, sets[::-1])
        ]
    )

    def call() -> np.ndarray:
        batch[0].write(task.inputs)
        batch[1].write(task.labels)
        (table := next(tables)).run()
        return table[loss].numpy()

    def answer() -> np.ndarray:
        call()
        return _joined(states[1][1].values())

    return Runner(call, answer, profile=lambda: program.profile(*sets[0], *batch))


def _torch_step(task: Task, device: str) -> tuple[Callable, np.ndarray]:
    """The step, and the gradients that its first call found."""
    import torch
    from torch.nn import functional

    from . import pytorch  # noqa: F401  (its settings keep float32 products exact)

    parameters = {
        name: torch.tensor(x, device=device, requires_grad=True)
        for name, x in task.parameters().items()
    }
    optimizer = torch.optim.SGD(parameters.values(), RATE, MOMENTUM, fused=True)

    @torch.enable_grad()
    def step(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(task.logits(functional, parameters, inputs), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step(*[torch.from_numpy(x).to(device) for x in (task.inputs, task.labels)])
    return step, torch.cat([x.grad.ravel() for x in parameters.values()]).cpu().numpy()


def _torch(style: str, settings: Settings, task: Task) -> Runner:
    from . import pytorch

    step, gradients = _torch_step(task, settings.torch_device)
    runner = getattr(pytorch, style)(settings, step, [task.inputs, task.labels])
    return Runner(runner.call, lambda: gradients)


def _workload(make: Callable[[], Task], peers: dict[str, str], settings: Settings) -> Workload:
    """The answer is the first step's gradients."""
    from . import pytorch

    task = make()
    with pytorch.few_threads():
        expected = _torch_step(task, "cpu")[1]
    arguments = functools.cache(partial(_dmlx_step, settings, task)), settings, task
    runners = {DMLX: partial(_called, *arguments)}
    if "cuda_graph" in peers.values():
        runners = {DMLX: partial(_replayed, *arguments), "dmlx-jit": runners[DMLX]}
    runners |= {name: partial(_torch, style, settings, task) for name, style in peers.items()}
    return Workload(runners, expected, TOLERANCE)


def cases(batch: int, peers: dict[str, str]) -> list[Case]:
    """`peers` gives each one's function in pytorch.py."""
    return [
        Case(
            f"train-{make.__name__}-b{batch}",
            partial(_workload, partial(make, batch), peers),
            (*peers,),
        )
        for make in (resnet18, transformer)
    ]
