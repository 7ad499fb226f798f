package gpu_test

import (
	"math"
	"slices"
	"testing"

	"github.com/gompi/gompi/gpu"
	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/expect"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, ordinal int) (*gpu.Device, *gpu.Stream) {
	t.Helper()
	cudatest.Open(t, ordinal)
	before, _ := cudatest.Live()
	d, err := gpu.Open(ordinal)
	must(t, err)
	s, err := d.NewStream()
	must(t, err)
	t.Cleanup(func() {
		must(t, s.Close())
		if after, _ := cudatest.Live(); after != before {
			t.Errorf("leak: %+v became %+v", before, after)
		}
	})
	return d, s
}

func alloc[T gpu.Element](t *testing.T, d *gpu.Device, count int) *gpu.Array[T] {
	t.Helper()
	a, err := gpu.Alloc[T](d, count)
	must(t, err)
	t.Cleanup(func() { must(t, a.Free()) })
	return a
}

func roundTrip[T gpu.Element](t *testing.T, d *gpu.Device, s *gpu.Stream, values ...T) {
	t.Helper()
	a := alloc[T](t, d, len(values)+1)
	must(t, a.Upload(s, values))
	got := make([]T, a.Len())
	must(t, a.Download(s, got))
	if want := append(values, *new(T)); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestArraysStartAsZerosAndKeepUploads(t *testing.T) {
	d, own := open(t, 0)
	for _, s := range []*gpu.Stream{own, d.DefaultStream()} {
		roundTrip(t, d, s, true, false, true)
		roundTrip[uint16](t, d, s, 1, 2, 65535)
		roundTrip[float32](t, d, s, 0.5, -3, 1e30)
		roundTrip(t, d, s, 1+2i, -4i)
		roundTrip[int64](t, d, s)
	}
	must(t, alloc[int8](t, d, 0).Download(own, nil))
}

func TestCopiesFollowTheStream(t *testing.T) {
	d, s := open(t, 0)
	add := cudatest.LoadAdd(t, cudatest.Open(t, 0))
	a := alloc[uint32](t, d, 3)
	xs := []uint32{1, 2, 3}
	must(t, a.Upload(s, xs))
	for range 100 {
		must(t, add(s.Handle(), cudatest.AddParams{To: a.Address(), From: a.Address(), Count: 3, Addend: 10}))
	}
	must(t, a.Download(s, xs))
	if !slices.Equal(xs, []uint32{1001, 1002, 1003}) {
		t.Errorf("got %v", xs)
	}
}

func TestMisuseIsAnError(t *testing.T) {
	d, s := open(t, 0)
	_, err := gpu.Open(99)
	expect.Error(t, err, fault.ErrCUDA, "no CUDA device 99")
	_, err = gpu.Alloc[int64](nil, 1)
	expect.Error(t, err, fault.ErrArgument, "device is missing")
	for _, count := range []int{-1, math.MaxInt / 4} {
		_, err = gpu.Alloc[int64](d, count)
		expect.Error(t, err, fault.ErrArgument, "cannot have")
	}
	_, err = gpu.Alloc[byte](d, 1<<44)
	expect.Error(t, err, fault.ErrCUDA, "CUDA_ERROR_OUT_OF_MEMORY")

	a := alloc[int32](t, d, 2)
	expect.Error(t, a.Upload(s, make([]int32, 3)), fault.ErrArgument, "3 elements with an array of 2")
	expect.Error(t, a.Download(nil, make([]int32, 2)), fault.ErrArgument, "stream is missing")
	must(t, a.Free())
	expect.Error(t, a.Download(s, make([]int32, 2)), fault.ErrArgument, "was freed")
	if a.Address() != 0 {
		t.Error("a freed array has an address")
	}
	must(t, s.Close())
	expect.Error(t, s.Synchronize(), fault.ErrArgument, "is closed")
}

func TestStreamOfAnotherDevice(t *testing.T) {
	second, _ := open(t, 1)
	_, s := open(t, 0)
	expect.Error(t, alloc[int32](t, second, 1).Upload(s, []int32{1}), fault.ErrArgument, "device 1 but the stream is on device 0")
}
