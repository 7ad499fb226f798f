package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/gompi/gompi/pg"
)

func (r *rank) shrink(g *pg.Group, exclude ...int) (shrunk *pg.Group) {
	r.Helper()
	r.must(r.inTime(func() (err error) {
		shrunk, err = g.Shrink(r.Context(), exclude...)
		return err
	}))
	r.Cleanup(func() { _ = shrunk.Close() })
	return shrunk
}

func TestShrinkWithoutRankZero(t *testing.T) {
	killing(everyLink, 0).run(t, func(r *rank) {
		if r.id == 0 {
			die()
		}
		r.expectDeath(r.sum(r.g, 8), 0)
		g := r.shrink(r.g)
		r.must(r.g.Close())
		r.works(g, r.allBut(0)...)
		alone, err := g.Split(r.Context(), r.id, 0)
		r.must(err)
		r.works(alone, r.id)
		r.must(alone.Close())
	})
}

// goOn is what a program does to survive: shrink until a call works.
func (r *rank) goOn(g *pg.Group) *pg.Group {
	r.Helper()
	for err := r.sum(g, 8); err != nil; err = r.sum(g, 8) {
		old := g
		g = r.shrink(old)
		r.must(old.Close())
	}
	return g
}

func TestShrinkAfterTwoDeaths(t *testing.T) {
	killing(everyLink, 0, 2).run(t, func(r *rank) {
		if r.id == 0 || r.id == 2 {
			die()
		}
		r.works(r.goOn(r.g), r.allBut(0, 2)...)
	})
}

func TestDeathDuringShrink(t *testing.T) {
	for name, moment := range map[string]func(r *rank){
		"before it joins": func(*rank) { time.Sleep(100 * time.Millisecond) },
		"as it joins": func(r *rank) {
			time.Sleep(100 * time.Millisecond)
			time.AfterFunc(3*time.Millisecond, die)
			_, _ = r.g.Shrink(r.Context())
		},
		"as it returns": func(r *rank) { r.shrink(r.g) },
	} {
		t.Run(name, func(t *testing.T) {
			killing([]layout{mixed, wide}, 0, 2).run(t, func(r *rank) {
				if r.id == 2 {
					r.expectDeath(r.failure(r.g), 0)
					moment(r)
				}
				if r.id == 0 || r.id == 2 {
					die()
				}
				r.works(r.goOn(r.g), r.allBut(0, 2)...)
			})
		})
	}
}

// This is where a death can leave the survivors: one in the new group, one still in the old.
func TestShrinksOfOldAndNewGroupMeet(t *testing.T) {
	killing(bothLinks, 2).run(t, func(r *rank) {
		g := r.shrink(r.g)
		if r.meet(); r.id == 2 {
			die()
		}
		r.expectDeath(r.failure(g), 2)
		r.expectDeath(r.failure(r.g), 2)
		groups := []*pg.Group{r.g, g}
		r.must(groups[1-r.id].Close())
		r.meet(2)
		r.works(r.shrink(groups[r.id]), 0, 1)
	})
}

func TestShrinkWaitsForAStoppedRank(t *testing.T) {
	s := killing([]layout{tcp}, 0)
	s.Env = quickHeartbeat.Env
	s.run(t, func(r *rank) {
		switch r.id {
		case 0:
			r.awaitFrozen()
			die()
		case 1:
			r.freeze()
		case 2:
			defer time.AfterFunc(longStop, r.thaw).Stop()
		}
		r.works(r.goOn(r.g), 1, 2)
	})
}

func TestShrinkExcludesAStoppedRank(t *testing.T) {
	scenario{on: bothLinks}.run(t, func(r *rank) {
		if r.id == 1 {
			r.freeze()
			r.expect(r.failure(r.g), pg.ErrAborted)
			return
		}
		r.awaitFrozen()
		r.g.Abort()
		r.works(r.shrink(r.g, 1), 0, 2)
		if r.id == 0 {
			r.thaw()
		}
	})
}

func TestShrinkAfterAMismatchKeepsThoseWhoStay(t *testing.T) {
	scenario{on: []layout{mixed}}.run(t, func(r *rank) {
		r.expect(r.do(r.g, allReduce(r.zeros(8+r.id))), pg.ErrMismatch)
		if stay := r.allBut(1); slices.Contains(stay, r.id) {
			r.works(r.shrink(r.g), stay...)
		}
	})
}

func TestShrinkFailsBelowItsLeastSizeAndMayBeTriedAgain(t *testing.T) {
	killing(bothLinks, 1).run(t, func(r *rank) {
		if r.id == 1 {
			die()
		}
		_, err := r.g.ShrinkAtLeast(r.Context(), 0)
		r.expect(err, pg.ErrArgument, "must be 1 or more")
		_, err = r.g.ShrinkAtLeast(r.Context(), 3)
		r.expect(err, pg.ErrPeerLost, "the least size is 3", "are 2 (rank 0, rank 2)")
		r.works(r.shrink(r.g), 0, 2)
	})
}

func TestShrinkMayExcludeWhomItTimedOutFor(t *testing.T) {
	scenario{on: bothLinks}.run(t, func(r *rank) {
		if r.g.Abort(); r.id == 1 {
			r.meet()
			_, err := r.g.Shrink(r.Context())
			r.expect(err, pg.ErrPeerLost, "rank 1 is left out of the shrunken group (rank 0, rank 2), because they excluded it")
		} else {
			r.must(r.g.SetTimeout(time.Second))
			_, err := r.g.Shrink(r.Context())
			r.expect(err, pg.ErrTimeout, "shrinking the group", "rank 1")
			r.must(r.g.SetTimeout(time.Minute))
			r.works(r.shrink(r.g, 1), 0, 2)
			r.meet()
		}
		r.meet()
	})
}

func TestShrinkMayTakeBackWhomItExcludedInVain(t *testing.T) {
	scenario{on: []layout{mixed}}.run(t, func(r *rank) {
		const late, suspected = 1, 2
		if r.g.Abort(); r.id != late && r.id != suspected {
			r.must(r.g.SetTimeout(100 * time.Millisecond))
			_, err := r.g.Shrink(r.Context(), suspected)
			r.expect(err, pg.ErrTimeout, "shrinking the group", "rank 1")
			r.must(r.g.SetTimeout(time.Minute))
		}
		if r.meet(); r.id != late {
			r.works(r.shrink(r.g, late), r.allBut(late)...)
		}
		r.meet()
	})
}
