"""Compares random graphs with NumPy, with the passes on and off, and prints each fault shrunken."""

import argparse
import collections
import concurrent.futures
import functools
import multiprocessing
import os

import dmlx

from .generator import random_recipe
from .tester import report


@functools.cache
def _open(spec):
    return dmlx.Device(spec)


def _test(specs, options, seed):
    recipe, outcomes = random_recipe(seed, **options), []
    for spec in specs:
        try:
            found = report(recipe, _open(spec))
        except dmlx.UnsupportedError:
            outcomes.append((spec, "refused"))
            continue
        if found:
            print(f"seed {seed} on {found}\n", flush=True)
        outcomes.append((spec, "wrong" if found else "right"))
    return outcomes


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the number of graphs")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first graph")
    parser.add_argument("--device", action="append", help="may be repeated (default: cpu)")
    parser.add_argument("--workers", type=int, default=1, help="the number of processes")
    parser.add_argument("--standin", action="store_true", help="use the stand-in for DirectML")
    parser.add_argument(
        "--special", action="store_true", help="draw NaN, infinities, -0 and the types' limits too"
    )
    parser.add_argument(
        "--sizes", action="store_true", help="compile once with named sizes, and call at several"
    )
    arguments = parser.parse_args()
    if arguments.standin:
        import standin

        os.environ["DMLX_DIRECTML_PATH"] = str(standin.FOLDER)
    options = {"special": arguments.special, "varying": arguments.sizes}
    test = functools.partial(_test, arguments.device or ["cpu"], options)
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(arguments.workers, context) as pool:
        totals = collections.Counter(
            o for each in pool.map(test, seeds, chunksize=20) for o in each
        )
    for (spec, outcome), count in sorted(totals.items()):
        print(f"{spec}: {count} {outcome}")
    return any(outcome == "wrong" for _, outcome in totals)
