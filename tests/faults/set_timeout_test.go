package faults

import (
	"testing"
	"time"

	"github.com/gompi/gompi/pg"
)

func TestARaisedTimeoutCoversACallInFlight(t *testing.T) {
	scenario{Job: impatient, on: pairs[:1]}.run(t, func(r *rank) {
		if r.id == 1 {
			time.Sleep(shortTimeout + time.Second)
			r.must(pg.Barrier(r.Context(), r.g))
			return
		}
		w := r.start(r.g, pg.Call{Kind: pg.KindBarrier})
		r.must(r.g.SetTimeout(time.Minute))
		r.must(w.Wait(r.Context()))
	})
}

func TestALoweredTimeoutIsKeptAndInherited(t *testing.T) {
	scenario{on: pairs[:1]}.run(t, func(r *rank) {
		r.expect(r.g.SetTimeout(0), pg.ErrArgument, "at least 1ms")
		r.must(r.g.SetTimeout(time.Hour))
		if inherited := r.spare().Timeout(); inherited != time.Hour {
			r.Errorf("a new group has the timeout %v", inherited)
		}
		if r.meet(); r.id == 0 {
			r.must(r.g.SetTimeout(300 * time.Millisecond))
			r.expect(pg.Barrier(r.Context(), r.g), pg.ErrTimeout, "after 300ms", "rank 1 never arrived")
		} else {
			r.expect(r.failure(r.g), pg.ErrTimeout, "rank 0 timed out after 300ms")
		}
	})
}

// The workers of a service wait for the next request for as long as it takes.
func TestWithoutATimeoutADeathIsStillReported(t *testing.T) {
	s := killing(pairs[:1], 0)
	s.Timeout = shortTimeout
	s.run(t, func(r *rank) {
		r.must(r.g.SetTimeout(pg.NoTimeout))
		if r.meet(); r.id == 0 {
			time.Sleep(shortTimeout + time.Second)
			die()
		}
		r.expect(pg.Broadcast(r.Context(), r.g, make([]byte, 8), 0), pg.ErrPeerLost, "rank 0")
	})
}
