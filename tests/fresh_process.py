"""Runs Python in a new interpreter, for what a test cannot do to its own."""

import os
import subprocess
import sys
import textwrap

PRELUDE = "import os, signal, sys, threading, time\nimport numpy as np, dmlx\n"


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
