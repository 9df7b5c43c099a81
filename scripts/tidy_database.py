"""Writes a compilation database for clang-tidy, and prints its sources.

Usage: tidy_database.py DESTINATION BUILD

Generated sources are left out, a source that is built per instruction set appears once, and GCC's
precompiled headers, which Clang cannot read, are dropped.
"""

import json
import re
import sys
from pathlib import Path

destination, build = (Path(argument).resolve() for argument in sys.argv[1:])
entries = {
    entry["file"]: entry | {"command": re.sub(r"-include \S*cmake_pch\S*", "", entry["command"])}
    for entry in json.loads((build / "compile_commands.json").read_text())
    if not Path(entry["file"]).is_relative_to(build)
}
destination.mkdir(parents=True, exist_ok=True)
(destination / "compile_commands.json").write_text(json.dumps(list(entries.values())))
print(*entries, sep="\n")
