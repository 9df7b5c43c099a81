"""Trains a small convolutional network with Adam to tell shapes apart, and draws its loss curve.

A whole step is one program. The parameters and the optimiser's state stay on the device.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np

import dmlx

SIDE = 16
SHAPES = ("disc", "ring", "square", "cross")
RATE, DECAYS, EPSILON = 0.01, (0.9, 0.999), 1e-8

# By name: arrays at first, Tensors between steps, and Expressions while a step is traced.
Parameters = dict[str, Any]


def draw_shapes(random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images [count, 1, SIDE, SIDE] of a shape at any place and size, and their labels."""
    centres = random.uniform(5, SIDE - 6, (2, count, 1, 1))
    y, x = abs(np.indices((SIDE, SIDE))[:, np.newaxis] - centres) / random.uniform(
        3, 5, (count, 1, 1)
    )
    radius, in_box = np.hypot(x, y), np.maximum(x, y) < 1
    masks = [radius < 1, (radius < 1) & (radius > 0.6), in_box, in_box & (np.minimum(x, y) < 0.3)]
    labels = random.integers(len(SHAPES), size=count, dtype=np.int32)
    images = np.stack(masks)[labels, np.arange(count)] + random.normal(0, 0.2, (count, SIDE, SIDE))
    return images[:, np.newaxis].astype(np.float32), labels


def initial_parameters(random: np.random.Generator) -> Parameters:
    shapes = {"first": (8, 1, 3, 3), "second": (16, 8, 3, 3), "last": (len(SHAPES), SIDE * SIDE)}
    parameters = {}
    for name, shape in shapes.items():
        deviation = math.sqrt(1 / math.prod(shape[1:]))
        parameters[name] = random.normal(0, deviation, shape).astype(np.float32)
        parameters[f"{name} bias"] = np.zeros(shape[0], np.float32)
    return parameters


def network(parameters: Parameters, x: dmlx.Expression) -> dmlx.Expression:
    for name in ("first", "second"):
        x = dmlx.conv2d(x, parameters[name], parameters[f"{name} bias"], padding=1)
        x = dmlx.max_pool2d(dmlx.relu(x), 2)
    return dmlx.linear(x.flatten(1), parameters["last"], parameters["last bias"])


def cross_entropy(
    parameters: Parameters, images: dmlx.Expression, labels: dmlx.Expression
) -> dmlx.Expression:
    log_probabilities = dmlx.log_softmax(network(parameters, images))
    return -dmlx.take_along_axis(log_probabilities, labels[:, np.newaxis], 1).mean()


@dmlx.jit
def train_step(state: Any, images: dmlx.Expression, labels: dmlx.Expression) -> Any:
    """The next state, and the loss. The state is the step count, the parameters and two moments."""
    count, parameters, means, squares = state
    loss, gradients = dmlx.value_and_grad(cross_entropy)(parameters, images, labels)
    count, (slow, slower) = count + 1, DECAYS
    means = {name: slow * means[name] + (1 - slow) * g for name, g in gradients.items()}
    squares = {name: slower * squares[name] + (1 - slower) * g * g for name, g in gradients.items()}
    rate, correction = RATE / (1 - slow**count), 1 - slower**count
    parameters = {
        name: value - rate * means[name] / (dmlx.sqrt(squares[name] / correction) + EPSILON)
        for name, value in parameters.items()
    }
    return (count, parameters, means, squares), loss


def train(device: dmlx.Device, steps: int, batch: int = 64) -> tuple[Parameters, list[float]]:
    """The trained parameters, as Tensors, and each step's loss."""
    random = np.random.default_rng(0)
    initial = initial_parameters(random)
    parameters = {name: device.tensor(value) for name, value in initial.items()}
    zeros = {name: device.tensor(np.zeros_like(value)) for name, value in initial.items()}
    state, losses = (device.tensor(np.float32(0)), parameters, zeros, zeros), []
    for _ in range(steps):
        state, loss = train_step(state, *draw_shapes(random, batch))
        losses.append(float(loss.numpy()))
    return state[1], losses


def accuracy(parameters: Parameters, count: int = 1000) -> float:
    """On images that training has not seen."""
    images, labels = draw_shapes(np.random.default_rng(1), count)
    return float(np.mean(dmlx.jit(network)(parameters, images).numpy().argmax(1) == labels))


def loss_curve(losses: list[float]) -> str:
    """An SVG picture."""
    top, count = max(losses), len(losses)
    points = [f"{50 + 430 * i / count:.1f},{260 - 240 * x / top:.1f}" for i, x in enumerate(losses)]
    return f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 500 300"
  font-family="sans-serif" font-size="12" text-anchor="end">
<rect width="500" height="300" fill="white"/>
<path d="M50 20V260H480" fill="none" stroke="gray"/>
<polyline points="{" ".join(points)}" fill="none" stroke="steelblue"/>
<text x="44" y="24">{top:.2f}</text><text x="44" y="144">loss</text><text x="44" y="264">0</text>
<text x="280" y="280">step</text><text x="480" y="280">{count}</text>
</svg>
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--curve", type=Path, default="loss.svg", help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")

    parameters, losses = train(dmlx.Device(), arguments.steps)
    arguments.curve.write_text(loss_curve(losses), encoding="utf-8")
    print(f"loss      {losses[0]:.3f} at first, {losses[-1]:.3f} at last; see {arguments.curve}")
    print(f"accuracy  {accuracy(parameters):.1%} on new images")


if __name__ == "__main__":
    main()
