package libfabric

/*
#include <stdlib.h>
#include "bridge.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Endpoint sends and receives tagged messages. One thread may use it at a time, and nothing moves
// unless it is polled.
//
// Operations are numbered from 0, and a number is free again once Poll has returned it.
type Endpoint struct {
	// Memory is registered with the device. Every message must lie in it.
	Memory []byte
	// Name is what peers pass to Insert.
	Name []byte

	c *C.struct_ofi_endpoint
}

// Open makes an endpoint with the given bytes of memory.
func (d *Device) Open(peers, operations, bytes int) (*Endpoint, error) {
	memory, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("cannot map %d bytes of buffers: %w", bytes, err)
	}
	// After a fork, copy-on-write could leave the device with the child's pages.
	if err := unix.Madvise(memory, unix.MADV_DONTFORK); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot keep the buffers from forked children: %w", err), unix.Munmap(memory))
	}
	e := &Endpoint{Memory: memory, c: (*C.struct_ofi_endpoint)(C.malloc(C.sizeof_struct_ofi_endpoint))}
	*e.c = C.struct_ofi_endpoint{}
	keepSignals(func() {
		err = check(C.ofi_open(e.c, d.info, C.int(peers), C.int(operations), unsafe.Pointer(&memory[0]), C.size_t(bytes)))
	})
	if err != nil {
		err = fmt.Errorf("%s failed on provider %s, device %s: %w; check `ulimit -l` and `ulimit -n`, and set FI_LOG_LEVEL=warn for the provider's reason",
			C.GoString(e.c.step), d.Provider, d.Name, err)
		return nil, errors.Join(err, e.Close())
	}
	e.Name = C.GoBytes(unsafe.Pointer(&e.c.name), C.int(e.c.name_bytes))
	return e, nil
}

func check(result C.int) error {
	if result < 0 {
		return Error(-result)
	}
	return nil
}

// Insert makes a peer's endpoint known by its name.
func (e *Endpoint) Insert(name []byte) (Address, error) {
	var padded [C.OFI_NAME_BYTES + 1]byte // The provider decides how much it reads.
	copy(padded[:C.OFI_NAME_BYTES], name)
	var address C.uint64_t
	err := check(C.ofi_insert(e.c, unsafe.Pointer(&padded), &address))
	return Address(address), err
}

// Send posts a message. Messages may arrive, and sends complete, in any order.
func (e *Endpoint) Send(operation int, message []byte, to Address, tag uint64) error {
	return check(C.ofi_send(e.c, C.int(operation), unsafe.Pointer(&message[0]), C.size_t(len(message)), C.uint64_t(to), C.uint64_t(tag)))
}

// Receive posts a buffer for a message with the tag from any peer.
func (e *Endpoint) Receive(operation int, into []byte, tag uint64) error {
	return check(C.ofi_receive(e.c, C.int(operation), unsafe.Pointer(&into[0]), C.size_t(len(into)), C.uint64_t(tag)))
}

// Cancel makes a receive complete with an error, unless a message has already matched it.
func (e *Endpoint) Cancel(operation int) { C.ofi_cancel(e.c, C.int(operation)) }

// Poll lets the provider work, and gives completions that are valid until the next call.
func (e *Endpoint) Poll() []Completion {
	return unsafe.Slice((*Completion)(unsafe.Pointer(&e.c.completions)), C.ofi_poll(e.c))
}

// PrepareSleep gives a descriptor that becomes readable when Poll has work, if a sleep is safe now.
func (e *Endpoint) PrepareSleep() (fd int, safe bool) {
	return int(e.c.wait_fd), e.c.wait_fd >= 0 && C.ofi_trywait(e.c) == 0
}

// Close drops the operations in flight. If it fails the memory stays, since the device may still use it.
func (e *Endpoint) Close() error {
	if err := check(C.ofi_close(e.c)); err != nil {
		return fmt.Errorf("fi_close failed: %w", err)
	}
	C.free(unsafe.Pointer(e.c))
	e.c = nil
	return unix.Munmap(e.Memory)
}
