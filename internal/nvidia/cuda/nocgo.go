//go:build !cgo

package cuda

import (
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
)

// Without cgo there is no driver: no memory is device memory, and no Device can be opened.

var errNoCgo = fault.New(fault.ErrCUDA, "this program was built without cgo and cannot use CUDA: rebuild it with CGO_ENABLED=1")

func IsDeviceMemory(uintptr) bool      { return false }
func Locate(uintptr) (Location, error) { return Location{}, nil }
func CurrentOrdinal() (int, bool)      { return 0, false }
func DriverVersion() (int, error)      { return 0, errNoCgo }
func Count() (int, error)              { return 0, errNoCgo }
func Describe(int) (Info, error)       { return Info{}, errNoCgo }
func Open(int) (*Device, error)        { return nil, errNoCgo }

func (*Device) Alloc(int) (uintptr, error)              { return 0, errNoCgo }
func (*Device) Free(uintptr) error                      { return errNoCgo }
func (*Device) Zero(uintptr, int) error                 { return errNoCgo }
func (*Device) Upload(_, _ uintptr, _ []byte) error     { return errNoCgo }
func (*Device) Download(uintptr, []byte, uintptr) error { return errNoCgo }
func (*Device) Export(uintptr) ([64]byte, error)        { return [64]byte{}, errNoCgo }
func (*Device) Import([64]byte) (uintptr, error)        { return 0, errNoCgo }
func (*Device) Unimport(uintptr) error                  { return errNoCgo }
func (*Device) EnablePeer(*Device) error                { return errNoCgo }
func (*Device) Register([]byte) (uintptr, error)        { return 0, errNoCgo }
func (*Device) Unregister([]byte) error                 { return errNoCgo }

func (*Device) Kernel([]byte, ...string) ([]Kernel, error)                      { return nil, errNoCgo }
func (*Device) Launch(Kernel, int, int, uintptr, unsafe.Pointer) error          { return errNoCgo }
func (*Device) LaunchPart(Kernel, int, int, uintptr, unsafe.Pointer, int) error { return errNoCgo }

func (*Device) NewStream() (uintptr, error)             { return 0, errNoCgo }
func (*Device) DestroyStream(uintptr) error             { return errNoCgo }
func (*Device) Synchronize(uintptr) error               { return errNoCgo }
func (*Device) StreamPlace(uintptr) (int, int, error)   { return 0, 0, errNoCgo }
func (*Device) Failure() error                          { return errNoCgo }
func (*Device) NewEvent() (uintptr, error)              { return 0, errNoCgo }
func (*Device) DestroyEvent(uintptr) error              { return errNoCgo }
func (*Device) Record(_, _ uintptr) error               { return errNoCgo }
func (*Device) WaitEvent(_, _ uintptr) error            { return errNoCgo }
func (*Device) WaitValue(_, _ uintptr, _ uint32) error  { return errNoCgo }
func (*Device) WriteValue(_, _ uintptr, _ uint32) error { return errNoCgo }
func (*Device) Capturing(uintptr) (uint64, error)       { return 0, errNoCgo }
func (*Device) KeepForGraph(uintptr, *Holders) error    { return errNoCgo }

func NewHolders() *Holders  { return new(Holders) }
func (*Holders) Count() int { return 0 }
func (*Holders) Free()      {}
