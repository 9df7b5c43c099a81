"""Heat spreading through an insulated plate, whose state stays on the device between steps."""

import numpy as np

import dmlx

DIFFUSIVITY = 0.2  # per step and cell; the scheme is stable up to 0.25


class Plate:
    """Two Tensors take turns to hold the temperatures, since a step reads its neighbours'."""

    def __init__(self, temperatures: np.ndarray, device: dmlx.Device) -> None:
        self.state = device.tensor(temperatures)
        spare = device.empty(temperatures.shape, temperatures.dtype)

        graph = dmlx.Graph()
        now = graph.input("now", temperatures.shape, temperatures.dtype)
        around = dmlx.pad(now, 1, mode="edge")
        neighbours = around[:-2, 1:-1] + around[2:, 1:-1] + around[1:-1, :-2] + around[1:-1, 2:]
        step = graph.compile({"later": now + DIFFUSIVITY * (neighbours - 4 * now)}, device=device)
        self._two_steps = dmlx.Pipeline(
            [step.bind(now=self.state, later=spare), step.bind(now=spare, later=self.state)]
        )

        # A second program reads the same Tensor, so only two numbers travel to the host.
        summary = graph.compile({"hottest": now.max(), "mean": now.mean()}, device=device)
        self._summary = summary.bind(now=self.state)

    def advance(self, pairs_of_steps: int) -> None:
        self._two_steps.run(times=pairs_of_steps)

    def read(self) -> dict[str, float]:
        self._summary.run()
        return {name: float(self._summary[name].numpy()) for name in ("hottest", "mean")}


def main() -> None:
    temperatures = np.full((128, 128), 20, np.float32)
    temperatures[48:80, 48:80] = 500
    plate = Plate(temperatures, dmlx.Device())
    for steps in range(200, 1001, 200):
        plate.advance(100)
        hottest, mean = plate.read().values()
        print(f"after {steps:4} steps: hottest {hottest:5.1f}, mean {mean:.1f}")


if __name__ == "__main__":
    main()
