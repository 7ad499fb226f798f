//go:build cgo

package cuda_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/expect"
)

func TestSimulatedDriverEndsTheProcess(t *testing.T) {
	simulatedOnly(t)
	first, second := cudatest.Open(t, 0), cudatest.Open(t, 1)
	touch := func(t *testing.T, p uintptr, count uint32) error {
		return errors.Join(cudatest.LoadAdd(t, first)(0, inPlace(p, count, 1)), first.Synchronize(0))
	}
	for _, c := range []struct {
		name, message string
		mistake       func(t *testing.T) error
	}{
		{"no_context", "cuMemAlloc_v2 with no current context", func(*testing.T) error {
			return cudatest.Call("cuMemAlloc_v2", new(uint64), 4)
		}},
		{"foreign_stream", "a stream of device 1 in the context of device 0", func(t *testing.T) error {
			return first.Synchronize(newStream(t, second))
		}},
		{"foreign_kernel", "a kernel of device 1 in the context of device 0", func(*testing.T) error {
			kernels, err := second.Kernel(cudatest.ProbePTX, "probe_add")
			return errors.Join(err, first.Launch(kernels[0], 1, 1, 0, unsafe.Pointer(new(cudatest.AddParams))))
		}},
		{"foreign_free", "memory of device 1 in the context of device 0", func(t *testing.T) error {
			return first.Free(newWords(t, second, 1))
		}},
		{"no_peer_access", "without peer access", func(t *testing.T) error { return touch(t, newWords(t, second, 1), 1) }},
		{"overrun", "past the end", func(t *testing.T) error { return touch(t, newWords(t, first, 1, 2)+6, 1) }},
		{"misaligned", "misaligned access", func(t *testing.T) error { return touch(t, newWords(t, first, 1, 2)+1, 1) }},
		{"freed", "is freed", func(t *testing.T) error {
			p := newWords(t, first, 1)
			return errors.Join(touch(t, p, 1), first.Free(p), touch(t, p, 1))
		}},
		{"unregistered", "not a device address", func(t *testing.T) error {
			return touch(t, uintptr(unsafe.Pointer(&newPage(t)[0])), 1)
		}},
		{"host_access", "SIGSEGV", func(t *testing.T) error {
			p := newWords(t, first, 1)
			t.Log(**(**uint32)(unsafe.Pointer(&p)))
			return nil
		}},
		{"stale_ptx", "run go generate", func(*testing.T) error {
			_, err := first.Kernel([]byte(strings.Replace(string(cudatest.ProbePTX), "[24]", "[16]", 1)), "probe_add")
			return err
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if inChild() {
				must(t, c.mistake(t))
			} else if output, err := runChild(t); err == nil || !strings.Contains(output, c.message) {
				t.Errorf("want death with %q, got %v\n%s", c.message, err, output)
			}
		})
	}
}

func wantBlocked(t *testing.T, what string, done <-chan error) {
	t.Helper()
	settle()
	if len(done) > 0 {
		t.Fatalf("%s returned while a stream was parked: %v", what, <-done)
	}
}

func TestSimulatedCallsThatWaitForAParkedStream(t *testing.T) {
	simulatedOnly(t)
	d := cudatest.Open(t, 0)
	add, parked, other := cudatest.LoadAdd(t, d), newStream(t, d), newStream(t, d)
	p := newWords(t, d, 0)
	for name, call := range map[string]func() error{
		"Free": func() error {
			q, err := d.Alloc(4)
			return errors.Join(err, d.Free(q))
		},
		"Kernel": func() error {
			_, err := d.Kernel(cudatest.ProbePTX)
			return err
		},
	} {
		release := cudatest.Hold(t, d, parked)
		done := inBackground(call)
		var launched <-chan error
		expect.Within(t, patience, "a launch blocks behind "+name, func() bool {
			launched = inBackground(func() error { return add(other, inPlace(p, 1, 1)) })
			settle()
			return len(launched) == 0
		})
		wantBlocked(t, name, done)
		release()
		must(t, errors.Join(<-done, <-launched))
	}
}

func TestSimulatedQueueIsBounded(t *testing.T) {
	simulatedOnly(t)
	d := cudatest.Open(t, 0)
	stream, p := newStream(t, d), newWords(t, d, 0)
	release := cudatest.Hold(t, d, stream)
	var enqueued atomic.Uint32
	done := inBackground(func() (err error) {
		for ; err == nil && enqueued.Load() < 5000; enqueued.Add(1) {
			err = d.WriteValue(stream, p, enqueued.Load()+1)
		}
		return err
	})
	expect.Within(t, patience, "the queue fills", func() bool { return enqueued.Load() == 999 })
	wantBlocked(t, "enqueueing", done)
	release()
	must(t, <-done)
	wantWords(t, d, stream, p, 5000)
}

func TestSimulatedCaptureRules(t *testing.T) {
	simulatedOnly(t)
	d := cudatest.Open(t, 0)
	origin, side, event, p := newStream(t, d), newStream(t, d), newEvent(t, d), newWords(t, d, 0)
	const unsupported, invalidated, unjoined = cudatest.Code(900), cudatest.Code(901), cudatest.Code(904)

	_, err := cudatest.Capture(d, origin, func() error {
		return <-inBackground(func() error {
			return cudatest.WithDevice(0, func() error { return cudatest.Call("cuMemAlloc_v2", new(uint64), 4) })
		})
	})
	if !errors.Is(err, unsupported) || !errors.Is(err, invalidated) {
		t.Errorf("an allocation by another thread, not in relaxed mode: %v", err)
	}
	must(t, d.Record(side, event))
	_, err = cudatest.Capture(d, origin, func() error { return d.WaitEvent(origin, event) })
	expect.Error(t, err, fault.ErrCUDA, "CAPTURE_ISOLATION")
	_, err = cudatest.Capture(d, origin, func() error {
		return errors.Join(d.Record(origin, event), d.WaitEvent(side, event), d.WriteValue(side, p, 1))
	})
	if !errors.Is(err, unjoined) {
		t.Errorf("a fork with no join: %v", err)
	}
}

func TestSimulatedSettings(t *testing.T) {
	simulatedOnly(t)
	if !freshProcess(t, "CUDA_VISIBLE_DEVICES=3,GPU-b0b1,9,0", cudatest.MPS) {
		return
	}
	count, err := cuda.Count()
	must(t, err)
	first, second := cudatest.Open(t, 0).Info, cudatest.Open(t, 1).Info
	if count != 2 || first.UUID[0] != 0xd0 || second.UUID[0] != 0xb0 || !first.MPS {
		t.Errorf("%d devices: %+v, %+v", count, first, second)
	}
}

func TestSimulatedUsage(t *testing.T) {
	simulatedOnly(t)
	d := cudatest.Open(t, 0)
	before, _ := cudatest.Live()
	t.Run("held", func(t *testing.T) {
		newWords(t, d, 1, 2, 3)
		register(t, d, newPage(t))
		newStream(t, d)
		newEvent(t, d)
		want := before
		want.DeviceBytes += 12
		want.RegisteredBytes += uint64(unix.Getpagesize())
		want.Streams++
		want.Events++
		if got, known := cudatest.Live(); !known || got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
	if after, _ := cudatest.Live(); after != before {
		t.Errorf("%+v became %+v", before, after)
	}
}
