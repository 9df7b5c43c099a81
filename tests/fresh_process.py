"""Runs Python in a new interpreter, for what a test cannot do to its own."""

import os
import subprocess
import sys
import textwrap

# A process that a shell started in the background would inherit an ignored SIGINT.
PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, dmlx
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def run_python(code, **environment):
    """The output of `code`, which must exit with status 0 and nothing on stderr."""
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
