package faults

import (
	"runtime"
	"testing"
	"time"

	"github.com/gompi/gompi/backend"
	"github.com/gompi/gompi/pg"
)

func TestPendingWorkIsLimited(t *testing.T) {
	scenario{on: pairs[:1]}.run(t, func(r *rank) {
		barrier := pg.Call{Kind: pg.KindBarrier}
		if r.id == 1 {
			r.await("full")
		}
		var last *pg.Work
		for range backend.MaxPending {
			last = r.start(r.g, barrier)
		}
		if r.id == 0 {
			_, err := r.g.Start(barrier)
			r.expect(err, pg.ErrArgument, "65536 unfinished calls", "limit")
			r.signal("full")
		}
		r.must(last.Wait(r.Context()))

		nothing := recv(pg.Slice([]int32{}), 1-r.id)
		for range backend.MaxPending {
			r.start(r.g, nothing)
		}
		_, err := r.g.Start(nothing)
		r.expect(err, pg.ErrArgument, "65536 unfinished sends and receives", "limit")
		r.works(r.g, 0, 1)
	})
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestEarlyMessagesTakeBoundedMemory(t *testing.T) {
	const messages, count, bound = 2000, 8 << 10, 12 << 20 // of the 64 MiB that are sent
	scenario{on: pairs}.run(t, func(r *rank) {
		xs, before := pattern(count+messages, 0), liveHeap()
		if r.meet(); r.id == 0 {
			for i := range messages {
				r.start(r.g, send(pg.Slice(xs[i:i+count]), 1))
			}
			r.must(r.do(r.g, pg.Call{Kind: pg.KindSend, In: r.zeros(1), Peer: 1, Tag: 1}))
			return
		}
		r.must(r.do(r.g, pg.Call{Kind: pg.KindRecv, Out: r.zeros(1), Peer: 0, Tag: 1})) // so all the others have arrived
		time.Sleep(100 * time.Millisecond)
		if grown := liveHeap() - before; grown > bound {
			r.Errorf("early messages take %d bytes", grown)
		}
		got := make([]int32, count)
		for i := range messages {
			r.must(pg.Recv(r.Context(), r.g, got, 0, 0))
			r.equal(got, xs[i:i+count])
		}
	})
}
