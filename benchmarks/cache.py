"""Exported models with inputs and PyTorch's answers, kept on disk so that timing needs no PyTorch.

`python -m benchmarks.cache MODEL...` fills the cache ahead of time.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
FOLDER = Path(os.environ.get("DMLX_BENCHMARK_CACHE", ROOT / "build" / "models"))
LEAST_THREADS = 4  # of an export: the largest ones outlast the others by far
EXPORTERS = ("torchscript", "dynamo")


@dataclass(frozen=True)
class Exported:
    """One model's folder in the cache."""

    name: str
    exporter: str = EXPORTERS[0]

    @property
    def folder(self) -> Path:
        return FOLDER / f"{self.name}-{self.exporter}"

    @property
    def onnx(self) -> Path:
        return self.folder / "model.onnx"

    def flops(self, batch: int) -> int:
        """Of the matrix products and convolutions, done directly."""
        return batch * json.loads((self.folder / "flops.json").read_text())

    def inputs(self, batch: int) -> dict[str, np.ndarray]:
        with np.load(self.folder / "inputs.npz") as arrays:
            return {name: _cycle(array, batch) for name, array in arrays.items()}

    def output(self, batch: int) -> np.ndarray:
        return _cycle(np.load(self.folder / "output.npy"), batch)


def _cycle(samples: np.ndarray, batch: int) -> np.ndarray:
    return samples[np.arange(batch) % len(samples)]


def start_exports(
    models: Iterable[Exported], processes: int, seconds: float | None = None
) -> dict[Exported, Future]:
    """Exports the models that are missing, each in its own process and within `seconds`."""

    def export(model: Exported) -> None:
        print(f"exporting {model.folder}", file=sys.stderr)
        command = ["-m", "benchmarks.export", model.name, model.exporter, str(model.folder)]
        subprocess.run(
            [sys.executable, *command], cwd=ROOT, env=environment, timeout=seconds, check=False
        )

    missing = [model for model in dict.fromkeys(models) if not model.folder.exists()]
    threads = max(min(processes, LEAST_THREADS), processes // max(1, len(missing)))
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "passive"}
    pool = ThreadPoolExecutor(processes)
    exports = {model: pool.submit(export, model) for model in missing}
    pool.shutdown(wait=False)
    return exports


def fill(models: Iterable[Exported], processes: int) -> list[Exported]:
    """Exports the models that are missing. Returns those that failed."""
    exports = start_exports(models, processes)
    wait(exports.values())
    return [model for model in exports if not model.folder.exists()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="names from benchmarks/models.py")
    parser.add_argument("--exporter", choices=EXPORTERS, default=EXPORTERS[0])
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    wanted = [Exported(name, arguments.exporter) for name in arguments.models]
    sys.exit(bool(fill(wanted, arguments.processes)))
