package backend

import (
	"sync"
	"sync/atomic"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec/device/gpu"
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

// failure says so if a kernel, which need not be gompi's, has ruined the device for this process.
func (b *deviceBinding) failure(rank int) error {
	if g := b.gpu.Load(); g != nil {
		if err := g.Failed(); err != nil {
			return fault.New(fault.ErrCUDA, "a kernel has failed on rank %d's CUDA device %d: %s; CUDA_LAUNCH_BLOCKING=1 shows which", rank, g.Ordinal, fault.Text(err))
		}
	}
	return nil
}
