#!/usr/bin/env bash
# Builds a wheel in dist/ that installs wherever torch's does, and runs it in a root with that glibc.
# A wheel needs the glibc that it was linked with, so this takes conda-forge's compiler for 2.28.
# It needs micromamba, and root or user namespaces. PYTHON must have the `build` package.
set -euo pipefail
cd "$(dirname "$0")/.."
glibc=2.28 machine=$(uname -m)
platform=linux-${machine/x86_64/64} tools=$PWD/build/glibc-$glibc
[ -d "$tools" ] || micromamba create -q -y -p "$tools" -c conda-forge "gcc_$platform" "sysroot_$platform=$glibc" python=3.10 pip numpy
rm -f dist/*.whl
CC=$tools/bin/$machine-conda-linux-gnu-gcc "${PYTHON:-python3}" -m build --wheel >/dev/null

# The root has the old glibc, and of this machine only its devices and processes.
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
cp -a "$tools/$machine-conda-linux-gnu/sysroot/." dist/*.whl "$root"
mkdir -p "$root"/{dev,proc,tmp} "$root$tools"
check='import gompi, numpy, os
with gompi.init() as g:
    g.all_reduce(x := numpy.arange(3.0))
    assert list(x) == [0, 2, 4]
    print("all_reduce works on", os.confstr("CS_GNU_LIBC_VERSION"))'
# Making a unique ID has the stand-in for NCCL load gompi, and needs no GPU.
check_nccl='import ctypes
assert ctypes.CDLL("libnccl.so.2").ncclGetUniqueId(ctypes.create_string_buffer(128)) == 0
print("the stand-in for NCCL loads")'
unshare --map-root-user --mount bash -ec '
  for directory in /dev /proc "$2"; do mount --rbind "$directory" "$1$directory"; done
  chroot "$1" "$2/bin/python" -m pip install -q --no-index --root-user-action ignore --target /site "/$3"
  PYTHONPATH=/site chroot "$1" /site/bin/gompi run -n 2 -- "$2/bin/python" -c "$4"
  GOMPI_TRANSPORT=shm chroot "$1" /site/bin/gompi as nccl -- "$2/bin/python" -c "$5"
' check "$root" "$tools" "$(basename dist/*.whl)" "$check" "$check_nccl"
ls dist/*.whl
