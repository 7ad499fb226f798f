#!/usr/bin/env bash
# Runs all tests that need a real GPU, or the suites named as arguments, side by side.
# It needs pytest-xdist and libfabric. Run gpu-pack.sh first. The whole output goes to $GOMPI_LOGS/tests.log.
set -uo pipefail
cd "$(dirname "$0")/.."
source scripts/gpu-unpack.sh

go_test() { (cd "$1" && "$programs/${1//\//-}.test" -test.v "${@:2}"); }

# Two ranks send to each other at once, from device to device, on one host and then on two. Four
# ranks then use shared memory and libfabric together. A wrong element gives an exit status of 1.
libfabric() (
  set -e
  export GOMPI_TRANSPORT=shm+ofi
  gompi bench bibw D D -n 2 -b 1 -e 64M -W 8 --iters 3 -w 1
  gompi run -n 2 -- sh -c 'GOMPI_HOST_ID=$RANK exec gompi bench bibw D D -b 1 -e 64M -W 8 --iters 3 -w 1'
  gompi run -n 4 -- sh -c 'GOMPI_HOST_ID=$((RANK / 2)) exec gompi bench sendrecv D -b 4 -e 64M --iters 3 -w 1'
  go_test tests/conformance -test.run LibfabricOnDeviceMemory/real
)

suite() {
  case $1 in
    driver) go_test internal/nvidia/cuda && go_test internal/nvidia/topo && go_test gpu ;;
    executor) go_test internal/exec/device/gpu && go_test internal/exec/device/copier ;;
    # The kernels are compared with plain Go, and so is each instruction set that this CPU has.
    folds) go_test internal/data/reduce ;;
    conformance) go_test tests/conformance -test.run Device -test.skip Libfabric ;;
    streams) go_test tests/streams ;;
    faults) go_test tests/faults -test.run Device ;;
    chaos) "$programs/chaos" -device -jobs 30 -parallel 4 && GOMPI_P2P=off "$programs/chaos" -device -jobs 20 -parallel 4 ;;
    command) go_test cmd/gompi -test.run 'Devices|GPUs' && gompi run -n 2 -- "$programs/stream" | grep -F 'rank 1 has [0.5 5 7]' ;;
    libfabric) libfabric ;;
    arrays) "$PYTHON" -m pytest -q -m gpu -p no:cacheprovider tests/python/array ;;
    mpi4py) "$PYTHON" -m pytest -q -m gpu -p no:cacheprovider tests/python/mpi ;;
    nccl) "$PYTHON" -m pytest -q -m gpu -p no:cacheprovider --durations 5 -n 4 tests/python/nccl ;;
    pytorch) "$PYTHON" -m pytest -q -m gpu -p no:cacheprovider --durations 5 -n 6 tests/python/pytorch ;;
    *) echo "there is no suite called $1" && return 2 ;;
  esac
}
export -f suite go_test libfabric
export programs PYTHON FI_PROVIDER=${FI_PROVIDER:-tcp}

[ $# -gt 0 ] || set -- driver executor folds conformance streams faults chaos command libfabric arrays mpi4py nccl pytorch
"$programs/site/bin/gompi" doctor >"$logs/tests.log" 2>&1 # which also has the driver compile the kernels
for name in "$@"; do
  (
    SECONDS=0
    timeout -k 5 "${GOMPI_SUITE_SECONDS:-400}" bash -c "suite $name" >"$programs/$name.log" 2>&1
    echo "$name: exit status $? after $SECONDS s" | tee "$programs/$name.status"
  ) &
done
wait
for name in "$@"; do
  cat "$programs/$name.status" "$programs/$name.log" >>"$logs/tests.log"
done
! grep -qv 'exit status 0 ' "$programs"/*.status
