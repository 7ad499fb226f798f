package cuda

/*
#cgo CFLAGS: -O2 -std=gnu11 -Wall
#cgo LDFLAGS: -ldl
#cgo nocallback driver_is_device_memory
#cgo nocallback driver_locate
#include <stdlib.h>
#include "bridge.h"
*/
import "C"

import (
	"fmt"
	"strings"
	"sync"
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
)

// IsDeviceMemory reports whether p is device or managed memory. It never loads or initialises the
// driver: until someone has, there is no such memory.
func IsDeviceMemory(p uintptr) bool {
	return !inHeap(p) && C.driver_is_device_memory(C.uintptr_t(p)) != 0
}

// Locate says where p points. It needs no context, and never loads or initialises the driver.
func Locate(p uintptr) (Location, error) {
	at := C.driver_locate(C.uintptr_t(p))
	if at.on_device == 0 {
		return Location{}, check(at.outcome)
	}
	return Location{Device: true, Managed: at.managed != 0, Ordinal: int(at.ordinal), Start: uintptr(at.start), Size: int(at.size)}, nil
}

// CurrentOrdinal gives the device of the calling thread's context, if it has one. It loads nothing.
func CurrentOrdinal() (int, bool) {
	ordinal := int(C.driver_current_ordinal())
	return max(ordinal, 0), ordinal >= 0
}

// DriverVersion is the newest CUDA that the driver supports, as 1000 × major + 10 × minor.
func DriverVersion() (int, error) {
	if err := load(); err != nil {
		return 0, err
	}
	return value[int](C.driver_version())
}

// Count initialises the driver and gives the number of visible devices.
func Count() (int, error) {
	if err := load(); err != nil {
		return 0, err
	}
	return value[int](C.driver_count())
}

// Describe gives the facts about a device without creating a context on it.
func Describe(ordinal int) (Info, error) {
	count, err := Count()
	if err != nil {
		return Info{}, err
	}
	if ordinal < 0 || ordinal >= count {
		return Info{}, fault.New(fault.ErrCUDA, "there is no CUDA device %d: this process sees %d (check CUDA_VISIBLE_DEVICES)", ordinal, count)
	}
	var info C.device_info
	if err := check(C.driver_describe(C.int(ordinal), &info)); err != nil {
		return Info{}, err
	}
	return Info{
		UUID:            *(*[16]byte)(unsafe.Pointer(&info.uuid)),
		Name:            C.GoString(&info.name[0]),
		PCI:             strings.ToLower(C.GoString(&info.pci[0])),
		Multiprocessors: int(info.multiprocessors),
		MPS:             info.mps != 0,
		FewQueues:       info.few_queues != 0,
		LaunchBlocking:  info.launch_blocking != 0,
		Memory:          int(info.memory),
	}, nil
}

// opening has a lock of its own, so that a device that is slow to open holds up no other.
type opening struct {
	sync.Mutex
	device *Device
}

var openings sync.Map // by ordinal

// Open retains a device's primary context for the life of the process. An ordinal always gives the
// same Device.
func Open(ordinal int) (*Device, error) {
	entry, ok := openings.Load(ordinal)
	if !ok {
		entry, _ = openings.LoadOrStore(ordinal, new(opening))
	}
	o := entry.(*opening)
	o.Lock()
	defer o.Unlock()
	if o.device != nil {
		return o.device, nil
	}
	info, err := Describe(ordinal)
	if err != nil {
		return nil, err
	}
	d := &Device{Ordinal: ordinal, Info: info}
	if d.context, err = value[uintptr](C.driver_retain_context(C.int(ordinal))); err != nil {
		return nil, err
	}
	if d.private, err = d.NewStream(); err != nil {
		return nil, err
	}
	o.device = d
	return d, nil
}

func load() error {
	why := C.driver_load()
	if why == nil {
		return nil
	}
	defer C.free(unsafe.Pointer(why))
	return fault.New(fault.ErrCUDA, "no usable CUDA driver (%s): install NVIDIA's driver, or give the container access to the GPU", C.GoString(why))
}

func value[T int | uint64 | uintptr](out C.outcome) (T, error) { return T(out.value), check(out) }

func check(out C.outcome) error {
	if out.code == C.CUDA_SUCCESS {
		return nil
	}
	return fault.New(fault.ErrCUDA, "%s", explain(out))
}

func explain(out C.outcome) string {
	call := strings.TrimSuffix(C.GoString(out.call), "_v2")
	name := C.GoString(C.driver_error_name(out.code))
	if name == "" {
		return fmt.Sprintf("%s failed with CUDA error %d", call, out.code)
	}
	return fmt.Sprintf("%s failed with %s (%s)", call, name, C.GoString(C.driver_error_text(out.code)))
}
