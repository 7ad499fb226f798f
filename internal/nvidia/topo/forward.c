//go:build cgo

// go-nvml leaves NVML's functions undefined and counts on lazy binding. A shared library made that
// way fails under dlopen(RTLD_NOW), and does not link into a C program, unless NVML is loaded first.
// So every such function is defined here, hidden from other libraries, and calls the real one, which
// go-nvml has by then loaded globally. All are forwarded, for programs that use go-nvml themselves.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

enum { NVML_ERROR_FUNCTION_NOT_FOUND = 13 };

// NVML's parameters are all integers or pointers, and a callee ignores those it does not have.
typedef uintptr_t word;
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h

static __attribute__((noinline)) word forward(PARAMETERS, const char *name) {
  word (*real)(PARAMETERS) = dlsym(RTLD_DEFAULT, name);
  return real ? real(a, b, c, d, e, f, g, h) : NVML_ERROR_FUNCTION_NOT_FOUND;
}

#define FORWARD(name)                                                 \
  __attribute__((weak, visibility("hidden"))) word name(PARAMETERS) { \
    return forward(a, b, c, d, e, f, g, h, #name);                    \
  }

#include "symbols.h"
