#!/usr/bin/env bash
# Runs the formatters' checks and the linters, on the build that scripts/test.sh leaves.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.venv-test/bin:$PATH
pip install --quiet --no-compile --group lint

ruff check
ruff format --check
cp build/test/_core.pyi python/dmlx/
mypy
git ls-files '*.cpp' '*.h' | xargs clang-format --dry-run --Werror

# A source that is built once per instruction set is checked once, as the last of them.
mkdir -p build/tidy
python - <<'PYTHON' | xargs -P "$(nproc)" -n 1 clang-tidy --quiet -p build/tidy
import json, pathlib
entries = json.loads(pathlib.Path("build/test/compile_commands.json").read_text())
by_file = {entry["file"]: entry for entry in entries if entry["file"].endswith(".cpp")}
ours = {file: entry for file, entry in by_file.items() if not file.startswith(entry["directory"])}
pathlib.Path("build/tidy/compile_commands.json").write_text(json.dumps([*ours.values()]))
print(*ours, sep="\n")
PYTHON
