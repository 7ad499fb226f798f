package faults

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

func killing(on []layout, victims ...int) scenario {
	return scenario{Job: testjob.Job{Killed: victims}, on: on}
}

func (r *rank) expectDeath(err error, victim int) {
	r.Helper()
	r.expect(err, pg.ErrPeerLost, fmt.Sprintf("rank %d (pid ", victim))
}

func TestRankZeroDiesWhileAllWait(t *testing.T) {
	killing(everyLink, 0).run(t, func(r *rank) {
		if r.id == 0 {
			r.meet()
			die()
		}
		g, err := r.g.Reserve(0)
		r.must(err)
		works := []*pg.Work{
			r.start(r.g, allReduce(r.zeros(8))),
			r.start(r.g, pg.Call{Kind: pg.KindBarrier}),
			r.start(g, allReduce(r.zeros(1<<16))),
			r.start(r.g, recv(r.zeros(8), pg.AnyRank)),
			r.start(r.g, send(r.zeros(1<<16), 0)),
		}
		r.meet()
		for _, w := range works {
			r.expectDeath(r.inTime(func() error { <-w.Done(); return w.Err() }), 0)
		}
		r.expectDeath(r.sum(r.g, 8), 0)
	})
}

func checkDeathInMidCall(r *rank) {
	r.must(r.sum(r.g, 8))
	r.meet()
	if r.id == 1 {
		time.AfterFunc(20*time.Millisecond, die)
	}
	var err error
	for err == nil {
		err = r.sum(r.g, 1<<19)
	}
	r.expectDeath(err, 1)
	r.release()
	_ = r.g.Close()
}

func TestDeathInMidCall(t *testing.T) { killing(everyLink, 1).run(t, checkDeathInMidCall) }

func TestDeviceDeathInMidCall(t *testing.T) {
	s := killing(bothLinks, 1)
	s.device = true
	s.run(t, checkDeathInMidCall)
}

func TestADeathThatNoCallNeededIsKnownButSparesClose(t *testing.T) {
	killing(everyLink, 1).run(t, func(r *rank) {
		if r.id == 1 {
			die()
		}
		r.eventually("the group to fail", func() bool { return r.g.Err() != nil })
		r.expectDeath(r.g.Err(), 1)
		r.must(r.g.Close())
	})
}

func TestAReceiveFromADeadRankGetsItsDeath(t *testing.T) {
	killing([]layout{tcp}, 0).run(t, func(r *rank) {
		if r.id == 0 {
			r.signal("dying")
			die()
		}
		r.await("dying")
		time.Sleep(50 * time.Millisecond) // the connection is refused, and the grace has not passed
		r.expect(r.do(r.g, recv(r.zeros(8), 0)), pg.ErrPeerLost, "rank 0 (pid ", ") died")
	})
}

func TestDeathOfANonMemberLeavesASubgroupAlone(t *testing.T) {
	killing([]layout{mixed}, 0).run(t, func(r *rank) {
		if r.id == 0 {
			r.meet()
			die()
		}
		g, err := r.g.NewGroup(r.Context(), r.allBut(0))
		r.must(err)
		r.meet()
		r.expectDeath(r.failure(r.g), 0)
		r.works(g, r.allBut(0)...)
		r.must(g.Close())
	})
}

// The victim has met the others, but dies before it connects to them.
func TestDeathDuringInit(t *testing.T) {
	killing(append([]layout{wide}, pairs...), 1).launch(t, func(r *rank) {
		if r.id == 1 {
			cfg, err := config.Load(config.Overrides{})
			r.must(err)
			_, err = mesh.Join(r.Context(), cfg)
			r.must(err)
			die()
		}
		err := r.inTime(func() error {
			g, err := pg.Init(r.Context())
			if err != nil {
				return err
			}
			defer func() { _ = g.Close() }()
			return pg.Barrier(r.Context(), g)
		})
		if r.expect(err, pg.ErrPeerLost); r.size == 2 { // a straggler among many may miss the first cause
			r.expect(err, pg.ErrPeerLost, "rank 1")
		}
	})
}

func TestDeathDuringGroupCreation(t *testing.T) {
	killing(everyLink, 1).run(t, func(r *rank) {
		if r.id == 1 {
			time.Sleep(50 * time.Millisecond)
			die()
		}
		r.expectDeath(r.inTime(func() error {
			g, err := r.g.NewGroup(r.Context(), r.allBut())
			if err == nil {
				err = pg.Barrier(r.Context(), g)
				_ = g.Close()
			}
			return err
		}), 1)
		r.meet(1)
		_ = r.g.Close()
	})
}

// Rank 1 hears of the death first and so never begins, which must not leave rank 0 waiting.
func TestGroupCreationEndsWithItsParent(t *testing.T) {
	killing([]layout{shm}, 2).run(t, func(r *rank) {
		switch r.id {
		case 1:
			r.expectDeath(r.failure(r.g), 2)
		case 2:
			die()
		}
		r.expectDeath(r.inTime(func() error { _, err := r.g.NewGroup(r.Context(), []int{0, 1}); return err }), 2)
		r.meet(2)
	})
}

// bequeathSockets starts a child that holds all of this process's sockets, as one does that was
// forked behind the C library's back. It exits when the named process does.
func (r *rank) bequeathSockets(until int) {
	child := exec.Command("tail", "-f", "/dev/null", "-s", "0.1", fmt.Sprint("--pid=", until))
	entries, err := os.ReadDir("/proc/self/fd")
	r.must(err)
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if _, err := unix.Getsockname(fd); err == nil {
			child.ExtraFiles = append(child.ExtraFiles, os.NewFile(uintptr(fd), "socket"))
		}
	}
	if len(child.ExtraFiles) < r.size-1 {
		r.Fatalf("found only %d sockets", len(child.ExtraFiles))
	}
	r.must(child.Start())
}

func TestDeathBehindAChildThatInheritedTheSockets(t *testing.T) {
	killing([]layout{shm, mixed}, 1).run(t, func(r *rank) {
		r.must(r.sum(r.g, 8))
		r.signal(fmt.Sprint("pid", r.id))
		if r.meet(); r.id == 1 {
			r.bequeathSockets(r.await("pid0"))
			die()
		}
		r.expectDeath(r.sum(r.g, 8), 1)
		r.works(r.shrink(r.g), r.allBut(1)...)
	})
}
