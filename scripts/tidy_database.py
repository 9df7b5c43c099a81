"""Writes a compilation database for clang-tidy, and prints its sources.

Usage: tidy_database.py DESTINATION BUILD...

Generated sources are left out, except those of unity builds. A source that is built per instruction
set appears once. GCC's precompiled headers, which Clang cannot read, are dropped.
"""

import json
import re
import sys
from pathlib import Path

destination, *builds = (Path(argument).resolve() for argument in sys.argv[1:])
entries = {
    entry["file"]: entry | {"command": re.sub(r"-include \S*cmake_pch\S*", "", entry["command"])}
    for build in builds
    for entry in json.loads((build / "compile_commands.json").read_text())
    if not Path(entry["file"]).is_relative_to(build) or "Unity" in Path(entry["file"]).parts
}
destination.mkdir(parents=True, exist_ok=True)
(destination / "compile_commands.json").write_text(json.dumps(list(entries.values())))
print(*entries, sep="\n")
