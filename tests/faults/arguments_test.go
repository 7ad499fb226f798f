package faults

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/pg"
)

// Only rank 0 errs, so anything that it sent or counted would put the ranks out of step.
func TestWrongArgumentsLeaveTheGroupUsable(t *testing.T) {
	scenario{on: pairs}.run(t, func(r *rank) {
		xs, ys := make([]int32, 8), make([]int32, 8)
		x, y := pg.Slice(xs), pg.Slice(ys)
		for _, c := range []side{
			{pg.Call{Kind: 200}, "no operation number 200"},
			{pg.Call{Kind: pg.KindBroadcast, In: x, Root: 2}, "root 2"},
			{pg.Call{Kind: pg.KindAllReduce, In: x.As(pg.Float32), Op: pg.BitAnd}, "not defined on float32"},
			{pg.Call{Kind: pg.KindAllReduce, In: x, Out: pg.Slice(ys[:7]), Op: pg.Sum}, "8 elements but the output has 7"},
			{pg.Call{Kind: pg.KindAllReduce, In: pg.Slice(xs[1:]), Out: pg.Slice(xs[:7]), Op: pg.Sum}, "overlap"},
			{pg.Call{Kind: pg.KindAllToAll, In: x, Out: y, InCounts: []int{4, 5}, OutCounts: []int{4, 4}}, "[4 5] add up to 9"},
			{allReduce(pg.Slice(xs[:7]).As(pg.Int64)), "not a whole number"},
			{allReduce(pg.Join(x, y.As(pg.Float32))), "part 1"},
			{allReduce(pg.Device(0, 8, pg.Int32)), "null address"},
			{allReduce(pg.Device(4096, -1, pg.Int32)), "-1 elements"},
			{send(x, 2), "peer 2"},
			{pg.Call{Kind: pg.KindRecv, Out: x, Tag: -1}, "tag -1"},
			{pg.Call{Kind: pg.KindSend, In: x, Tag: pg.AnyTag}, "tag -2"},
			{pg.Call{Kind: pg.KindScan, In: x, Op: pg.Avg}, "not defined for a scan"},
		} {
			if r.id == 0 {
				r.expect(r.g.Do(r.Context(), c.call), pg.ErrArgument, c.words)
				_, err := r.g.Start(c.call)
				r.expect(err, pg.ErrArgument, c.words)
			}
			r.must(r.sum(r.g, 8))
		}
		if r.id == 0 {
			r.expect(r.g.Do(r.Context(), pg.Call{Kind: pg.KindMatchedProbe}), pg.ErrArgument, "needs a work")
			for _, ranks := range [][]int{nil, {1}, {0, 0}, {0, 2}, {-1, 0}} {
				_, err := r.g.NewGroup(r.Context(), ranks)
				r.expect(err, pg.ErrArgument)
			}
			for _, exclude := range []int{0, 2} {
				_, err := r.g.Shrink(r.Context(), exclude)
				r.expect(err, pg.ErrArgument)
			}
		}
		g := r.spare()
		r.works(g, 0, 1)
		r.must(g.Close())
	})
}

func TestWhatOnlyTheRootNeedsIsIgnoredElsewhere(t *testing.T) {
	scenario{on: pairs[:1]}.run(t, func(r *rank) {
		whole, part := pg.Device(0, 16, pg.Int32), pg.Device(0, 8, pg.Int32)
		if r.id == 1 {
			whole, part = r.zeros(16), r.zeros(8)
		}
		got := make([]int32, 8)
		r.must(r.do(r.g, pg.Call{Kind: pg.KindReduce, Op: pg.Sum, Root: 1, In: r.zeros(8), Out: part}))
		r.must(r.do(r.g, pg.Call{Kind: pg.KindGather, Root: 1, In: pg.Slice(pattern(8, r.id)), Out: whole}))
		r.must(r.do(r.g, pg.Call{Kind: pg.KindScatter, Root: 1, In: whole, Out: pg.Slice(got)}))
		r.equal(got, pattern(8, r.id))
		r.must(r.do(r.g, pg.Call{Kind: pg.KindBroadcast, Root: 1, In: part, Out: pg.Slice(got)}))
		r.equal(got, make([]int32, 8))
	})
}

func TestAnUnreadableBufferIsNamedOnEveryLink(t *testing.T) {
	scenario{on: pairs}.run(t, func(r *rank) {
		memory, err := unix.Mmap(-1, 0, 1<<20, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		r.must(err)
		calls := []pg.Call{send(pg.Slice(memory), 1), recv(pg.Slice(make([]byte, 1<<20)), 0)}
		r.expect(r.do(r.g, calls[r.id]), pg.ErrSystem, "rank 0 faulted", "no longer mapped")
	})
}

func TestDeviceBufferThatEndsInAnotherAllocationIsRefused(t *testing.T) {
	if cudatest.Real() {
		t.Skip("a real driver may leave no gap between allocations")
	}
	scenario{on: pairs[:1], device: true}.run(t, func(r *rank) {
		first, err := r.device.Alloc(32)
		r.must(err)
		second, err := r.device.Alloc(32)
		r.must(err)
		start, end := min(first, second), max(first, second)+32
		r.expect(r.do(r.g, allReduce(pg.Device(start, int(end-start)/4, pg.Int32))), pg.ErrArgument, "past the end")
	})
}

func TestUseOfAClosedGroup(t *testing.T) {
	scenario{on: pairs[:1]}.run(t, func(r *rank) {
		closed := r.spare()
		orphan, err := closed.Reserve(0)
		r.must(err)
		freed, err := r.g.Reserve(0)
		r.must(err)
		r.must(closed.Close())
		r.must(freed.Close())
		for _, g := range []*pg.Group{closed, orphan, freed} {
			errorOf := func(_ any, err error) error { return err }
			for _, err := range []error{
				g.Err(), r.sum(g, 8), r.do(g, send(r.zeros(8), 0)), errorOf(g.Start(recv(r.zeros(8), 0))), errorOf(g.Reserve(0)),
				errorOf(g.NewGroup(r.Context(), []int{r.id})), errorOf(g.Split(r.Context(), 0, 0)), errorOf(g.Shrink(r.Context())),
			} {
				r.expect(err, pg.ErrClosed)
			}
			r.must(g.Close())
		}
		closed.Abort()
		r.works(r.g, 0, 1)
	})
}
