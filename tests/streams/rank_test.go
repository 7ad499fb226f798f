// Package streams tests the CUDA failures that gompi exists to end, and its stream rules, on the
// simulated driver or with GOMPI_TEST_GPU=1 on a real GPU.
package streams

import (
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

const noPeerAccess = "GOMPI_P2P=off"

// rank is one process with a device and a stream.
type rank struct {
	*testing.T
	g      *pg.Group
	device *cuda.Device
	stream pg.Stream
}

// onGPUs runs body on ranks with a GPU each, as far as there are any.
func onGPUs(t *testing.T, job testjob.Job, body func(r rank)) {
	cudatest.Setup(t)
	job.Processes(t, func(t *testing.T, g *pg.Group) {
		count, err := cuda.Count()
		if err != nil {
			t.Fatal(err)
		}
		body(newRank(t, g, g.Rank()%count))
	})
}

// onEveryPath runs body on two ranks, with peer access, without it, and over TCP.
func onEveryPath(t *testing.T, body func(r rank)) {
	t.Run("ipc", func(t *testing.T) { onGPUs(t, testjob.Job{Ranks: 2}, body) })
	t.Run("mapped", func(t *testing.T) { onGPUs(t, testjob.Job{Ranks: 2, Env: []string{noPeerAccess}}, body) })
	t.Run("tcp", func(t *testing.T) { onGPUs(t, testjob.Job{Ranks: 2, Hosts: []int{0, 1}}, body) })
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves much data")
	}
}

func newRank(t *testing.T, g *pg.Group, ordinal int) rank {
	r := rank{T: t, g: g, device: cudatest.Open(t, ordinal)}
	r.stream = r.newStream()
	return r
}

func (r rank) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("rank %d: %v", r.g.Rank(), err)
	}
}

func (r rank) newStream() pg.Stream {
	stream, err := r.device.NewStream()
	r.must(err)
	return stream
}

// array is int32 values on the device.
type array struct {
	address uintptr
	count   int
}

func (a array) buffer() pg.Buffer { return pg.Device(a.address, a.count, pg.Int32) }

func asBytes(values []int32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), 4*len(values))
}

func (r rank) alloc(count int) array {
	address, err := r.device.Alloc(4 * count)
	r.must(err)
	return array{address, count}
}

func (r rank) upload(values []int32) array {
	a := r.alloc(len(values))
	r.must(r.device.Upload(r.stream, a.address, asBytes(values)))
	return a
}

// expect waits for a stream and compares.
func (r rank) expect(stream pg.Stream, a array, want []int32) {
	r.Helper()
	got := make([]int32, a.count)
	r.must(r.device.Download(stream, asBytes(got), a.address))
	r.must(r.g.Err())
	if !slices.Equal(got, want) {
		at := 0
		for got[at] == want[at] {
			at++
		}
		r.Fatalf("rank %d: element %d of %d is %d, want %d", r.g.Rank(), at, len(want), got[at], want[at])
	}
}

func ramp(count, first, step int) []int32 {
	values := make([]int32, count)
	for i := range values {
		values[i] = int32(first + i*step)
	}
	return values
}

// mine differs by rank and position, and sum is the sum of all ranks'.
func (r rank) mine(count int) []int32 { return ramp(count, 1+r.g.Rank(), 1) }

func (r rank) sum(count int) []int32 {
	return ramp(count, r.g.Size()*(r.g.Size()+1)/2, r.g.Size())
}

func (r rank) allReduce(g *pg.Group, stream pg.Stream, a array, op pg.Op) {
	r.Helper()
	r.must(g.Do(r.Context(), pg.Call{Kind: pg.KindAllReduce, In: a.buffer(), Op: op, Stream: stream}))
}

// warmUp takes a VCI through its set-up.
func (r rank) warmUp(g *pg.Group, stream pg.Stream) {
	for range 2 {
		a := r.upload(r.mine(4))
		r.allReduce(g, stream, a, pg.Sum)
		r.expect(stream, a, r.sum(4))
	}
}

// paths counts the calls of VCI 0 by their path, once the progress thread has seen so many finish.
func (r rank) paths(calls int) map[string]uint64 {
	for ; r.g.Status().VCIs[0].Finished < uint64(calls); time.Sleep(time.Millisecond) {
		r.must(r.g.Err())
	}
	return r.g.Status().VCIs[0].Paths
}

// lateAfter holds rank 1 back until rank 0 has got here, and then for a while longer.
func (r rank) lateAfter(delay time.Duration) {
	if r.g.Rank() == 0 {
		r.must(pg.Send(r.Context(), r.g, []int{1}, 1, 99))
		return
	}
	r.must(pg.Recv(r.Context(), r.g, []int{0}, 0, 99))
	time.Sleep(delay)
}
