#!/bin/sh
# Compiles the stand-in for NCCL: build.sh OUTPUT [FLAG...]. It takes the C compiler that Go uses.
set -eu
here=$(dirname "$0") output=$1
shift
# shellcheck disable=SC2046 # The compiler may come with flags.
exec $(go env CC) -std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -Wno-missing-field-initializers "$@" -I"$here/../cabi" \
  -shared -fPIC -fvisibility=hidden -s -Wl,-soname,libnccl.so.2,-z,defs,-z,nodelete -o "$output" "$here"/*.c -pthread -ldl
