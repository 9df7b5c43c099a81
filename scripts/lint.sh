#!/usr/bin/env bash
# Runs the formatters' checks and the linters, on the build that scripts/test.sh leaves.
# actionlint comes from conda-forge, or else must be installed.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.venv-test/bin:$PATH
pip install --quiet --no-compile --group lint
if conda=$(command -v micromamba mamba conda | head -n 1) && [[ $conda ]]; then
  [[ -x build/actionlint/bin/actionlint ]] ||
    "$conda" create --yes --quiet --prefix "$PWD/build/actionlint" --override-channels \
      --channel conda-forge actionlint
  PATH+=:$PWD/build/actionlint/bin
fi

actionlint
ruff check
ruff format --check
cp build/test/_core.pyi python/dmlx/
mypy
git ls-files '*.c' '*.cpp' '*.h' | xargs clang-format --dry-run --Werror

python scripts/tidy_database.py build/tidy build/test build/standin |
  xargs -P "$(nproc)" -n 1 clang-tidy --quiet -p build/tidy
