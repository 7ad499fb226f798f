#!/usr/bin/env bash
# Runs all GPU benchmarks; arguments go to benchmarks/gpu.py. Run gpu-pack.sh first.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/gpu-unpack.sh
"$PYTHON" benchmarks/gpu.py --out "$logs" "$@"
