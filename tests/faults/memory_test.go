package faults

import (
	"slices"
	"unsafe"

	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/pg"
)

// openDevice gives each rank a GPU of its own as far as there are any.
func (r *rank) openDevice() {
	count, err := cuda.Count()
	r.must(err)
	r.device = cudatest.Open(r.T, r.id%count)
	r.stream, err = r.device.NewStream()
	r.must(err)
}

// array is int32s in the scenario's memory.
type array struct {
	pg.Buffer
	read func() []int32
}

func (r *rank) array(xs []int32) array {
	if r.device == nil {
		return array{pg.Slice(xs), func() []int32 { return xs }}
	}
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(&xs[0])), 4*len(xs))
	address, err := r.device.Alloc(len(bytes))
	r.must(err)
	r.must(r.device.Upload(r.stream, address, bytes))
	return array{pg.Device(address, len(xs), pg.Int32), func() []int32 {
		r.must(r.device.Download(r.stream, bytes, address))
		return xs
	}}
}

func (r *rank) zeros(count int) pg.Buffer { return r.array(make([]int32, count)).Buffer }

// pattern is the sum of what the given ranks contribute.
func pattern(count int, ranks ...int) []int32 {
	weight := 0
	for _, rank := range ranks {
		weight += 1 << rank
	}
	xs := make([]int32, count)
	for i := range min(count, period) {
		xs[i] = int32(weight * (i + 1))
	}
	for filled := period; filled < count; filled *= 2 {
		copy(xs[filled:], xs[:filled])
	}
	return xs
}

// period is prime, so that no tile size hides a wrong offset.
const period = 1021

func (r *rank) equal(got, want []int32) {
	r.Helper()
	asBytes := func(xs []int32) string { return unsafe.String((*byte)(unsafe.Pointer(&xs[0])), 4*len(xs)) }
	if asBytes(got) != asBytes(want) {
		r.Fatalf("got %v..., want %v...", got[:min(8, len(got))], want[:min(8, len(want))])
	}
}

func allReduce(in pg.Buffer) pg.Call { return pg.Call{Kind: pg.KindAllReduce, Op: pg.Sum, In: in} }

func send(in pg.Buffer, peer int) pg.Call { return pg.Call{Kind: pg.KindSend, In: in, Peer: peer} }

func recv(out pg.Buffer, peer int) pg.Call { return pg.Call{Kind: pg.KindRecv, Out: out, Peer: peer} }

// sum runs an all_reduce, and checks the result unless there is an error.
func (r *rank) sum(g *pg.Group, count int) error {
	r.Helper()
	xs := r.array(pattern(count, r.id))
	err := r.do(g, allReduce(xs.Buffer))
	if err == nil {
		r.equal(xs.read(), pattern(count, g.Ranks()...))
	}
	return err
}

// works checks that g has these ranks of the job, and can compute.
func (r *rank) works(g *pg.Group, ranks ...int) {
	r.Helper()
	if !slices.Equal(g.Ranks(), ranks) || ranks[g.Rank()] != r.id {
		r.Fatalf("this is rank %d of %v, want a group of %v", g.Rank(), g.Ranks(), ranks)
	}
	r.must(r.sum(g, 20000))
}

func (r *rank) allBut(absent ...int) (ranks []int) {
	for id := range r.size {
		if !slices.Contains(absent, id) {
			ranks = append(ranks, id)
		}
	}
	return ranks
}
