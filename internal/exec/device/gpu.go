// Package device runs calls on CUDA buffers, in the order of a stream.
//
// There are two paths. Where all ranks are on one host and their GPUs can read each other, a flat
// plan is lowered to kernels that need nothing from the host (direct.go). Everywhere else the
// host executor runs the plan on pinned windows, and a copier kernel on the stream moves data to
// and from them as the host commands (staged.go). Sends and receives use a copier too.
//
// One rule keeps this free of deadlock: a parked stream never depends on a CUDA call that its
// process has yet to make. So methods come in two kinds. Those that say that they call the driver
// run on the caller's thread and enqueue all that a call will ever need. The others, which the
// progress thread uses, only read and write host memory.
package device

import (
	"sync"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec/device/kernels"
	"github.com/gompi/gompi/internal/nvidia/cuda"
)

// GPU is a device with gompi's kernels loaded.
type GPU struct {
	*cuda.Device
	copier, tinyCall, smallCall, largeCall cuda.Kernel
	// setup is a stream for preparations that must not wait for the caller's streams.
	setup uintptr
}

var (
	gpusMu sync.Mutex
	gpus   = map[int]*GPU{}
)

// Bind opens a device and loads every kernel, once for the process. It calls the driver.
func Bind(ordinal int) (*GPU, error) {
	gpusMu.Lock()
	defer gpusMu.Unlock()
	if gpu := gpus[ordinal]; gpu != nil {
		return gpu, nil
	}
	d, err := cuda.Open(ordinal)
	if err != nil {
		return nil, err
	}
	loaded, err := d.Kernel(kernels.PTX, "gompi_copier", "gompi_tiny_call", "gompi_small_call", "gompi_large_call")
	if err != nil {
		return nil, err
	}
	gpu := &GPU{Device: d, copier: loaded[0], tinyCall: loaded[1], smallCall: loaded[2], largeCall: loaded[3]}
	makeRoomForStreams(d)
	if gpu.setup, err = d.NewStream(); err != nil {
		return nil, err
	}
	gpus[ordinal] = gpu
	return gpu, nil
}

// makeRoomForStreams spares later streams a wait for parked ones. The driver makes that wait
// whenever it grows its tables, at about every 43rd stream, and it keeps the room of those that are
// destroyed. PyTorch makes 128 at once, when it first needs one. A device that is too full for so
// many still works, with less room.
func makeRoomForStreams(d *cuda.Device) {
	const room = 256
	for range room {
		stream, err := d.NewStream()
		if err != nil {
			return
		}
		defer func() { _ = d.DestroyStream(stream) }()
	}
}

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

func locate(b *buffer.Buffer, piece int) (cuda.Location, error) {
	address, bytes := b.Piece(piece)
	where, err := cuda.Locate(address)
	if err != nil {
		return where, err
	} else if !where.Device {
		return where, fault.Argumentf("address %#x was given as a device buffer, but CUDA knows no device memory there", address)
	}
	// Ranges that were reserved side by side may be used as one.
	for end := where.Start + uintptr(where.Size); where.Size > 0 && end < address+uintptr(bytes); {
		next, _ := cuda.Locate(end)
		if !next.Device {
			return where, fault.Argumentf("a device buffer of %d bytes at %#x runs past the end of its allocation", bytes, address)
		} else if next.Start+uintptr(next.Size) <= end { // the driver does not know its extent
			break
		}
		end = next.Start + uintptr(next.Size)
	}
	return where, nil
}

// inspect refuses a stream of another device, and gives the capture that it is part of, or 0.
func (g *GPU) inspect(stream uintptr) (capture uint64, err error) {
	ordinal, err := g.StreamOrdinal(stream)
	if err != nil {
		return 0, err
	}
	if ordinal != g.Ordinal {
		return 0, fault.Argumentf("the stream belongs to CUDA device %d, but this rank is bound to device %d", ordinal, g.Ordinal)
	}
	return g.Capturing(stream)
}
