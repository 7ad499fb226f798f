package cuda

/*
#cgo nocallback device_record
#cgo nocallback device_wait_event
#cgo nocallback device_wait_value
#cgo nocallback device_write_value
#cgo nocallback device_capturing
#include "bridge.h"
*/
import "C"

import "cmp"

// NewStream makes a stream of the highest priority that never waits for the default stream.
func (d *Device) NewStream() (uintptr, error) {
	return value[uintptr](C.device_new_stream(handle(d.context)))
}

// DestroyStream returns at once; what was enqueued still runs.
func (d *Device) DestroyStream(stream uintptr) error {
	return check(C.device_destroy_stream(handle(d.context), handle(stream)))
}

// Synchronize waits until the stream is empty.
func (d *Device) Synchronize(stream uintptr) error {
	return check(C.device_synchronize(handle(d.context), handle(stream)))
}

// StreamPlace gives the device that a stream belongs to, and how many of its multiprocessors the
// stream's kernels can use if that device is d. A default stream belongs to d.
func (d *Device) StreamPlace(stream uintptr) (ordinal, multiprocessors int, err error) {
	const lastDefault = 2 // This is CU_STREAM_PER_THREAD.
	if stream <= lastDefault {
		return d.Ordinal, d.Info.Multiprocessors, nil
	}
	both, err := value[uint64](C.device_stream_place(handle(d.context), handle(stream)))
	return int(uint32(both)), cmp.Or(int(both>>32), d.Info.Multiprocessors), err
}

// Failure gives the error of a kernel that has faulted or failed an assertion, after which the
// device runs nothing more for this process. It may wait for another thread's call to the driver.
func (d *Device) Failure() error {
	return check(C.device_failure(handle(d.context), handle(d.private)))
}

// NewEvent makes an event that keeps no time.
func (d *Device) NewEvent() (uintptr, error) {
	return value[uintptr](C.device_new_event(handle(d.context)))
}

// DestroyEvent returns at once; waits that were enqueued still hold.
func (d *Device) DestroyEvent(event uintptr) error {
	return check(C.device_destroy_event(handle(d.context), handle(event)))
}

// Record makes event stand for everything enqueued on the stream so far.
func (d *Device) Record(stream, event uintptr) error {
	return check(C.device_record(handle(d.context), handle(stream), handle(event)))
}

// WaitEvent parks the stream until what event stands for now has run.
func (d *Device) WaitEvent(stream, event uintptr) error {
	return check(C.device_wait_event(handle(d.context), handle(stream), handle(event)))
}

// WaitValue parks the stream until int32(*address - value) >= 0.
func (d *Device) WaitValue(stream, address uintptr, value uint32) error {
	return check(C.device_wait_value(handle(d.context), handle(stream), handle(address), C.uint32_t(value)))
}

// WriteValue enqueues a store, which the stream's earlier writes precede for every observer.
func (d *Device) WriteValue(stream, address uintptr, value uint32) error {
	return check(C.device_write_value(handle(d.context), handle(stream), handle(address), C.uint32_t(value)))
}

// Capturing identifies the capture that the stream is part of, or gives 0.
func (d *Device) Capturing(stream uintptr) (captureID uint64, err error) {
	return value[uint64](C.device_capturing(handle(d.context), handle(stream)))
}

// KeepForGraph counts the graph that the stream is capturing in h, until that graph, its instances
// and their launches are all gone. The driver lowers the count a little later, on its own thread.
func (d *Device) KeepForGraph(stream uintptr, h *Holders) error {
	return check(C.device_keep_for_graph(handle(d.context), handle(stream), handle(h.references)))
}

// NewHolders makes a count of zero.
func NewHolders() *Holders { return &Holders{uintptr(C.references_new())} }

// Count is the number of calls of KeepForGraph whose graphs are alive.
func (h *Holders) Count() int { return int(C.references_count(handle(h.references))) - 1 }

// Free is the last use of h. Graphs may outlive it.
func (h *Holders) Free() {
	if h.references != 0 {
		C.references_drop(handle(h.references))
		h.references = 0
	}
}
