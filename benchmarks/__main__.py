"""Times dmlx and its peers, interleaved and with equal threads, after checking their answers."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from . import cache, cpu, driver, gpu, startup
from .case import Settings
from .jobs import suite as jobs

SUITES = {"cpu": cpu, "gpu": gpu, "jobs": jobs}
ROUNDS = 9


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    peers = {"nargs": "*", "choices": sorted({*cpu.PEERS, *gpu.PEERS}), "metavar": "PEER"}
    add = parser.add_argument
    add("suite", choices=SUITES)
    add("filters", nargs="*", help="run only the cases whose names contain one of these")
    add("--list", action="store_true", help="print the cases' names")
    add("--peers", **peers, help="only these of %(choices)s; with none, dmlx runs alone")
    add("--skip", **peers, default=[], help="not these peers; torch-compile takes minutes")
    add("--rounds", type=int, help=f"turns of each engine (default: {ROUNDS}; jobs: {jobs.ROUNDS})")
    add("--threads", type=int, default=os.cpu_count(), help="default: %(default)s")
    add(
        "--together",
        type=int,
        default=1,
        metavar="N",
        help="prepare N cases at once, then time each",
    )
    add("--patience", type=float, metavar="SECONDS", help="the most for a peer's compile")
    add("--device", help="dmlx's device (default: vulkan for the gpu suite, else cpu)")
    add("--torch-device", help="PyTorch's device (default: cpu or cuda, by suite)")
    add("--exporter", choices=cache.EXPORTERS, default=cache.EXPORTERS[0])
    add("--tune", action="store_true", help="compile with tune=True")
    add("--profile", action="store_true", help="print dmlx's time for each step")
    add("--output", type=Path, metavar="STEM", help="write STEM.md, STEM.json and STEM.svg")
    arguments = parser.parse_args()
    if arguments.rounds is None:
        arguments.rounds = jobs.ROUNDS if arguments.suite == "jobs" else ROUNDS
    if min(arguments.rounds, arguments.threads, arguments.together) < 1:
        parser.error("--rounds, --threads and --together must be at least 1")
    return arguments


def _settings(arguments: argparse.Namespace) -> Settings:
    on_cpu = arguments.suite != "gpu"
    return Settings(
        device=arguments.device or ("cpu" if on_cpu else "vulkan"),
        torch_device=arguments.torch_device or ("cpu" if on_cpu else "cuda"),
        threads=arguments.threads,
        exporter=arguments.exporter,
        peers=arguments.peers,
        skipped_peers=arguments.skip,
        rounds=arguments.rounds,
        tune=arguments.tune,
        profile=arguments.profile,
        together=arguments.together,
        patience=arguments.patience,
    )


def main() -> int:
    arguments = _parse_arguments()
    settings = _settings(arguments)
    suite = SUITES[arguments.suite]

    def chosen(items: list) -> list:
        return [x for x in items if any(text in x.name for text in arguments.filters or [""])]

    cases = chosen(suite.cases(settings))
    probes = [] if suite is jobs else chosen(startup.probes(arguments.suite, settings))
    everything = cases + probes
    if not everything:
        sys.exit("no case matches; --list shows their names")
    if arguments.list:
        print(*dict.fromkeys(item.name for item in everything), sep="\n")
        return 0

    reports = (
        jobs.run(cases, settings) if suite is jobs else driver.run(suite, cases, probes, settings)
    )
    for report in reports:
        report.machine["command"] = f"`python -m benchmarks {shlex.join(sys.argv[1:])}`"
        if arguments.output:
            report.save(arguments.output)
    print(report.markdown(), flush=True)
    if arguments.output:
        report.draw(arguments.output.with_suffix(".svg"))
    return 0 if report.dmlx_succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
