#!/usr/bin/env bash
# Compiles with MinGW every source in src/ that has a Windows branch, or includes a header with one.
# Nothing is linked or run. PREFIX is where DirectX-Headers are, or will be put.
set -euo pipefail
cd "$(dirname "$0")/.."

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
compile=("$compiler" -std=c++20 -Wall -Wextra -Werror -DNOMINMAX -DWIN32_LEAN_AND_MEAN
  -I "$work" -I src -isystem "$prefix/include" -isystem "$prefix/include/directx")

# Most of the time would go into parsing windows.h and d3d12.h again for each DirectML source.
echo '#include "backends/directml/api.h"' >"$work/directml.h"
"${compile[@]}" -x c++-header "$work/directml.h" -o "$work/directml.h.gch"

grep '\.cpp$' <<<"$files" | sed 's|^src/backends/directml/|-include directml.h &|' |
  xargs -L1 -P"$(nproc)" "${compile[@]}" -S -o /dev/null
echo "MinGW compiled $(grep -c '\.cpp$' <<<"$files") sources"
