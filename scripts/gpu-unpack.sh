# shellcheck shell=bash
# Sourced by gpu-test.sh and gpu-bench.sh: installs what gpu-pack.sh built into a directory that
# lasts as long as the script.
programs=$(mktemp -d)
trap 'rm -rf "$programs"' EXIT
"${PYTHON:=python3}" -m tarfile -e build/gpu/programs.tar.xz "$programs"
"$PYTHON" -m pip install -q --no-index --no-deps --target "$programs/site" build/gpu/*.whl
export PYTHONPATH=$programs/site PATH=$programs/site/bin:$PATH PYTHONUNBUFFERED=1 GOMPI_TEST_GPU=1
logs=${GOMPI_LOGS:-build/gpu/logs}
mkdir -p "$logs"
