package faults

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/pg"
)

// The peer is stopped, so nothing here can depend on it.
func TestAbortIsLocal(t *testing.T) {
	scenario{on: pairs}.run(t, func(r *rank) {
		if r.id == 1 {
			r.freeze()
			r.expect(r.failure(r.g), pg.ErrAborted, "rank 0 aborted the group")
			return
		}
		r.awaitFrozen()
		defer r.thaw()
		w := r.start(r.g, send(r.zeros(1<<16), 1))
		var aborts sync.WaitGroup
		for range 3 {
			aborts.Go(func() { time.Sleep(50 * time.Millisecond); r.g.Abort() })
		}
		r.expect(r.sum(r.g, 1<<16), pg.ErrAborted, "rank 0 aborted the group")
		aborts.Wait()
		r.expect(w.Err(), pg.ErrAborted)
		r.must(r.inTime(r.g.Close))
	})
}

func TestAbortReachesEveryRank(t *testing.T) {
	scenario{on: []layout{wide}}.run(t, func(r *rank) {
		if r.id == 4 {
			r.g.AbortBecause("the disk is full" + strings.Repeat("!", 5<<20))
			r.must(r.g.Close())
		}
		r.expect(r.sum(r.g, 8), pg.ErrAborted, "rank 4 aborted the group: the disk is full!")
	})
}

// Rank 0 takes its memory away the moment that a cancelled wait returns, while the peer goes on.
// Any later touch is a crash.
func TestCancelledCallsLetGoOfTheirBuffers(t *testing.T) {
	scenario{on: pairs}.run(t, func(r *rank) {
		for _, kinds := range [][2]pg.Kind{{pg.KindAllReduce, pg.KindAllReduce}, {pg.KindSend, pg.KindRecv}, {pg.KindRecv, pg.KindSend}} {
			memory, err := unix.Mmap(-1, 0, 4*large, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
			r.must(err)
			g, xs := r.spare(), pg.Slice(memory).As(pg.Int32)
			ctx, cancel := context.WithCancel(r.Context())
			if r.id == 0 {
				time.AfterFunc(30*time.Millisecond, cancel)
			}
			for err == nil {
				err = g.Do(ctx, pg.Call{Kind: kinds[r.id], Op: pg.Sum, In: xs, Out: xs, Peer: 1 - r.id})
			}
			cancel()
			r.must(unix.Mprotect(memory, unix.PROT_NONE))
			if r.expect(err, pg.ErrAborted); r.id == 0 {
				r.expect(err, context.Canceled)
				time.Sleep(150 * time.Millisecond)
				g.Abort() // in case the call had not begun, which leaves the group alone
			}
			r.meet()
			r.expect(g.Err(), pg.ErrAborted, "rank 0")
			r.must(g.Close())
		}
	})
}

func TestCancelNamesTheCallAndWhoWasMissing(t *testing.T) {
	scenario{on: []layout{mixed}}.run(t, func(r *rank) {
		if r.id == 0 {
			ctx, cancel := context.WithTimeout(r.Context(), 50*time.Millisecond)
			defer cancel()
			w := r.start(r.g, pg.Call{Kind: pg.KindBarrier})
			r.expect(r.inTime(func() error { return w.Wait(ctx) }), context.DeadlineExceeded)
		}
		r.expect(r.failure(r.g), pg.ErrAborted, "rank 0 cancelled call 1 on VCI 0", "rank 1, rank 2, rank 3 never arrived")
	})
}

func TestRanksThatDidTheirPartAndLeftAreNotMissing(t *testing.T) {
	scenario{on: []layout{wide}}.run(t, func(r *rank) {
		gather := pg.Call{Kind: pg.KindGather, In: r.zeros(1), Out: r.zeros(r.size)}
		switch r.id {
		case 0:
			w := r.start(r.g, gather)
			r.await("left")
			ctx, cancel := context.WithCancel(r.Context())
			cancel()
			r.expect(w.Wait(ctx), pg.ErrAborted, "never arrived")
			// On a starved machine the time to ask can run out before the refusal is read.
			missing, details, _ := strings.Cut(r.g.Err().Error(), "never arrived")
			if strings.Contains(missing, "rank 5") && !strings.Contains(details, "rank 5 does not answer: it is stopped") {
				r.Error(r.g.Err())
			}
		case 5:
			r.must(r.do(r.g, gather))
			r.must(r.g.Close())
			r.signal("left")
		default:
			r.expect(r.failure(r.g), pg.ErrAborted)
		}
	})
}

func TestCancelsThatLeaveTheGroupUsable(t *testing.T) {
	scenario{on: pairs}.run(t, func(r *rank) {
		ctx, cancel := context.WithTimeout(r.Context(), 50*time.Millisecond)
		defer cancel()
		unmatched := pattern(8, 5)
		r.expect(r.inTime(func() error { return pg.Recv(ctx, r.g, unmatched, 1-r.id, 0) }), context.DeadlineExceeded)
		if r.id == 0 {
			r.expect(pg.Barrier(ctx, r.g), pg.ErrAborted, "not begun")
			_, err := r.g.NewGroup(ctx, []int{1, 0})
			r.expect(err, pg.ErrAborted, "waited for rank 0")
		}
		if r.meet(); r.id == 1 {
			r.expect(r.inTime(func() error { _, err := r.g.NewGroup(r.Context(), []int{1, 0}); return err }), pg.ErrPeerLost, "gave up making a group")
		}
		got := make([]int32, 8)
		r.must(pg.Send(r.Context(), r.g, pattern(8, r.id), 1-r.id, 0))
		r.must(pg.Recv(r.Context(), r.g, got, 1-r.id, 0))
		r.equal(got, pattern(8, 1-r.id))
		r.equal(unmatched, pattern(8, 5))
		r.works(r.g, 0, 1)
	})
}
