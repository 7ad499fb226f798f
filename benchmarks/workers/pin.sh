#!/bin/sh
# Runs a command on this rank's entry of BENCH_CORES, the same way under every launcher.
rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$RANK}}
exec taskset -c "$(echo "$BENCH_CORES" | cut -d ' ' -f $((rank + 1)))" "$@"
