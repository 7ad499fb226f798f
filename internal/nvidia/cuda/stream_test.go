//go:build cgo

package cuda_test

import (
	"bytes"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/expect"
)

// settle gives something that must not happen the time to happen.
func settle() { time.Sleep(30 * time.Millisecond) }

func TestWaitValueIsCyclic(t *testing.T) {
	d := cudatest.Open(t, 0)
	stream, page := newStream(t, d), newPage(t)
	address := register(t, d, page)
	words := (*[2]atomic.Uint32)(unsafe.Pointer(&page[0]))
	words[0].Store(math.MaxUint32 - 1)
	must(t, d.WaitValue(stream, address, 2))
	must(t, d.WriteValue(stream, address+4, 7))
	settle()
	early := words[1].Load()
	words[0].Store(3)
	must(t, d.Synchronize(stream))
	if late := words[1].Load(); early != 0 || late != 7 {
		t.Errorf("the write behind the wait was %d before the release and %d after", early, late)
	}
}

func TestOnlyAnEventTiesAStreamToAParkedOne(t *testing.T) {
	d := cudatest.Open(t, 0)
	add, event := cudatest.LoadAdd(t, d), newEvent(t, d)
	parked, other := newStream(t, d), newStream(t, d)
	p, q := newWords(t, d, 1, 2), newWords(t, d, 3, 4)
	release := cudatest.Hold(t, d, parked)
	must(t, add(parked, inPlace(p, 2, 10)))
	must(t, d.Record(parked, event))

	// This is the kernel's first launch to run, so it also shows that the kernel was loaded.
	must(t, add(other, inPlace(q, 2, 100)))
	wantWords(t, d, other, q, 103, 104)

	must(t, d.WaitEvent(other, event))
	must(t, add(other, cudatest.AddParams{To: q, From: p, Count: 2}))
	settle()
	if cudatest.Idle(t, d, other) {
		t.Error("a stream ran past an event that had not happened")
	}
	release()
	wantWords(t, d, other, q, 11, 12)
}

func TestKernelErrors(t *testing.T) {
	d := cudatest.Open(t, 0)
	_, err := d.Kernel(bytes.Replace(cudatest.ProbePTX, []byte(".target sm_70"), []byte(".tarjet sm_70"), 1), "probe_add")
	expect.Error(t, err, fault.ErrCUDA, "cuModuleLoadDataEx failed with CUDA_ERROR_INVALID_PTX", "ptxas")
	_, err = d.Kernel(cudatest.ProbePTX, "probe_add", "absent")
	expect.Error(t, err, fault.ErrCUDA, "absent", "CUDA_ERROR_NOT_FOUND")
}

func TestHotCallsDoNotAllocate(t *testing.T) {
	d := cudatest.Open(t, 0)
	kernels, err := d.Kernel(cudatest.ProbePTX, "probe_add")
	must(t, err)
	stream, event, p := newStream(t, d), newEvent(t, d), newWords(t, d, 0, 0)
	allocations := testing.AllocsPerRun(49, func() {
		params := inPlace(p, 1, 1)
		_, captureErr := d.Capturing(stream)
		_, _, ordinalErr := d.StreamPlace(stream)
		_, locateErr := cuda.Locate(p)
		cuda.IsDeviceMemory(p)
		must(t, errors.Join(captureErr, ordinalErr, locateErr, d.Launch(kernels[0], 1, 32, stream, unsafe.Pointer(&params)),
			d.WriteValue(stream, p+4, 1), d.WaitValue(stream, p+4, 1), d.Record(stream, event), d.WaitEvent(stream, event)))
	})
	if allocations != 0 {
		t.Errorf("%v allocations a run", allocations)
	}
	wantWords(t, d, stream, p, 50, 1)
}

func TestGraphReplaysAForkAndAJoin(t *testing.T) {
	d := cudatest.Open(t, 0)
	add, event := cudatest.LoadAdd(t, d), newEvent(t, d)
	origin, side := newStream(t, d), newStream(t, d)
	p := newWords(t, d, 1, 0, 0)
	graph, err := cudatest.Capture(d, origin, func() error {
		forked := errors.Join(add(origin, inPlace(p, 1, 1)), d.Record(origin, event), d.WaitEvent(side, event))
		a, _ := d.Capturing(origin)
		if b, err := d.Capturing(side); err != nil || a == 0 || a != b {
			t.Errorf("the streams are in captures %d and %d, %v", a, b, err)
		}
		return errors.Join(forked, add(side, cudatest.AddParams{To: p + 4, From: p, Count: 1, Addend: 10}),
			d.Record(side, event), d.WaitEvent(origin, event),
			add(origin, cudatest.AddParams{To: p + 8, From: p + 4, Count: 1, Addend: 100}))
	})
	must(t, err)
	if id, err := d.Capturing(side); id != 0 || err != nil {
		t.Errorf("after the capture Capturing gave %d, %v", id, err)
	}
	wantWords(t, d, origin, p, 1, 0, 0)
	for replay := range uint32(3) {
		must(t, graph.Launch(origin))
		wantWords(t, d, origin, p, 2+replay, 12+replay, 112+replay)
	}
	must(t, graph.Destroy())
}

func TestSetUpDoesNotSpoilACapture(t *testing.T) {
	d := cudatest.Open(t, 0)
	stream := newStream(t, d)
	var p uintptr
	graph, err := cudatest.Capture(d, stream, func() (err error) {
		p, err = d.Alloc(4)
		must(t, err)
		must(t, d.Zero(p, 4))
		_, err = d.Export(p)
		must(t, err)
		register(t, d, newPage(t))
		newEvent(t, d)
		must(t, d.Synchronize(newStream(t, d)))
		if at, err := cuda.Locate(p); err != nil || !at.Device {
			t.Errorf("Locate gave %+v, %v", at, err)
		}
		if ordinal, _, err := d.StreamPlace(stream); err != nil || ordinal != 0 {
			t.Errorf("StreamPlace gave %d, %v", ordinal, err)
		}
		return cudatest.LoadAdd(t, d)(stream, inPlace(p, 1, 9))
	})
	must(t, err)
	must(t, graph.Launch(stream))
	wantWords(t, d, stream, p, 9)
	must(t, errors.Join(graph.Destroy(), d.Free(p)))
}

func TestHoldersCountGraphsUntilTheirLastReplay(t *testing.T) {
	d := cudatest.Open(t, 0)
	add, stream, p := cudatest.LoadAdd(t, d), newStream(t, d), newWords(t, d, 0)
	holders := cuda.NewHolders()
	expect.Error(t, d.KeepForGraph(stream, holders), fault.ErrCUDA, "ILLEGAL_STATE")
	capture := func() *cudatest.Graph {
		graph, err := cudatest.Capture(d, stream, func() error {
			return errors.Join(d.KeepForGraph(stream, holders), add(stream, inPlace(p, 1, 1)))
		})
		must(t, err)
		return graph
	}
	first, second := capture(), capture()
	release := cudatest.Hold(t, d, stream)
	must(t, first.Launch(stream))
	destroyed := inBackground(first.Destroy) // a real driver may wait for the replay
	settle()
	if count := holders.Count(); count != 2 {
		t.Errorf("%d holders, want 2", count)
	}
	release()
	must(t, <-destroyed)
	wantWords(t, d, stream, p, 1)
	expect.Within(t, patience, "the first graph lets go", func() bool { return holders.Count() == 1 })
	holders.Free()
	must(t, second.Destroy())
}
