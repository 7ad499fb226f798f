package faults

import (
	"testing"
	"time"

	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

// shortTimeout also bounds Init, so it cannot be much less.
const shortTimeout = 4 * time.Second

var (
	// quickHeartbeat acts as two seconds, and longStop outlasts that.
	quickHeartbeat = testjob.Job{Env: []string{"GOMPI_HEARTBEAT=1s"}}
	longStop       = 3 * time.Second
	impatient      = testjob.Job{Timeout: shortTimeout}
)

// Rank 1 is stopped with its links full, and rank 0 is merely late.
func TestStoppedAndLateRanksAreWaitedFor(t *testing.T) {
	scenario{Job: quickHeartbeat, on: []layout{mixed}}.run(t, func(r *rank) {
		r.must(r.sum(r.g, 8))
		switch r.id {
		case 0:
			r.awaitFrozen()
			time.Sleep(longStop)
			r.thaw()
		case 1:
			r.freeze()
		}
		r.must(r.sum(r.g, large))
	})
}

func checkTimeout(r *rank) {
	r.must(r.sum(r.g, 5))
	switch r.meet(); r.id {
	case 1:
		r.freeze()
		r.expect(r.failure(r.g), pg.ErrTimeout)
	case 2:
		r.expect(r.failure(r.g), pg.ErrTimeout, "rank 1, rank 2 never arrived")
	default:
		r.awaitFrozen()
		began := time.Now()
		err := r.sum(r.g, 8)
		if r.id == 0 {
			defer r.thaw()
		}
		r.expect(err, pg.ErrTimeout, "after 4s in call 2 on VCI 0, all_reduce of 8 int32", "rank 1, rank 2 never arrived",
			"rank 0 is in call 2", "rank 1 does not answer: it is stopped", "rank 2 last finished call 1, all_reduce of 5 int32")
		if waited := time.Since(began); waited < shortTimeout {
			r.Errorf("gave up after %v", waited)
		}
		r.release()
		_ = r.g.Close()
	}
}

func TestTimeoutListsWhoNeverArrived(t *testing.T) {
	scenario{Job: impatient, on: []layout{{"mixed", []int{0, 1, 0}}}}.run(t, checkTimeout)
}

func TestDeviceTimeoutListsWhoNeverArrived(t *testing.T) {
	scenario{Job: impatient, on: []layout{shm}, device: true}.run(t, checkTimeout)
}

func TestTimeoutOfAReceive(t *testing.T) {
	scenario{Job: impatient, on: pairs[1:]}.run(t, func(r *rank) {
		r.expect(r.do(r.g, recv(r.zeros(8), 1-r.id)), pg.ErrTimeout, "in its recv of 8 int32 from rank", "it has an unfinished recv")
	})
}

func TestAStartedReceiveTimesOutOnlyWhileItIsWaitedFor(t *testing.T) {
	scenario{Job: impatient, on: pairs[:1]}.run(t, func(r *rank) {
		w := r.start(r.g, recv(r.zeros(8), 1-r.id))
		w.WaitFor(10 * time.Millisecond)
		time.Sleep(impatient.Timeout + 500*time.Millisecond)
		r.must(r.g.Err())
		r.meet()
		r.eventually("waits in slices to time out", func() bool { return w.WaitFor(50 * time.Millisecond) })
		r.expect(w.Err(), pg.ErrTimeout, "in its recv")
	})
}

func TestTimeoutInInit(t *testing.T) {
	scenario{Job: impatient, on: []layout{shm}}.launch(t, func(r *rank) {
		if r.meet(); r.id != 2 {
			_, err := pg.Init(r.Context())
			r.expect(err, pg.ErrTimeout, "rank 2")
		}
	})
}

func TestTimeoutInGroupCreation(t *testing.T) {
	scenario{Job: impatient, on: []layout{mixed}}.run(t, func(r *rank) {
		if r.id != 2 {
			_, err := r.g.NewGroup(r.Context(), r.allBut())
			r.expect(err, pg.ErrTimeout, "making a group", "rank 2 never arrived")
		}
		r.meet()
		r.works(r.g, r.allBut()...)
	})
}

// A scheduler suspends a whole job, and its ranks do not all wake at once.
func TestTimeSpentStoppedIsNotHeldAgainstPeers(t *testing.T) {
	scenario{Job: impatient, on: pairs[:1]}.run(t, func(r *rank) {
		if r.id == 1 {
			r.awaitFrozen()
			time.Sleep(shortTimeout)
			r.thaw()
			time.Sleep(300 * time.Millisecond)
			r.must(pg.Barrier(r.Context(), r.g))
			return
		}
		w := r.start(r.g, pg.Call{Kind: pg.KindBarrier})
		r.eventually("the watchdog to see the wait", func() bool { return r.g.Status().VCIs[0].Seconds > 0 })
		r.freeze()
		r.must(w.Wait(r.Context()))
	})
}
