// Package gpu is just enough CUDA for a Go program to run collectives on a GPU: memory, copies and
// streams. It needs cgo and NVIDIA's driver, but no CUDA toolkit.
//
// An Array becomes a buffer with pg.Device(a.Address(), a.Len(), pg.Float32), and a Stream becomes
// pg.Stream(s.Handle()). Everything may be used from any goroutine: there is no current device.
// Errors match pg.ErrArgument or pg.ErrCUDA.
package gpu

import (
	"sync/atomic"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/nvidia/cuda"
)

// Count is the number of GPUs that this process may use. Without a driver it is 0, and the error
// says why.
func Count() (int, error) { return cuda.Count() }

// Device is one GPU.
type Device struct{ cuda *cuda.Device }

// Open gives the GPU with this ordinal, counted from 0 among those in CUDA_VISIBLE_DEVICES. It uses
// the same context as the CUDA runtime, and keeps it for the life of the process.
func Open(ordinal int) (*Device, error) {
	d, err := cuda.Open(ordinal)
	if err != nil {
		return nil, err
	}
	return &Device{d}, nil
}

// Ordinal is the number that d was opened with.
func (d *Device) Ordinal() int { return d.cuda.Ordinal }

// Name is the GPU's model.
func (d *Device) Name() string { return d.cuda.Info.Name }

// Stream is a queue of work on one GPU. It runs in order, and independently of other streams.
type Stream struct {
	device *cuda.Device
	handle uintptr
	closed atomic.Bool
}

// NewStream makes a stream, which the caller closes.
func (d *Device) NewStream() (*Stream, error) {
	handle, err := d.cuda.NewStream()
	if err != nil {
		return nil, err
	}
	return &Stream{device: d.cuda, handle: handle}, nil
}

// DefaultStream is CUDA's legacy default stream, on which collectives run unless they are given
// another. It needs no closing.
func (d *Device) DefaultStream() *Stream { return &Stream{device: d.cuda} }

// Handle is the CUstream, valid until Close.
func (s *Stream) Handle() uintptr { return s.handle }

// Synchronize waits until everything enqueued on s has run.
func (s *Stream) Synchronize() error {
	if err := s.check(); err != nil {
		return err
	}
	return s.device.Synchronize(s.handle)
}

// Close releases s without waiting; what was enqueued still runs. Closing again does nothing.
func (s *Stream) Close() error {
	if s.handle == 0 || s.closed.Swap(true) {
		return nil
	}
	return s.device.DestroyStream(s.handle)
}

func (s *Stream) check() error {
	switch {
	case s == nil || s.device == nil:
		return fault.Argumentf("the stream is missing: get one from NewStream or DefaultStream")
	case s.closed.Load():
		return fault.Argumentf("the stream is closed")
	}
	return nil
}
