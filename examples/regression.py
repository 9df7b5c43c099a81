"""Fits a linear model by least squares, with the whole solver in one graph."""

import numpy as np

import dmlx


def solve(system: dmlx.Expression) -> dmlx.Expression:
    """Solves [A | b] by Gauss-Jordan elimination. A positive definite A needs no row swaps."""
    rows = np.arange(system.shape[0])[:, np.newaxis]
    for i in range(len(rows)):
        pivot_row = system[i] / system[i, i]
        system = dmlx.where(rows == i, pivot_row, system - system[:, i : i + 1] * pivot_row)
    return system[:, -1]


def compile_fit(samples: int, features: int, device: dmlx.Device) -> dmlx.Program:
    """A program from `x` [samples, features] and `y` [samples] to slopes, intercept and R²."""
    graph = dmlx.Graph()
    x = graph.input("x", (samples, features), np.float32)
    y = graph.input("y", (samples,), np.float32)

    # Centring takes the intercept out of the normal equations, and conditions them better.
    table = dmlx.concatenate([x, y[:, np.newaxis]], axis=1)
    means = table.mean(axis=0)
    centred = table - means
    slopes = solve(centred[:, :-1].T @ centred)
    residuals = centred[:, -1] - centred[:, :-1] @ slopes
    outputs = {
        "slopes": slopes,
        "intercept": means[-1] - means[:-1] @ slopes,
        "r_squared": 1 - (residuals**2).sum() / (centred[:, -1] ** 2).sum(),
    }
    return graph.compile(outputs, device=device)


def main() -> None:
    random = np.random.default_rng(0)
    true_slopes, true_intercept = np.array([2.0, -1.0, 0.5, 3.0]), 7.0
    x = random.normal(size=(10_000, len(true_slopes)))
    y = x @ true_slopes + true_intercept + random.normal(scale=0.1, size=len(x))

    slopes, intercept, r_squared = compile_fit(*x.shape, dmlx.Device())(x, y)
    print(f"slopes     {slopes.round(2)}, truly {true_slopes}")
    print(f"intercept  {intercept:.2f}, truly {true_intercept}")
    print(f"R squared  {r_squared:.4f}")


if __name__ == "__main__":
    main()
