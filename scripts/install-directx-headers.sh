#!/usr/bin/env bash
# Unpacks Debian's DirectX-Headers (1.614 or later, with DirectML.h) under PREFIX, for
# CMAKE_PREFIX_PATH. It needs no root, and leaves the system's packages and apt sources alone.
set -euo pipefail

prefix=${1:?usage: install-directx-headers.sh PREFIX}
[[ -f $prefix/include/directx/DirectML.h ]] && exit

# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
# shellcheck disable=SC2016  # apt expands these fields
mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
  awk -v release="$release" '$1 == release && !seen++ { print $2 }')
: "${mirror:?apt has no source for Debian $release}"
# Debian 12's own package predates DirectML.h.
suite=${release/#bookworm/bookworm-backports}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" \
  >"$work/sources.list"
apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
  -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update --error-on=any
(cd "$work" && "${apt[@]}" download "directx-headers-dev/$suite")
dpkg-deb --extract "$work"/directx-headers-dev_*.deb "$work/root"

mkdir -p "$prefix"
cp -R "$work/root/usr/include" "$prefix"
echo "DirectX-Headers are in $prefix/include"
