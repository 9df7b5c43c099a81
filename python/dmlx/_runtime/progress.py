"""Shows a long compile's progress on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 2.0


@contextmanager
def compile_progress() -> Iterator[Callable[[int, int], None]]:
    """Gives a function to report to, and erases the line afterwards."""
    start = time.monotonic()
    line = ""

    def show(done: int, total: int) -> None:
        nonlocal line
        if time.monotonic() - start >= _QUIET_SECONDS and sys.stderr and sys.stderr.isatty():
            line = f"dmlx: compiling {done}/{total}".ljust(len(line))
            print("\r" + line, end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if line:
            print("\r" + " " * len(line), end="\r", file=sys.stderr, flush=True)
