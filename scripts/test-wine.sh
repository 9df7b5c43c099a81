#!/usr/bin/env bash
# Cross-builds the Windows module with MinGW and runs the cpu tests under Wine, with conda-forge's
# Windows Python. Arguments go to pytest. A MinGW build has no DirectML backend, so no DirectML
# binary is fetched or loaded.
#
# Needs micromamba, Debian's g++-mingw-w64-x86-64-posix, wine and wine64, and an active Python
# environment with cmake, ninja and the build requirements of pyproject.toml.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$PWD/build/wine
windows_python=$work/python
package=$work/site/dmlx
# CMake wants the interpreter that runs the build's generators to match the target's headers.
version=$(python -c 'import sysconfig; print(sysconfig.get_python_version())')

if [[ ! -f $windows_python/python.exe ]]; then
  CONDA_OVERRIDE_WIN=10 micromamba create --quiet --yes --prefix "$windows_python" \
    --platform win-64 --channel conda-forge "python=$version"
fi
# pip judges "only on Windows" by the host, and so would miss pytest's colorama.
python -m pip install --quiet --upgrade --target "$windows_python/Lib/site-packages" \
  --platform win_amd64 --python-version "$version" --only-binary :all: \
  numpy platformdirs ml_dtypes pytest colorama

x86_64-w64-mingw32-gcc-posix -c scripts/wine_runtime.c -o "$work/runtime.o"
# With no build type only the kernels are optimized. GCC cannot align the Win64 stack
# for AVX spills (its bug 54412), so the assembler makes those moves unaligned.
cmake -S . -B "$work/build" -G Ninja -DDMLX_STUBS=OFF \
  -DCMAKE_CXX_FLAGS=-Wa,-muse-unaligned-vector-move,-mbig-obj \
  -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 \
  -DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc-posix \
  -DCMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++-posix \
  -DCMAKE_MODULE_LINKER_FLAGS="-static $work/runtime.o" \
  -DPython_EXECUTABLE="$(command -v python)" \
  -DPython_INCLUDE_DIR="$windows_python/include" \
  -DPython_LIBRARY="$windows_python/libs/python${version/./}.lib" \
  -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" \
  -DPYBIND11_USE_CROSSCOMPILING=ON -DPYTHON_MODULE_EXTENSION=.pyd
cmake --build "$work/build" --target _core

rm -rf "$package"
mkdir -p "$package"
cp -R python/dmlx/. "$work"/build/_core*.pyd "$package"

# Wine's own ucrtbase lacks functions that NumPy calls; Mono and Gecko are not needed.
export WINEPREFIX=$work/prefix WINEDEBUG=-all WINEDLLOVERRIDES='ucrtbase=n,b;mscoree,mshtml='
export PYTHONPATH=Z:$work/site
# Under Wine, Python fails to start if its output is a file, so it is given a pipe.
run_python() { wine "$windows_python/python.exe" -u "$@" 2>&1 </dev/null | cat; }

run_python -m dmlx doctor --device cpu
(($#)) || set -- tests/core tests/cpu tests/ops tests/runtime
run_python -m pytest --device cpu "$@"
