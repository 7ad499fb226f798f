#!/usr/bin/env bash
# Builds into build/gpu/ what gpu-test.sh and gpu-bench.sh need, so that the machine with the GPU
# needs neither Go nor a network. PYTHON must have the `build` package.
set -euo pipefail
cd "$(dirname "$0")/.."
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

for package in internal/nvidia/cuda internal/nvidia/topo internal/exec/device/{gpu,copier} internal/data/reduce gpu cmd/gompi tests/conformance tests/streams tests/faults; do
  go test -c -ldflags='-s -w' -o "$stage/${package//\//-}.test" "./$package"
done
go build -ldflags='-s -w' -o "$stage" ./tests/chaos ./examples/stream
rm -rf build/gpu
mkdir -p build/gpu
# The programs share most of their code, which only a long dictionary finds.
tar -C "$stage" -cf - . | xz --lzma2=preset=1,dict=64MiB >build/gpu/programs.tar.xz
"${PYTHON:-python3}" -m build --wheel --no-isolation --outdir build/gpu . >/dev/null
