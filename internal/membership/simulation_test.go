package membership

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

var (
	schedules = flag.Int("schedules", 5000, "how many schedules of faults to simulate")
	firstSeed = flag.Int("seed", 0, "the seed of the first schedule")
)

// schedule is a world and its faults, all of which follow from a seed.
type schedule struct {
	*world
	hosts [][]*rank
	least int
	// settled says that every fault comes before the first round, and lasts.
	settled bool
}

func newSchedule(seed int) *schedule {
	random := rand.New(rand.NewPCG(uint64(seed), 1))
	s := &schedule{world: &world{random: random, cuts: map[[2]int]int{}, groups: map[uint64]*group{}}, settled: random.IntN(3) == 0}
	s.busy = random.IntN(2) == 0
	size := 2 + random.IntN(5)
	if seed%1000 == 999 {
		size = 64 - random.IntN(2)*random.IntN(48)
	} else if seed%20 == 19 {
		size = 7 + random.IntN(6)
	}
	if random.IntN(3) == 0 {
		s.least = size/2 + 1
	}
	var all Set
	perHost := max(1+random.IntN(3)/2, size/8)
	for id := range size {
		r := &rank{world: s.world, id: id, following: make([]*connection, size), followers: make([]*connection, size)}
		r.machine = New(id, size, r)
		if all.add(id); id%perHost == 0 {
			s.hosts = append(s.hosts, nil)
		}
		s.ranks, s.hosts[id/perHost] = append(s.ranks, r), append(s.hosts[id/perHost], r)
	}
	for _, r := range s.ranks {
		r.terms = Terms{Candidates: all, Least: s.least}
		begin := r.shrink
		if size > 2 && random.IntN(8) == 0 {
			begin = r.excludeByMistake
		}
		s.after(1+random.IntN([]int{10, 10, 100, 3 * heartbeat}[random.IntN(4)]), r, begin)
	}
	for range random.IntN(7) {
		s.addFault()
	}
	return s
}

func (s *schedule) addFault() {
	random := s.random
	at, duration, kinds := 0, 0, 7
	if !s.settled {
		at, kinds = random.IntN(2)*random.IntN([]int{100, 2 * heartbeat, 5 * heartbeat}[random.IntN(3)]), 13
		duration = random.IntN(2) * random.IntN(3*heartbeat)
	}
	r, a, b := s.ranks[random.IntN(len(s.ranks))], random.IntN(len(s.hosts)), random.IntN(len(s.hosts))
	switch kind := random.IntN(kinds); kind {
	case 0, 7:
		s.after(at, r, func() { r.exit(true) })
	case 1: // A host is unplugged.
		for b := range s.hosts {
			s.cutHosts(a, b, at, duration, true)
		}
	case 2: // An outage has ended the group, and is over.
		if peer := s.hosts[b][0]; peer != r {
			r.terms.Suspects = r.terms.Suspects.with(peer.id)
			r.cutFrom, peer.cutFrom = r.cutFrom.with(peer.id), peer.cutFrom.with(r.id)
		}
	case 8:
		s.after(at, r, func() { r.pausedUntil = s.now + duration })
	case 9:
		s.after(at, r, r.giveUp)
	case 11:
		s.lateCuts++
	case 10: // A data link is reset.
		s.after(at, r, func() {
			if r.forming != nil {
				s.fail(r.forming)
			}
		})
	default:
		s.cutHosts(a, b, at, duration, kind != 3)
	}
}

func (s *schedule) cutHosts(a, b, at, duration int, bothWays bool) {
	if a == b {
		return
	}
	s.after(at, nil, func() {
		for _, r := range s.hosts[a] {
			for _, peer := range s.hosts[b] {
				if r.cut(peer, duration); bothWays {
					peer.cut(r, duration)
				}
			}
		}
	})
}

// check holds the end of a schedule against what Shrink promises.
func (s *schedule) check() error {
	if !s.run() {
		return errors.New("the ranks never come to rest")
	}
	for _, r := range s.ranks {
		if err := s.checkRank(r); err != nil {
			return fmt.Errorf("rank %d %w", r.id, err)
		}
	}
	return nil
}

func (s *schedule) checkRank(r *rank) error {
	g := r.holding
	switch {
	case r.mistake != nil:
		return r.mistake
	case r.gone && r.faulty:
		return nil
	case r.shrinking:
		return fmt.Errorf("hangs, waiting for %v", r.machine.Waiting())
	case g == nil && r.outcome.Least == 0 && len(r.cutFrom) == 0:
		return fmt.Errorf("is left out of %v, though it was never cut off", r.outcome.Members.Ranks())
	case s.settled && len(s.ranks) <= 12:
		if err := s.checkBest(r); err != nil {
			return err
		}
	}
	if g == nil {
		return nil
	}
	if g.Members.Len() < s.least {
		return fmt.Errorf("is in %v, which is too small", g.Members.Ranks())
	}
	for _, peer := range s.ranks {
		switch {
		case g.Members.Has(peer.id) && (peer.holding != g || peer.gone || s.parted(r, peer)):
			return fmt.Errorf("is in %v, which does not work for rank %d", g.Members.Ranks(), peer.id)
		case peer.gone || peer.holding == nil || peer.holding == g:
		case s.least > 0 || !r.cutFrom.Has(peer.id):
			return fmt.Errorf("is in %v, and rank %d in %v", g.Members.Ranks(), peer.id, peer.holding.Members.Ranks())
		}
	}
	return nil
}

// checkBest tries every subset of the ranks that r is connected to.
func (s *schedule) checkBest(r *rank) error {
	reached := []*rank{r}
	for next := 0; next < len(reached); next++ {
		for _, peer := range s.ranks {
			if !peer.faulty && !s.parted(reached[next], peer) && !slices.Contains(reached, peer) {
				reached = append(reached, peer)
			}
		}
	}
	var connected uint64
	for _, peer := range reached {
		connected |= 1 << peer.id
	}
	var best Set
	for subset := connected; subset != 0; subset = (subset - 1) & connected {
		cut := func(peer *rank) bool { return subset>>peer.id&1 != 0 && peer.cutFrom.word(0)&subset != 0 }
		if !slices.ContainsFunc(reached, cut) && (Set{subset}).better(best) {
			best = Set{subset}
		}
	}
	if !slices.Equal(r.outcome.Members, best) || r.holding == nil && best.Has(r.id) && best.Len() >= s.least {
		return fmt.Errorf("ends with %v, but the best group is %v", r.outcome.Members.Ranks(), best.Ranks())
	}
	return nil
}

func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*schedules; seed++ {
		if err := newSchedule(seed).check(); err != nil {
			t.Fatalf("broken promise in schedule %d: %v\nreplay with -seed %d -schedules 1", seed, err, seed)
		}
	}
}
