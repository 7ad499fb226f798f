package faults

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/gompi/gompi/pg"
)

// Each rank closes only once the one before it has, so no Close can be waiting for a peer's.
func TestCloseOneAtATime(t *testing.T) {
	scenario{on: everyLink}.run(t, func(r *rank) {
		child := r.spare()
		r.works(child, r.allBut()...)
		groups := []*pg.Group{r.g, child}
		if r.id > 0 {
			r.await(fmt.Sprint("closed", r.id-1))
		}
		r.must(r.inTime(groups[r.id%2].Close))
		r.must(r.inTime(groups[1-r.id%2].Close))
		r.signal(fmt.Sprint("closed", r.id))
		r.expect(pg.Barrier(r.Context(), r.g), pg.ErrClosed)
	})
}

func TestCloseFinishesCallsInFlight(t *testing.T) {
	scenario{on: []layout{mixed}}.run(t, func(r *rank) {
		time.Sleep(time.Duration(r.id) * 100 * time.Millisecond)
		xs := pattern(1<<18, r.id)
		w := r.start(r.g, allReduce(pg.Slice(xs)))
		var closers sync.WaitGroup
		for range 2 {
			closers.Go(func() {
				if err := r.g.Close(); err != nil || !w.Poll() || w.Err() != nil {
					r.Errorf("Close gave %v, with the call finished: %v, %v", err, w.Poll(), w.Err())
				}
			})
		}
		closers.Wait()
		r.equal(xs, pattern(1<<18, r.allBut()...))
	})
}

func checkUnwaitedSends(r *rank) {
	counts, last := []int{1 << 20, 1 << 14}, r.size-1
	for count := range 100 {
		counts = append(counts, count+1)
	}
	var arrays []array
	for tag, count := range counts {
		arrays = append(arrays, r.array(pattern(count, r.id, tag%16)))
	}
	switch r.id {
	case 0:
		for tag, xs := range arrays {
			r.start(r.g, pg.Call{Kind: pg.KindSend, In: xs.Buffer, Peer: last, Tag: tag})
		}
	case last:
		time.Sleep(300 * time.Millisecond)
		for tag := len(counts) - 1; tag >= 0; tag-- {
			r.must(r.do(r.g, pg.Call{Kind: pg.KindRecv, Out: arrays[tag].Buffer, Peer: 0, Tag: tag}))
			r.equal(arrays[tag].read(), pattern(counts[tag], 0, tag%16))
		}
	}
}

func TestCloseFlushesUnwaitedSends(t *testing.T) { scenario{on: bothLinks}.run(t, checkUnwaitedSends) }

func TestDeviceCloseFlushesUnwaitedSends(t *testing.T) {
	scenario{on: pairs, device: true}.run(t, checkUnwaitedSends)
}

func TestSmallMessagesOutliveTheirSender(t *testing.T) {
	scenario{on: everyLink}.run(t, func(r *rank) {
		if r.id == 0 {
			for _, peer := range r.allBut(0) {
				r.start(r.g, send(pg.Slice(pattern(1000, peer)), peer))
			}
			r.must(r.g.Close())
			r.signal("closed")
			return
		}
		r.await("closed")
		time.Sleep(300 * time.Millisecond)
		got := make([]int32, 1000)
		r.must(pg.Recv(r.Context(), r.g, got, 0, 0))
		r.equal(got, pattern(1000, r.id))
		r.expect(r.do(r.g, recv(r.zeros(8), 0)), pg.ErrPeerLost, "rank 0 closed the group with no message")
	})
}

// Some of the ranks that close are not rank 0's neighbours, and never connect to it.
func TestReceivesFromClosedRanksLeaveTheGroupUsable(t *testing.T) {
	scenario{on: []layout{wide}}.run(t, func(r *rank) {
		if r.id == 1 {
			r.must(r.do(r.g, send(pg.Slice(pattern(8, 1)), 0)))
		}
		if r.id != 0 {
			r.must(r.g.Close())
		}
		if r.meet(); r.id != 0 {
			return
		}
		r.expect(r.do(r.g, recv(r.zeros(8), 5)), pg.ErrPeerLost, "no message can come", "rank 5")
		r.expect(r.do(r.g, pg.Call{Kind: pg.KindRecv, Out: r.zeros(8), Peer: pg.AnyRank, Tag: 1}), pg.ErrPeerLost, "all other ranks closed")
		got := make([]int32, 8)
		r.must(pg.Recv(r.Context(), r.g, got, 1, 0))
		r.equal(got, pattern(8, 1))
	})
}

// Rank 0 lives on in another group, so that only its Close can tell.
func TestCallsThatNeedAClosedRank(t *testing.T) {
	scenario{on: []layout{shm, tcp, wide}}.run(t, func(r *rank) {
		for _, c := range []pg.Call{allReduce(r.zeros(8)), send(r.zeros(1<<16), 0), recv(r.zeros(8), 0)} {
			g := r.spare()
			if r.id == 0 {
				r.must(g.Close())
			}
			if r.meet(); r.id != 0 {
				r.expect(r.do(g, c), pg.ErrPeerLost, "rank 0")
				_ = g.Close()
			}
			r.meet()
		}
	})
}

func TestCloseWithMessagesThatNobodyTakes(t *testing.T) {
	scenario{on: pairs}.run(t, func(r *rank) {
		posted := r.start(r.g, pg.Call{Kind: pg.KindRecv, Out: r.zeros(8), Peer: pg.AnyRank, Tag: 1})
		r.start(r.g, send(r.zeros(1<<16), 1-r.id))
		r.meet()
		r.expect(r.inTime(r.g.Close), pg.ErrPeerLost, "closed the group")
		if posted.Err() == nil {
			r.Error("the receive was left in flight")
		}
	})
}

func TestAbortEndsAClose(t *testing.T) {
	scenario{on: pairs[:1]}.run(t, func(r *rank) {
		if r.id == 0 {
			w := r.start(r.g, pg.Call{Kind: pg.KindBarrier})
			time.AfterFunc(100*time.Millisecond, r.g.Abort)
			r.must(r.inTime(r.g.Close))
			r.expect(w.Err(), pg.ErrAborted)
		}
		r.expect(r.failure(r.g), pg.ErrAborted)
	})
}

func TestExitWithoutClose(t *testing.T) {
	scenario{on: bothLinks}.launch(t, func(r *rank) {
		r.init()
		if r.meet(); r.id == 1 {
			r.start(r.g, recv(r.zeros(8), 0))
			return
		}
		r.expect(r.sum(r.g, 8), pg.ErrPeerLost, "rank 1", "exited without closing")
		r.must(r.g.Close())
	})
}
