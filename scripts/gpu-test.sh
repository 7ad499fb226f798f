#!/usr/bin/env bash
# Runs all tests that need a real GPU, or the suites named as arguments, side by side.
# It needs pytest-xdist. Run gpu-pack.sh first. The whole output goes to $GOMPI_LOGS/tests.log.
set -uo pipefail
cd "$(dirname "$0")/.."
source scripts/gpu-unpack.sh

go_test() { (cd "$1" && "$programs/${1##*/}.test" -test.v "${@:2}"); }

suite() {
  case $1 in
    driver) go_test internal/nvidia/cuda && go_test internal/nvidia/topo && go_test gpu ;;
    # The kernels are compared with plain Go, and so is each instruction set that this CPU has.
    folds) go_test internal/data/reduce ;;
    conformance) go_test tests/conformance -test.run Device ;;
    streams) go_test tests/streams ;;
    faults) go_test tests/faults -test.run Device ;;
    chaos) "$programs/chaos" -device -jobs 50 -parallel 4 ;;
    command) go_test cmd/gompi -test.run 'Devices|GPUs' && gompi run -n 2 -- "$programs/stream" | grep -F 'rank 1 has [0.5 5 7]' ;;
    arrays) "$PYTHON" -m pytest -q -m gpu -p no:cacheprovider tests/python/array ;;
    pytorch) "$PYTHON" -m pytest -q -m gpu -p no:cacheprovider --durations 5 -n 6 tests/python/pytorch ;;
    *) echo "there is no suite called $1" && return 2 ;;
  esac
}
export -f suite go_test
export programs PYTHON

[ $# -gt 0 ] || set -- driver folds conformance streams faults chaos command arrays pytorch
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
