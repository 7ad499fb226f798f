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
		g, barrier := r.spare(), pg.Call{Kind: pg.KindBarrier}
		defer func() { g.Abort(); r.must(g.Close()) }()
		defer r.meet()
		if r.id == 1 {
			r.await("full")
			r.must(r.do(g, barrier))
			r.must(r.do(g, send(r.zeros(1), 0)))
			return
		}
		calls := map[string]pg.Call{"calls on VCI 0": barrier, "sends and receives": recv(r.zeros(1), 1)}
		oldest := map[string]*pg.Work{}
		for words, c := range calls {
			oldest[words] = r.start(g, c)
			for range backend.MaxPending - 1 {
				r.start(g, c)
			}
			_, err := g.Start(c)
			r.expect(err, pg.ErrArgument, "65536 unfinished "+words, "limit")
		}
		r.signal("full")
		for words, c := range calls {
			r.must(oldest[words].Wait(r.Context()))
			r.start(g, c)
		}
	})
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestEarlyMessagesTakeBoundedMemory(t *testing.T) {
	const messages, count, bound = 512, 16 << 10, 12 << 20 // of the 32 MiB that are sent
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
