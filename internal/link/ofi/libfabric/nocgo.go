//go:build !cgo

package libfabric

import (
	"errors"
	"syscall"
)

var errNoCgo = errors.New("this program was built without cgo, so it cannot load libfabric; build it with CGO_ENABLED=1, or set GOMPI_TRANSPORT=auto")

type deviceInfo struct{}

// Endpoint cannot be opened without cgo.
type Endpoint struct{ Memory, Name []byte }

func Load(int) (*Library, error)                          { return nil, errNoCgo }
func (*Device) Open(_, _, _ int) (*Endpoint, error)       { return nil, errNoCgo }
func (*Endpoint) Insert([]byte) (Address, error)          { return 0, errNoCgo }
func (*Endpoint) Send(int, []byte, Address, uint64) error { return errNoCgo }
func (*Endpoint) Receive(int, []byte, uint64) error       { return errNoCgo }
func (*Endpoint) Cancel(int)                              {}
func (*Endpoint) Poll() []Completion                      { return nil }
func (*Endpoint) PrepareSleep() (fd int, safe bool)       { return -1, false }
func (*Endpoint) Close() error                            { return errNoCgo }
func (e Error) Error() string                             { return syscall.Errno(e).Error() }
