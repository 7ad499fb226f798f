package backend

import (
	"sync"
	"sync/atomic"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec/device/gpu"
	"github.com/gompi/gompi/internal/nvidia/cuda"
)

// deviceBinding is the one CUDA device of this rank. An option names it, or else the first call on
// device buffers does.
type deviceBinding struct {
	gpu atomic.Pointer[gpu.GPU]
	mu  sync.Mutex // It makes one of several first calls the first.
}

func (b *deviceBinding) bindTo(ordinal int) error {
	g, err := gpu.Bind(ordinal)
	if err == nil {
		b.gpu.Store(g)
	}
	return err
}

// check refuses a call whose device buffers are not on this rank's device, and gives that device.
func (b *deviceBinding) check(request *call.Call) (*gpu.GPU, error) {
	if g := b.gpu.Load(); g != nil {
		return g, gpu.Check(request, g.Ordinal)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	ordinal, err := gpu.Choose(request)
	if g := b.gpu.Load(); g != nil {
		ordinal = g.Ordinal
	}
	if err == nil {
		err = gpu.Check(request, ordinal)
	}
	if err == nil {
		err = b.bindTo(ordinal)
	}
	return b.gpu.Load(), err
}

// capturesEmpty reports whether a call with no data on this rank is being captured in a CUDA graph.
// In an uneven call the other ranks may have data, and then their kernels wait for this rank's.
func (b *deviceBinding) capturesEmpty(request *call.Call) bool {
	if !request.Uneven || request.Stream == 0 || request.Bytes() > 0 {
		return false
	}
	if g := b.gpu.Load(); g != nil {
		return gpu.Captures(g.Ordinal, request.Stream)
	}
	// Empty buffers name no device, but a thread that captures has set one.
	b.mu.Lock()
	defer b.mu.Unlock()
	ordinal, ok := cuda.CurrentOrdinal()
	return ok && gpu.Captures(ordinal, request.Stream) && (b.gpu.Load() != nil || b.bindTo(ordinal) == nil)
}

// failure says so if a kernel, which need not be gompi's, has ruined the device for this process.
func (b *deviceBinding) failure(rank int) error {
	if g := b.gpu.Load(); g != nil {
		if err := g.Failed(); err != nil {
			return fault.New(fault.ErrCUDA, "a kernel has failed on rank %d's CUDA device %d: %s; CUDA_LAUNCH_BLOCKING=1 shows which", rank, g.Ordinal, fault.Text(err))
		}
	}
	return nil
}
