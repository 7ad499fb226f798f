package cudatest

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static char *load(const char *path) { return dlopen(path, RTLD_NOW | RTLD_GLOBAL) ? NULL : strdup(dlerror()); }

// Passes each word by value, or by address if its bit is set. Gives -1 if there is no such function.
static int call(const char *name, uint64_t *words, unsigned by_address) {
  int (*function)(uint64_t, uint64_t, uint64_t, uint64_t) = dlsym(RTLD_DEFAULT, name);
  uint64_t a[4];
  for (int i = 0; i < 4; i++) a[i] = by_address >> i & 1 ? (uintptr_t)&words[i] : words[i];
  return function ? function(a[0], a[1], a[2], a[3]) : -1;
}

// Resources are passed as opaque room, which is larger than any driver's struct.
static int green_stream(int device, uint64_t *stream) {
  typedef int (*function)(void *, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
  uint64_t all[64] = {0}, part[64] = {0}, description, context;
  unsigned parts = 1;
  int code = 0;
#define STEP(name, a, b, c, d, e, f) \
  if (!code) code = dlsym(RTLD_DEFAULT, name) ? ((function)dlsym(RTLD_DEFAULT, name))((void *)(uintptr_t)(a), (uintptr_t)(b), (uintptr_t)(c), d, e, f) : -1
  if (dlsym(RTLD_DEFAULT, "simulated_green_stream")) {
    STEP("simulated_green_stream", stream, 1, 0, 0, 0, 0);
    return code;
  }
  STEP("cuDeviceGetDevResource", device, all, 1, 0, 0, 0);
  STEP("cuDevSmResourceSplitByCount", part, &parts, all, 0, 0, 1);
  STEP("cuDevResourceGenerateDesc", &description, part, 1, 0, 0, 0);
  STEP("cuGreenCtxCreate", &context, description, device, 1, 0, 0);
  STEP("cuGreenCtxStreamCreate", stream, context, 1, 0, 0, 0);
  return code;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"
)

const hasCgo = true

func loadLibrary(path string) error {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	if why := C.load(name); why != nil {
		defer C.free(unsafe.Pointer(why))
		return errors.New(C.GoString(why))
	}
	return nil
}

func greenStream(ordinal int) (uintptr, error) {
	var stream C.uint64_t
	if code := C.green_stream(C.int(ordinal), &stream); code != 0 {
		return 0, fmt.Errorf("cannot make a green context: %w", Code(code))
	}
	return uintptr(stream), nil
}

// Call calls a driver function in the thread's current context, after Load. It takes up to four
// arguments: each an int, a uintptr, a uint64, or a *uint64 for the driver to write to.
func Call(name string, args ...any) error {
	var words [4]C.uint64_t
	var byAddress C.uint
	for i, arg := range args {
		switch arg := arg.(type) {
		case int:
			words[i] = C.uint64_t(arg)
		case uintptr:
			words[i] = C.uint64_t(arg)
		case uint64:
			words[i] = C.uint64_t(arg)
		case *uint64:
			byAddress |= 1 << i
			defer func() { *arg = uint64(words[i]) }()
		default:
			return fmt.Errorf("cannot pass a %T to %s", arg, name)
		}
	}
	symbol := C.CString(name)
	defer C.free(unsafe.Pointer(symbol))
	if code := C.call(symbol, &words[0], byAddress); code != 0 {
		return fmt.Errorf("%s: %w", name, Code(code))
	}
	return nil
}
