#!/bin/sh
# Cross-compiles the CPU engine's vector kernels for aarch64, and checks them under qemu-user.
# On Debian: apt-get install g++-aarch64-linux-gnu qemu-user
set -eu
cd "$(dirname "$0")/.."
root=$PWD
rm -rf build/neon
mkdir -p build/neon
cd build/neon
compile() {
  aarch64-linux-gnu-g++ -std=c++20 -O2 -fno-math-errno -ffp-contract=fast -Wall -Wextra -Werror \
    -I"$root/src" -DDMLX_ISA=baseline "$@"
}
compile -c "$root"/src/backends/cpu/kernels/*.cpp
for checks in "$root"/tests/cpu/check_*.cpp; do
  compile -static ./*.o "$checks" -o checks
  qemu-aarch64 ./checks
done
