#!/usr/bin/env bash
# Installs what the tests need, builds dmlx and runs them. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh

pip install --quiet --no-build-isolation --config-settings=build-dir=build/test \
  --config-settings=cmake.define.DMLX_TESTS=ON \
  --config-settings=cmake.define.DMLX_WERROR="${CI:-OFF}" .
ctest --test-dir build/test --output-on-failure --no-tests=error
pytest --numprocesses auto --dist worksteal --quiet "$@"
