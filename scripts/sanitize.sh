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
    runtime=libasan.so tests="not memory_flat"
    ;;
  # A forked child cannot start threads under this one.
  thread) flags="-fsanitize=thread" runtime=libtsan.so tests="not memory_flat and not fork" ;;
  *) echo "unknown sanitizer: $kind" >&2 && exit 2 ;;
esac
pip install --quiet --no-build-isolation --no-deps --upgrade --target "build/$kind/site" \
  --config-settings=build-dir="build/$kind" --config-settings=install.strip=false \
  --config-settings=cmake.define.DMLX_STUBS=OFF \
  --config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE="-O1 -g1" \
  --config-settings=cmake.define.CMAKE_CXX_FLAGS="$flags" .

# Reports go to files, as pytest would swallow those of a process that dies.
reports=$PWD/build/$kind/reports
rm -rf "$reports" && mkdir "$reports"
options=log_path=$reports/report:allocator_may_return_null=1
status=0
# Python frees little at exit, and the sanitizers hold freed memory back. The C++ library is
# preloaded for the interceptors of exceptions. OpenBLAS's threads would look like races.
ASAN_OPTIONS=$options:detect_leaks=0 UBSAN_OPTIONS=$options:print_stacktrace=1 \
  TSAN_OPTIONS=$options:suppressions=$PWD/scripts/thread-sanitizer.supp OPENBLAS_NUM_THREADS=1 \
  LD_PRELOAD="$(c++ -print-file-name="$runtime") $(c++ -print-file-name=libstdc++.so)" \
  PYTHONPATH=$PWD/build/$kind/site \
  python -m pytest --quiet -k "$tests" "$@" || status=$?
if grep -rlE 'SUMMARY|runtime error' "$reports" | xargs --no-run-if-empty cat | grep ''; then
  status=1
fi
exit $status
