package copier

import (
	"bytes"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/exec/device/gpu"
	"github.com/gompi/gompi/internal/exec/device/kernels"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
)

const testBytes = 3 * kernels.Commands

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start enqueues launches whose numbers wrap, and gives a device buffer that differs by position.
func start(t *testing.T, launches int) (c *Copier, last uint32, source buffer.Buffer, data []byte) {
	cudatest.Setup(t)
	g, err := gpu.Bind(0)
	check(t, err)
	lane := &gpu.Lane{GPU: g, FirstCount: math.MaxUint32 - 1}
	w, err := lane.NewWorkspace(kernels.StateBytes + testBytes)
	check(t, err)
	c, err = New(lane, w.Address, testBytes)
	check(t, err)
	stream, err := g.Inspect(0)
	check(t, err)
	for i := range testBytes {
		data = append(data, byte(1+i%251))
	}
	check(t, g.Upload(0, w.Address+kernels.StateBytes, data))
	last = c.Reserve(launches)
	check(t, c.Enqueue(stream, last, launches))
	t.Cleanup(func() { check(t, errors.Join(c.AwaitIdle(time.Minute), c.Close(), w.Release())) })
	return c, last, buffer.Device(w.Address+kernels.StateBytes, testBytes, dtype.Uint8), data
}

func TestAnyNumberOfLaunchesMakesMoreCopiesThanTheRingHolds(t *testing.T) {
	for name, launches := range map[string]int{"one": 1, "fewer than batches": 2, "more than batches": 6} {
		t.Run(name, func(t *testing.T) {
			c, last, source, want := start(t, launches)
			for _, batch := range [][2]int{{0, 5}, {5, testBytes - 1}, {testBytes - 1, testBytes}} {
				for at := batch[0]; at < batch[1]; at++ {
					c.Copy(&source, at, 1, c.Extra().Address+uintptr(at), false)
				}
				for mark := c.Posted(); !c.Copied(mark); time.Sleep(50 * time.Microsecond) {
					c.Flush(last)
				}
			}
			if c.Finished(last) || !bytes.Equal(c.Extra().Bytes, want) {
				t.Errorf("the last launch ended before it was stopped, or the copies are wrong")
			}
			c.Stop(last)
		})
	}
}

func TestAbortEndsEveryLaunchWithoutCopying(t *testing.T) {
	c, _, source, _ := start(t, 3)
	c.Copy(&source, 0, testBytes, c.Extra().Address, false)
	c.Publish()
	c.Abort()
	check(t, c.AwaitIdle(time.Minute))
	if !bytes.Equal(c.Extra().Bytes, make([]byte, testBytes)) {
		t.Error("a launch copied after the abort")
	}
}
