#!/usr/bin/env bash
# Compiles with MinGW every source in src/ that has a Windows branch, or includes a header with one.
# Nothing is linked or run. It needs the build's Python packages, as scripts/test.sh leaves them.
#
# Usage: check-windows.sh [PREFIX], where DirectX-Headers are or will be put.
set -euo pipefail
cd "$(dirname "$0")/.."

export PATH=$PWD/.venv-test/bin:$PATH
prefix=${1:-build/directx}
compiler=x86_64-w64-mingw32-g++-posix

if ! command -v $compiler >/dev/null; then
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get -qq update
  "${as_root[@]}" apt-get -qq install --no-install-recommends g++-mingw-w64-x86-64-posix >/dev/null
fi
scripts/install-directx-headers.sh "$prefix"

sources_matching() { grep -rl --include='*.h' --include='*.cpp' "$@" src | sort; }
files=$(sources_matching -E '_WIN32|__MINGW32__')
while
  more=$(sources_matching -E -e '_WIN32|__MINGW32__' \
    -f <(sed -E 's|^src/(.*)|#include "\1"|' <<<"$files"))
  [[ $more != "$files" ]]
do
  files=$more
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Configuring generates the Vulkan header.
cmake -S . -B "$work" --log-level=WARNING -DCMAKE_SYSTEM_NAME=Windows -DDMLX_PYTHON=OFF \
  -DCMAKE_C_COMPILER="${compiler/g++/gcc}" -DCMAKE_CXX_COMPILER=$compiler \
  -DPython_EXECUTABLE="$(command -v python3)" >/dev/null
compile=("$compiler" -std=c++20 -Wall -Wextra -Wno-missing-field-initializers -Werror
  -DNOMINMAX -DWIN32_LEAN_AND_MEAN -I "$work" -I src -isystem "$prefix/include"
  -isystem "$prefix/include/directx" -isystem "$work/src/backends/vulkan/generated/include")

# Most of the time would go into parsing windows.h and d3d12.h again for each DirectML source.
printf '#include "backends/%s.h"\n' backend directml/api >"$work/directml.h"
"${compile[@]}" -x c++-header "$work/directml.h" -o "$work/directml.h.gch"

grep '\.cpp$' <<<"$files" | sed 's|^src/backends/directml/|-include directml.h &|' |
  xargs -L1 -P"$(nproc)" "${compile[@]}" -S -o /dev/null
echo "MinGW compiled $(grep -c '\.cpp$' <<<"$files") sources"
