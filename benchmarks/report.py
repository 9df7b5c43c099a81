"""A run's results as Markdown, JSON and a chart."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .case import DMLX, Measurement, Result
from .startup import Startup

MISSING = "-"


def number(value: float | None, scale: float = 1, unit: str = "") -> str:
    if value is None:
        return MISSING
    value *= scale
    return (f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}") + unit


def time_text(measurement: Measurement | None, calls: int = 1) -> str:
    if measurement is None:
        return MISSING
    if measurement.failure:
        return "refused" if measurement.failure.startswith("UnsupportedError") else "failed"
    return number(measurement.seconds, 1e3 / calls) + ("" if measurement.right else " (wrong)")


def error_text(error: float | None) -> str:
    return MISSING if error is None else f"{error:.0e}"


def _rate(rate: float | None, peak: str) -> str:
    giga = rate is not None and rate < 1e12
    unit = ("G" if giga else "T") + ("B/s" if peak == "copy" else "FLOP/s")
    return number(rate, 1e-9 if giga else 1e-12, f" {unit}")


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def progress_line(result: Result) -> str:
    engines = ", ".join(
        f"{name} {time_text(m)} ms (error {error_text(m.error)}, first {number(m.first_seconds)} s)"
        if not m.failure
        else f"{name} failed ({m.failure})"
        for name, m in result.engines.items()
    )
    line = f"{result.name}: ratio {number(result.ratio)}; {engines}"
    if result.on_device:
        times = ", ".join(f"{name} {time_text(m)} ms" for name, m in result.on_device.items())
        line += f"; on device memory, ratio {number(result.without_copies().ratio)}; {times}"
    return line


def _mean(results: list[Result]) -> str:
    models = [result for result in results if result.in_mean]
    ratios = {result.name: result.ratio for result in models if result.ratio}
    if not ratios:
        return ""
    worst = max(ratios, key=ratios.__getitem__)
    short = [r.name for r in models if r.ratio and not all(map(r.seconds, r.engines))]
    return (
        f"Over {len(ratios)} of {len(models)} models, the ratios' geometric mean is "
        f"{statistics.geometric_mean(ratios.values()):.2f}, and the worst is "
        f"{ratios[worst]:.2f} ({worst})."
    ) + (f" A peer failed, and might have been faster, on {', '.join(short)}." if short else "")


@dataclass
class Report:
    machine: dict[str, str] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    startups: list[Startup] = field(default_factory=list)

    @property
    def dmlx_succeeded(self) -> bool:
        started = all(not s.failure for s in self.startups if s.engine.startswith(DMLX))
        return started and all(row.seconds(DMLX) for row in self.results + self._on_device())

    def _on_device(self) -> list[Result]:
        return [result.without_copies() for result in self.results if result.on_device]

    def peak(self, kind: str) -> float | None:
        """The best rate of the probe and of any engine's plain matrix product."""
        if kind not in self.peaks:
            return None
        products = [r for r in self.results if r.peak == kind and r.name.startswith("matmul")]
        return max([self.peaks[kind], *(r.rate(e) or 0 for r in products for e in r.engines)])

    def markdown(self) -> str:
        facts = self.machine | {f"peak {k}": _rate(self.peak(k), k) for k in self.peaks}
        parts = ["\n".join(f"- {name}: {value}" for name, value in facts.items())]
        if self.results:
            parts += [self._timings(), _mean(self.results)]
        if rows := self._on_device():
            parts += [self._table("on device memory, ms", rows), _mean(rows)]
        if self.startups:
            parts.append(self._startups())
        parts.append("\n".join(dict.fromkeys(self._failures())))
        return "\n\n".join(filter(None, parts))

    def _timings(self) -> str:
        return self._table("median ms", self.results)

    def _table(self, title: str, results: list[Result]) -> str:
        names = list(dict.fromkeys(name for result in results for name in result.engines))
        rows = []
        for result in results:
            rate, peak = result.rate(), self.peak(result.peak)
            rows.append(
                [
                    result.name,
                    *(time_text(result.engines.get(name)) for name in names),
                    f"{result.ratio:.2f}" if result.ratio else MISSING,
                    _rate(rate, result.peak),
                    f"{rate / peak:.0%}" if rate and peak else MISSING,
                    error_text(result.engines.get(DMLX, Measurement()).error),
                ]
            )
        return table([title, *names, "ratio", "rate", "of peak", "error"], rows)

    def _startups(self) -> str:
        header = ["new process", "first answer, s", "new batch size, s", "peak MB"]
        rows = [
            [
                f"{s.name}, {s.engine}",
                "failed" if s.failure else number(s.seconds),
                number(s.new_shape_seconds),
                number(s.peak_bytes, 1e-6),
                MISSING if s.idle_cores is None else f"{s.idle_cores:.2f}",
                error_text(s.error),
            ]
            for s in self.startups
        ]
        return table([*header, "busy cores when idle", "error"], rows)

    def _failures(self) -> list[str]:
        rows = self.results + self._on_device()
        failures = [(r.name, e, m.failure) for r in rows for e, m in r.engines.items()]
        failures += [(s.name, s.engine, s.failure) for s in self.startups]
        return [f"- {name}, {engine}: {why}" for name, engine, why in failures if why]

    def save(self, stem: Path) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        stem.with_suffix(".md").write_text(self.markdown() + "\n", encoding="utf-8")
        stem.with_suffix(".json").write_text(json.dumps(asdict(self), indent=1) + "\n")

    def draw(self, path: Path) -> None:
        """One bar for each case that has a ratio."""
        from matplotlib.figure import Figure

        ratios = {result.name: result.ratio for result in self.results if result.ratio}
        ratios |= {f"{row.name}, on device": row.ratio for row in self._on_device() if row.ratio}
        figure = Figure(figsize=(7, 1 + 0.25 * len(ratios)), layout="constrained")
        axes = figure.subplots()
        colours = ["tab:blue" if ratio <= 1 else "tab:orange" for ratio in ratios.values()]
        bars = axes.barh(list(ratios), list(ratios.values()), color=colours)
        axes.bar_label(bars, fmt="%.2f", padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.margins(x=0.1, y=0.01)
        axes.set(xlabel="dmlx's time over its rival's (lower is better)")
        axes.set_title(self.machine.get("device", ""), fontsize="medium")
        figure.savefig(path)
