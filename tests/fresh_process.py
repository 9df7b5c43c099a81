"""Runs Python in a new interpreter, for what a test cannot do to its own."""

import os
import subprocess
import sys
import textwrap
from subprocess import PIPE

# A process that a shell started in the background would inherit an ignored SIGINT.
PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, dmlx
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def start_python(code, **variables):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.Popen(command, env=environment, stdout=PIPE, stderr=PIPE, text=True)


def finish(process):
    """The stdout and stderr of a process, which must exit with status 0."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors


def run_python(code, **variables):
    """The output of `code`, which must write nothing to stderr."""
    output, errors = finish(start_python(code, **variables))
    assert errors == ""
    return output
