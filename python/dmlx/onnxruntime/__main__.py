"""Runs a Python program in which `import onnxruntime` gives dmlx.onnxruntime."""

import argparse
import os
import runpy
import sys
from pathlib import Path

ALIAS = str(Path(__file__).with_name("_alias"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dmlx.onnxruntime", description=__doc__)
    parser.add_argument("-m", action="store_true", help="the program is a module, not a script")
    parser.add_argument("program", nargs=argparse.PARSER, help="and its arguments")
    arguments = parser.parse_args()
    sys.argv = arguments.program
    program = sys.argv[0]
    if not arguments.m:
        if not os.path.exists(program):
            parser.error(f"there is no script {program!r}")
        sys.path.insert(0, str(Path(program).resolve().parent))
    sys.path.insert(0, ALIAS)
    # For the Python processes that the program starts.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [ALIAS, os.environ.get("PYTHONPATH")]))
    if arguments.m:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
