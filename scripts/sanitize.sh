#!/usr/bin/env bash
# Runs tests on a build with GCC's sanitizers: sanitize.sh address|thread [pytest arguments].
# "address" includes the undefined-behaviour sanitizer.
set -euo pipefail
cd "$(dirname "$0")/.."
kind=${1:?usage: sanitize.sh address|thread [pytest arguments]}
shift
source scripts/environment.sh

case $kind in
  address)
    # Tracking scopes, or inlining the checks, makes the unrolled kernels very slow to compile.
    flags="-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
    flags+=" -fno-sanitize-address-use-after-scope --param=asan-instrumentation-with-call-threshold=0"
    runtime=libasan.so
    ;;
  thread) flags="-fsanitize=thread" runtime=libtsan.so ;;
  *) echo "unknown sanitizer: $kind" >&2 && exit 2 ;;
esac
pip install --quiet --no-build-isolation --no-deps --upgrade --target "build/$kind/site" \
  --config-settings=build-dir="build/$kind" --config-settings=install.strip=false \
  --config-settings=cmake.define.DMLX_STUBS=OFF \
  --config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE="-O1 -g1" \
  --config-settings=cmake.define.CMAKE_CXX_FLAGS="$flags" .

# Python frees little at exit, and the sanitizers hold freed memory back. The C++ library is
# preloaded for the interceptors of exceptions.
ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  TSAN_OPTIONS=halt_on_error=1:allocator_may_return_null=1:die_after_fork=0 \
  LD_PRELOAD="$(c++ -print-file-name=$runtime) $(c++ -print-file-name=libstdc++.so)" \
  PYTHONPATH=$PWD/build/$kind/site \
  python -m pytest --quiet -k "not memory_flat" "$@"
