package gpu

import (
	"sync/atomic"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/nvidia/cuda"
)

// Choose gives the device for a rank that was not told one: the one that its thread has set, else
// that of the call's buffers. Device 0 is current by default, so it does not count as set.
func Choose(c *call.Call) (int, error) {
	if ordinal, ok := cuda.CurrentOrdinal(); ok && ordinal != 0 {
		return ordinal, nil
	}
	b := &c.In
	if !b.OnDevice() || b.Bytes() == 0 {
		b = &c.Out
	}
	where, err := locate(b, 0)
	return where.Ordinal, err
}

// Check refuses buffers that are not wholly memory of the given device. It calls the driver.
func Check(c *call.Call, ordinal int) error {
	for _, b := range [...]*buffer.Buffer{&c.In, &c.Out} {
		if !b.OnDevice() || b == &c.Out && c.Out == c.In {
			continue
		}
		for piece := range b.Pieces() {
			where, err := locate(b, piece)
			if err != nil {
				return err
			}
			if where.Ordinal != ordinal {
				return fault.Argumentf("a buffer is on CUDA device %d, but this rank is bound to device %d", where.Ordinal, ordinal)
			}
		}
	}
	return nil
}

var managedSeen atomic.Bool

// UsesManagedMemory reports whether any call of this process has had a buffer that the host can read.
func UsesManagedMemory() bool { return managedSeen.Load() }

func locate(b *buffer.Buffer, piece int) (cuda.Location, error) {
	address, bytes := b.Piece(piece)
	where, err := cuda.Locate(address)
	if err != nil {
		return where, err
	} else if !where.Device {
		return where, fault.Argumentf("address %#x was given as a device buffer, but CUDA knows no device memory there", address)
	}
	if where.Managed {
		managedSeen.Store(true)
	}
	// Ranges that were reserved side by side may be used as one.
	for end := where.Start + uintptr(where.Size); where.Size > 0 && end < address+uintptr(bytes); {
		next, _ := cuda.Locate(end)
		if !next.Device {
			return where, fault.Argumentf("a device buffer of %d bytes at %#x runs past the end of its allocation", bytes, address)
		} else if next.Start+uintptr(next.Size) <= end { // The driver does not know its extent.
			break
		}
		end = next.Start + uintptr(next.Size)
	}
	return where, nil
}

// Stream is a caller's stream, as it was when Inspect looked.
type Stream struct {
	Handle uintptr
	// Capture identifies the graph capture that the stream is part of, or is 0.
	Capture uint64
	// Multiprocessors is how many its kernels can use. Blocks that wait for each other must fit.
	Multiprocessors int
}

// Inspect refuses a stream of another device, and describes any other. It calls the driver.
func (g *GPU) Inspect(handle uintptr) (s Stream, err error) {
	ordinal, multiprocessors, err := g.StreamPlace(handle)
	if err != nil {
		return s, err
	}
	if ordinal != g.Ordinal {
		return s, fault.Argumentf("the stream belongs to CUDA device %d, but this rank is bound to device %d", ordinal, g.Ordinal)
	}
	capture, err := g.Capturing(handle)
	return Stream{handle, capture, multiprocessors}, err
}

// Captures reports whether a stream of a device is being captured. It loads no kernel, and calls the driver.
func Captures(ordinal int, stream uintptr) bool {
	d, err := cuda.Open(ordinal)
	if err != nil {
		return false
	}
	s, err := (&GPU{Device: d}).Inspect(stream)
	return err == nil && s.Capture != 0
}
