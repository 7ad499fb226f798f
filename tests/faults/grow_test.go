package faults

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/rendezvous"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

var withSecret = testjob.Job{Env: []string{"GOMPI_SECRET=the job's own"}}

func (r *rank) keep(g *pg.Group, err error) *pg.Group {
	r.Helper()
	r.must(err)
	r.Cleanup(func() { _ = g.Close() })
	return g
}

// initFirst makes the job of the first ranks alone. The others are to be newcomers.
func (r *rank) initFirst(size int) {
	if r.id < size {
		r.init(pg.WithRank(r.id, size))
	}
	r.meet()
}

func checkReplacementOfRankZero(r *rank) {
	size := r.size - 1
	r.initFirst(size)
	var g *pg.Group
	switch r.id {
	case 0:
		die()
	case size:
		g = r.keep(pg.JoinGroup(r.Context(), pg.WithRank(0, size)))
	default:
		r.expectDeath(r.failure(r.g), 0)
		shrunk := r.shrink(r.g)
		r.must(r.g.Close())
		g = r.keep(shrunk.Grow(r.Context(), 1))
		r.must(shrunk.Close())
	}
	if r.id %= size; g.Rank() != r.id || !slices.Equal(g.Ranks(), r.allBut(size)) {
		r.Errorf("this is rank %d of %v", g.Rank(), g.Ranks())
	}
	r.must(r.sum(g, 1<<16))
	r.must(g.Close())
}

func TestANewcomerTakesThePlaceOfRankZero(t *testing.T) {
	killing([]layout{shm, mixed}, 0).launch(t, checkReplacementOfRankZero)
}

func TestDeviceNewcomerTakesThePlaceOfRankZero(t *testing.T) {
	s := killing([]layout{shm}, 0)
	s.device = true
	s.launch(t, checkReplacementOfRankZero)
}

func TestBadNewcomersDoNoHarm(t *testing.T) {
	s := scenario{Job: withSecret, on: []layout{{"mixed", []int{0, 1, 0, 0, 1}}}}
	s.Killed = []int{4}
	s.launch(t, func(r *rank) {
		switch r.initFirst(2); r.id {
		case 0, 1:
			_, err := r.g.Grow(r.Context(), 0)
			r.expect(err, pg.ErrArgument, "not by 0")
			_, err = r.g.Grow(r.Context(), 1+r.id)
			r.expect(err, pg.ErrArgument, "by 1, but rank 1 by 2")
			_, err = r.g.Grow(r.Context(), 3, pg.WithTimeout(50*time.Millisecond))
			r.expect(err, pg.ErrTimeout, "still usable", "of 3 newcomers")
			r.works(r.keep(r.g.Grow(r.Context(), 2)), 0, 1, 2, 3)
			r.works(r.g, 0, 1)
			r.must(r.g.Close())
		case 2: // It is invited together with the one that dies, and then again.
			r.works(r.keep(pg.JoinGroup(r.Context())), 0, 1, 2, 3)
		case 3:
			_, err := pg.JoinGroup(r.Context(), pg.WithSecret("another"))
			r.expect(err, pg.ErrArgument, "not admitted", "GOMPI_SECRET")
			_, err = pg.JoinGroup(r.Context(), pg.WithVCIs(3))
			r.expect(err, pg.ErrMismatch, "GOMPI_VCIS) is 8 in the group but 3 on the newcomer")
			r.await("invited")
			r.works(r.keep(pg.JoinGroup(r.Context())), 0, 1, 2, 3)
		case 4:
			cfg, err := config.Load(config.Overrides{})
			for r.must(err); ; {
				if _, err := rendezvous.Apply(r.Context(), cfg); err == nil {
					r.signal("invited")
					die()
				}
			}
		}
	})
}

// Rank 1 asks only when the others have replaced it, and have closed every group that it was in.
func TestARankThatWasReplacedMakesNoSecondGroup(t *testing.T) {
	for name, failed := range map[string]bool{"of a failed group": true, "of a working group": false} {
		t.Run(name, func(t *testing.T) {
			scenario{on: []layout{{"mixed", []int{0, 1, 0, 1}}}}.launch(t, func(r *rank) {
				if r.initFirst(3); failed && r.id < 3 {
					r.g.Abort()
				}
				var g *pg.Group
				switch r.id {
				case 1:
					r.meet()
					_, err := r.g.Shrink(r.Context())
					r.expect(err, pg.ErrPeerLost, "rank 1 is left out of the shrunken group (rank 0, rank 2), because they excluded it")
					r.must(r.g.Close())
					return
				case 3:
					g = r.keep(pg.JoinGroup(r.Context(), pg.WithRank(3, 4)))
				default:
					shrunk := r.shrink(r.g, 1)
					r.must(r.g.Close())
					g = r.keep(shrunk.Grow(r.Context(), 1))
					r.must(shrunk.Close())
				}
				r.works(g, 0, 2, 3)
				kept := r.descriptors()
				if r.meet(); r.id != 3 {
					r.eventually("the old listeners to close", func() bool { return r.descriptors() < kept-1 })
				}
				r.meet(1)
				r.must(g.Close())
			})
		})
	}
}

// Rank 0 keeps the old family open for rank 2, which must not make rank 1 wait for it.
func TestARankThatHasGrownIsNotWaitedForInTheOldGroup(t *testing.T) {
	scenario{on: []layout{{"shm", []int{0, 0, 0, 0}}}}.launch(t, func(r *rank) {
		switch r.initFirst(3); r.id {
		case 0, 1:
			shrunk := r.shrink(r.g, 2)
			r.must(r.g.Close())
			grown := r.keep(shrunk.Grow(r.Context(), 1))
			if r.works(grown, 0, 1, 3); r.id == 0 {
				r.must(shrunk.Close())
			} else {
				r.works(r.shrink(shrunk), 1)
			}
		case 2:
			r.keep(r.g, nil)
		case 3:
			r.works(r.keep(pg.JoinGroup(r.Context(), pg.WithRank(3, 4))), 0, 1, 3)
		}
		r.meet()
	})
}

func TestGrowAndJoinGiveUp(t *testing.T) {
	scenario{on: pairs[:1]}.run(t, func(r *rank) {
		_, err := pg.JoinGroup(r.Context(), pg.WithTimeout(50*time.Millisecond))
		r.expect(err, pg.ErrTimeout, "no group is growing at")
		r.meet()
		ctx, cancel := context.WithTimeout(r.Context(), time.Second+time.Duration(r.id)*time.Hour)
		defer cancel()
		_, err = r.g.Grow(ctx, 1)
		r.expect(err, pg.ErrAborted, "rank 0 gave up growing the group, which is still usable")
		r.works(r.g, 0, 1)
	})
}

// Each rank in turn leaves the group, and comes back as a newcomer.
func TestAHundredCyclesOfLossAndReturnLeakNothing(t *testing.T) {
	scenario{on: []layout{{"mixed", []int{0, 0, 1}}}}.launch(t, func(r *rank) {
		r.init()
		g, cycles := r.g, 100
		if testing.Short() {
			cycles = 10
		}
		var settled [3]int
		holdings := func() [3]int { return [3]int{r.descriptors(), r.sharedSegments(), runtime.NumGoroutine()} }
		for cycle := range cycles {
			leaver := cycle % r.size
			if r.id == leaver {
				r.must(g.Close())
				joined, err := pg.JoinGroup(r.Context())
				r.must(err)
				g = joined
			} else {
				shrunk, err := g.Shrink(r.Context(), leaver)
				r.must(err)
				r.must(g.Close())
				g, err = shrunk.Grow(r.Context(), 1)
				r.must(err)
				r.must(shrunk.Close())
			}
			if r.works(g, r.allBut()...); cycle == 0 {
				settled = holdings()
			}
			r.meet()
		}
		r.must(g.Close())
		r.eventually(fmt.Sprint("the descriptors, segments and goroutines to be fewer than ", settled), func() bool {
			now := holdings()
			return now[0] < settled[0] && now[1] == 0 && now[2] < settled[2]
		})
	})
}
