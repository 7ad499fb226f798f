package copier

import (
	"unsafe"

	"github.com/gompi/gompi/internal/exec/device/gpu"
	"github.com/gompi/gompi/internal/exec/device/kernels"
)

// Reserve numbers count more launches and gives the last. They must then be enqueued whatever
// happens, since closing waits for them.
func (c *Copier) Reserve(count int) (last uint32) { return c.reserved.Add(uint32(count)) }

// Unfinished is the number of launches that were reserved and have not finished.
func (c *Copier) Unfinished() int { return int(c.reserved.Load() - c.Signals.Done.Load()) }

// Idle implements gpu.Launcher.
func (c *Copier) Idle() bool { return c.Finished(c.reserved.Load()) }

// Finished reports whether a launch has ended.
func (c *Copier) Finished(launch uint32) bool { return kernels.Reached(c.Signals.Done.Load(), launch) }

// Enqueue puts count launches, which end with last, on a stream. It calls the driver.
func (c *Copier) Enqueue(stream gpu.Stream, last uint32, count int) error {
	for launch := last - uint32(count); launch != last; {
		launch++
		if err := c.lane.GPU.WaitValue(stream.Handle, c.Pinned.Address+unsafe.Offsetof(c.Signals.Released), launch); err != nil {
			return err
		}
		if err := c.EnqueueNow(stream, launch); err != nil {
			return err
		}
	}
	return nil
}

// EnqueueNow enqueues a launch that does not wait for its release. It calls the driver.
func (c *Copier) EnqueueNow(stream gpu.Stream, launch uint32) error {
	return c.launch(stream, kernels.CopierParams{Launch: launch})
}

// EnqueueReplayed captures a launch that numbers itself at each replay, and then posts that number
// and index in Signals. It calls the driver.
func (c *Copier) EnqueueReplayed(stream gpu.Stream, index int) error {
	return c.launch(stream, kernels.CopierParams{ReplayedCall: uint32(1 + index)})
}

func (c *Copier) launch(stream gpu.Stream, params kernels.CopierParams) error {
	g := c.lane.GPU
	params.Signals, params.State = c.Pinned.Address, c.state
	return g.Launch(g.Copier, min(kernels.CopyBlocks, stream.Multiprocessors), kernels.BlockThreads, stream.Handle, unsafe.Pointer(&params))
}

// Order makes a stream wait for a launch to end. It calls the driver.
func (c *Copier) Order(stream uintptr, launch uint32) error {
	if c.Finished(launch) {
		return nil
	}
	return c.lane.GPU.WaitValue(stream, c.Pinned.Address+unsafe.Offsetof(c.Signals.Done), launch)
}
