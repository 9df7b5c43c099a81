#!/bin/sh
# Cross-compiles the CPU engine's vector kernels for aarch64, and checks them under qemu-user.
# On Debian: apt-get install g++-aarch64-linux-gnu qemu-user
set -eu
cd "$(dirname "$0")/.."
mkdir -p build/neon
aarch64-linux-gnu-g++ -std=c++20 -O2 -fno-math-errno -ffp-contract=fast -Wall -Wextra -Werror \
  -static -Isrc -DDMLX_ISA=baseline src/backends/cpu/kernels/*.cpp tests/cpu/check_kernels.cpp \
  -o build/neon/check_kernels
qemu-aarch64 build/neon/check_kernels
