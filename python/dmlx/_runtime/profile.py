"""Where a program's time and memory go."""

import json
import operator
import os
import textwrap
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

_NAME_WIDTH = 40


@dataclass(frozen=True)
class MemoryUse:
    """A program's bytes. Weights that programs share count in each of them."""

    weights: int
    arena: int
    staging: int


@dataclass(frozen=True)
class Statistics:
    """The work that new shapes have cost so far.

    A translation builds a graph in Python, a compile turns one into kernels, and a resize gives
    those kernels new sizes. `reasons` says what forced the latest translations and compiles.
    """

    translations: int = 0
    compiles: int = 0
    resizes: int = 0
    resize_seconds: float = 0.0
    reasons: tuple[str, ...] = ()

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(*map(operator.add, astuple(self), astuple(other)))


@dataclass(frozen=True)
class StepProfile:
    """One fused step. `bytes` is the least traffic: each element read or written once."""

    name: str
    sources: tuple[str, ...]
    seconds: float
    flops: int
    bytes: int

    @property
    def flops_per_second(self) -> float:
        """The arithmetic rate, or 0 for a step too short to time."""
        return self.flops / self.seconds if self.seconds else 0.0

    @property
    def bytes_per_second(self) -> float:
        """The memory rate, or 0 for a step too short to time."""
        return self.bytes / self.seconds if self.seconds else 0.0


@dataclass(frozen=True, repr=False)
class Profile:
    """The steps of one run, in order. It prints as a table."""

    steps: tuple[StepProfile, ...]

    @property
    def seconds(self) -> float:
        """The time of all steps, without the copies in and out."""
        return sum(step.seconds for step in self.steps)

    def chrome_trace(self) -> str:
        """The steps as JSON for Perfetto or chrome://tracing."""
        events = []
        start = 0.0
        for step in self.steps:
            details = {
                "sources": step.sources,
                "FLOP/s": step.flops_per_second,
                "bytes/s": step.bytes_per_second,
            }
            span = {"ts": start * 1e6, "dur": step.seconds * 1e6}
            events.append(
                {"name": step.name, "ph": "X", "pid": 0, "tid": 0, **span, "args": details}
            )
            start += step.seconds
        return json.dumps({"traceEvents": events})

    def save_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes `chrome_trace()` to a file."""
        Path(path).write_text(self.chrome_trace(), encoding="utf-8")

    def __iter__(self) -> Iterator[StepProfile]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        total = self.seconds
        lines = [
            f"{'step':{_NAME_WIDTH}} {'ms':>9} {'share':>6} {'GFLOP/s':>9} {'GB/s':>8}  source"
        ]
        for step in self.steps:
            name = textwrap.shorten(step.name.replace("+", "+ "), _NAME_WIDTH, placeholder="...")
            more = f" and {len(step.sources) - 1} more" if len(step.sources) > 1 else ""
            lines.append(
                f"{name.replace('+ ', '+'):{_NAME_WIDTH}} {step.seconds * 1e3:9.3f} "
                f"{step.seconds / (total or 1):6.1%} {step.flops_per_second / 1e9:9.1f} "
                f"{step.bytes_per_second / 1e9:8.1f}  {''.join(step.sources[:1])}{more}"
            )
        return "\n".join([*lines, f"{'total':{_NAME_WIDTH}} {total * 1e3:9.3f}"])
