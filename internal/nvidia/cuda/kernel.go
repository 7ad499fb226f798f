package cuda

/*
#cgo noescape device_launch
#cgo nocallback device_launch
#include "bridge.h"
*/
import "C"

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
)

// Kernel compiles PTX and loads the named functions now, since a lazy load at the first launch
// would wait for parked streams. This call may wait as Free does. The module is never unloaded.
func (d *Device) Kernel(ptx []byte, names ...string) ([]Kernel, error) {
	log := make([]byte, 8192)
	module := C.device_load_module(handle(d.context), chars(slices.Concat(ptx, []byte{0})), chars(log), C.size_t(len(log)-1))
	if module.code != C.CUDA_SUCCESS {
		parts := []string{explain(module)}
		if text := strings.TrimSpace(C.GoString(chars(log))); text != "" {
			parts = append(parts, text)
		}
		if module.code == C.CUDA_ERROR_UNSUPPORTED_PTX_VERSION {
			parts = append(parts, "install a driver for CUDA 12 or later")
		}
		return nil, fault.New(fault.ErrCUDA, "cannot load kernels on CUDA device %d: %s", d.Ordinal, strings.Join(parts, "; "))
	}
	kernels := make([]Kernel, len(names))
	for i, name := range names {
		function := C.device_load_function(handle(d.context), module.value, chars([]byte(name+"\x00")))
		if function.code != C.CUDA_SUCCESS {
			return nil, fault.New(fault.ErrCUDA, "cannot load kernel %s on CUDA device %d: %s", name, d.Ordinal, explain(function))
		}
		kernels[i] = Kernel{uintptr(function.value)}
	}
	return kernels, nil
}

// Launch enqueues k. Its one parameter is the struct at params, copied before Launch returns.
func (d *Device) Launch(k Kernel, blocks, threads int, stream uintptr, params unsafe.Pointer) error {
	return d.LaunchPart(k, blocks, threads, stream, params, 0)
}

// LaunchPart is Launch for a kernel that reads only the first bytes of its parameter, or with 0 all.
func (d *Device) LaunchPart(k Kernel, blocks, threads int, stream uintptr, params unsafe.Pointer, bytes int) error {
	return check(C.device_launch(handle(d.context), handle(stream), handle(k.function), C.uint(blocks), C.uint(threads), (*C.char)(params), C.size_t(bytes)))
}
