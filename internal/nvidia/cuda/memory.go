package cuda

// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
)

type handle = C.uintptr_t

// chars is an address for C. Its type spares cgo's search of the whole Go object for pointers.
func chars(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }

// Alloc gives device memory with undefined contents, which Export accepts.
func (d *Device) Alloc(bytes int) (uintptr, error) {
	out := C.device_alloc(handle(d.context), C.size_t(bytes))
	if out.code != C.CUDA_SUCCESS {
		return 0, fault.New(fault.ErrCUDA, "cannot allocate %d bytes on CUDA device %d: %s", bytes, d.Ordinal, explain(out))
	}
	return uintptr(out.value), nil
}

// Free releases what Alloc gave. It waits for every stream of the device, and while it waits no
// thread of the process can launch a kernel.
func (d *Device) Free(p uintptr) error { return check(C.device_free(handle(d.context), handle(p))) }

// Zero clears device memory before it returns. It waits for no stream of the caller's.
func (d *Device) Zero(p uintptr, bytes int) error {
	return check(C.device_zero(handle(d.context), handle(d.private), handle(p), C.size_t(bytes)))
}

// Upload copies src to the device in the stream's order, and waits for the stream.
func (d *Device) Upload(stream, dst uintptr, src []byte) error {
	return check(C.device_upload(handle(d.context), handle(stream), handle(dst), chars(src), C.size_t(len(src))))
}

// Download fills dst from the device in the stream's order, and waits for the stream.
func (d *Device) Download(stream uintptr, dst []byte, src uintptr) error {
	return check(C.device_download(handle(d.context), handle(stream), chars(dst), handle(src), C.size_t(len(dst))))
}

// Export gives the handle with which another process imports what Alloc gave.
func (d *Device) Export(p uintptr) ([64]byte, error) {
	var exported C.CUipcMemHandle
	err := check(C.device_export(handle(d.context), handle(p), &exported))
	return *(*[64]byte)(unsafe.Pointer(&exported)), err
}

// Import maps memory that another process exported. It fails in the exporting process, and when
// the two devices have no peer access.
func (d *Device) Import(exported [64]byte) (uintptr, error) {
	return value[uintptr](C.device_import(handle(d.context), (*C.CUipcMemHandle)(unsafe.Pointer(&exported))))
}

// Unimport undoes Import. It may wait as Free does.
func (d *Device) Unimport(p uintptr) error {
	return check(C.device_unimport(handle(d.context), handle(p)))
}

// EnablePeer lets d's kernels use memory that this process allocated on other.
func (d *Device) EnablePeer(other *Device) error {
	if other == d {
		return nil
	}
	return check(C.device_enable_peer(handle(d.context), handle(other.context)))
}

// Register pins mapped host memory, which Go must not own, and gives its address for kernels and
// stream operations. A range can be registered once in a process, and then serves every device.
func (d *Device) Register(mem []byte) (deviceAddress uintptr, err error) {
	return value[uintptr](C.device_register(handle(d.context), chars(mem), C.size_t(len(mem))))
}

// Unregister undoes Register. It may wait as Free does.
func (d *Device) Unregister(mem []byte) error {
	return check(C.device_unregister(handle(d.context), chars(mem)))
}
