#!/bin/sh
# Open MPI calls this in place of ssh. BENCH_HOSTS lists ADDRESS=PID for each namespace.
pid=$(printf '%s\n' $BENCH_HOSTS | sed -n "s/^$1=//p")
shift
exec nsenter --target="$pid" --net --uts sh -c "$*"
