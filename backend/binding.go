package backend

import (
	"sync"
	"sync/atomic"

	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec/device"
)

// deviceBinding is the one CUDA device of this rank. An option names it, or else the first call on
// device buffers does.
type deviceBinding struct {
	gpu atomic.Pointer[device.GPU]
	mu  sync.Mutex // It makes one of several first calls the first.
}

func (b *deviceBinding) bindTo(ordinal int) error {
	gpu, err := device.Bind(ordinal)
	if err == nil {
		b.gpu.Store(gpu)
	}
	return err
}

// check refuses a call whose device buffers are not on this rank's device, and gives that device.
func (b *deviceBinding) check(request *call.Call) (*device.GPU, error) {
	if gpu := b.gpu.Load(); gpu != nil {
		return gpu, device.Check(request, gpu.Ordinal)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	ordinal, err := device.Choose(request)
	if gpu := b.gpu.Load(); gpu != nil {
		ordinal = gpu.Ordinal
	}
	if err == nil {
		err = device.Check(request, ordinal)
	}
	if err == nil {
		err = b.bindTo(ordinal)
	}
	return b.gpu.Load(), err
}
