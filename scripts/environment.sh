# shellcheck shell=bash
# Sourced by the other scripts, from the repository's root. Installs the test tools into .venv-test
# and build/, and points this shell at them.

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

apt_install() {
  dpkg-query --status "$@" &>/dev/null && return
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

[[ -x .venv-test/bin/pip ]] || python3 -m venv .venv-test
export PATH=$PWD/.venv-test/bin:$PATH
pip install --quiet "pip>=25.1"
mapfile -t build_requirements < <(python -c '
import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")')
pip install --quiet --no-compile --group test "${build_requirements[@]}"

# Debian 12's lavapipe has faults and no cooperative matrices, and its layers reject Slang's SPIR-V.
if conda=$(command -v micromamba mamba conda | head -n 1) && [[ $conda ]]; then
  vulkan=$PWD/build/vulkan
  [[ -d $vulkan/share/vulkan ]] ||
    "$conda" create --yes --quiet --prefix "$vulkan" --override-channels --channel conda-forge \
      mesa-lavapipe vulkan-validation-layers libvulkan-loader
  # Only what they need: the rest of that folder would shadow the system's libraries.
  mkdir -p "$vulkan/exposed"
  ln -sf "$vulkan"/lib/{libvulkan.so.1,libVkLayer_khronos_validation.so,libstdc++.so.6} "$vulkan/exposed"
  export LD_LIBRARY_PATH=$vulkan/exposed${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export VK_ADD_DRIVER_FILES=$vulkan/share/vulkan/icd.d
  export VK_ADD_LAYER_PATH=$vulkan/share/vulkan/explicit_layer.d
else
  echo "Without micromamba, mamba or conda, the Vulkan tests use this machine's own driver and" \
    "validation layers, and are skipped if it has none." >&2
fi

export CMAKE_GENERATOR=Ninja
if grep -qx ID=debian /etc/os-release; then
  apt_install graphviz
  scripts/install-directx-headers.sh build/directx
  export CMAKE_PREFIX_PATH=$PWD/build/directx${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  cmake -S tests/standin -B build/standin --log-level=WARNING
  cmake --build build/standin -- --quiet
else
  echo "The DirectML tests need Debian's DirectX-Headers, and will be skipped." >&2
fi

export DMLX_CACHE_DIR=${DMLX_CACHE_DIR:-$PWD/build/shader-cache}
