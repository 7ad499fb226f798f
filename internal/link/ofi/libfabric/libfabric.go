// Package libfabric loads libfabric at run time, and offers tagged send and receive on its
// reliable, unconnected endpoints.
package libfabric

import (
	"net/netip"
	"syscall"
)

// Library is the loaded libfabric.
type Library struct {
	// Version is its major and minor version.
	Version string
	// Devices are those on which a job can run, the best first.
	Devices []*Device
}

// Device is one provider's way onto a network.
type Device struct {
	// Provider is a name such as "efa", or "verbs;ofi_rxm" where one provider is layered on another.
	Provider string
	Name     string
	// IP is valid if the provider addresses its endpoints by IP.
	IP netip.Addr
	// TagMask has the bits of a tag that the provider matches.
	TagMask    uint64
	MaxMessage uint64

	info deviceInfo
}

// Address stands for a peer in one endpoint's sends.
type Address uint64

// Completion is the end of a send or a receive.
type Completion struct {
	// Operation is negative for an error that belongs to no operation.
	Operation int32
	// Result is a negated Error, or else for a receive the bytes that came.
	Result int32
}

// Error is one of libfabric's error numbers.
type Error int

// ErrAgain means that an operation can be posted only after further polls.
const ErrAgain = Error(syscall.EAGAIN)

// Exhausted reports whether this process has run out of descriptors or memory.
func (e Error) Exhausted() bool {
	return e == Error(syscall.EMFILE) || e == Error(syscall.ENFILE) || e == Error(syscall.ENOMEM)
}
