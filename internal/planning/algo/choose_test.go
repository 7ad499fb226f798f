package algo

import (
	"fmt"
	"hash/fnv"
	"slices"
	"testing"

	"github.com/gompi/gompi/internal/planning/plan"
)

// Users' bits depend on the folds that DefaultOrder chooses. The digest is that of the first release.
func TestDefaultOrderKeepsItsFolds(t *testing.T) {
	digest := fnv.New64a()
	forEachChoice(func(topology *Topology, s Shape, a *Algorithm) {
		if s.Kind.Scans() {
			return // That release had none.
		}
		if s.Kind.Reduces() && a.inRankOrder(topology) {
			_, _ = fmt.Fprintln(digest, "rank order")
		} else if s.Kind.Reduces() {
			_, _ = fmt.Fprintln(digest, a.Name)
		}
	})
	if got := digest.Sum64(); got != 0x8ce6f979c4764f76 {
		t.Errorf("some reduction is folded in another order than before: the digest is %#x", got)
	}
}

func TestRankOrderIsKeptAtEverySize(t *testing.T) {
	forEachChoice(func(topology *Topology, s Shape, _ *Algorithm) {
		s.Order = RankOrder
		if a := Choose(topology, s); s.Kind.Reduces() && !a.inRankOrder(topology) {
			t.Fatalf("%+v on %d hosts takes %s", s, topology.Hosts(), a.Name)
		}
	})
}

func consecutive(counts ...int) (hosts []int) {
	for host, count := range counts {
		hosts = append(hosts, slices.Repeat([]int{host}, count)...)
	}
	return hosts
}

// mostSent gives the most that any host sends in a call, as a multiple of the call's size.
func mostSent(t *Topology, s Shape) (most float64, algorithm string) {
	a, sent := Choose(t, s), make([]float64, t.Hosts())
	for rank, host := range t.hostOf {
		p := a.Plan(t, s.Kind, s.Root, rank)
		for _, step := range p.Steps {
			share := float64(max(step.Run, 1)) / float64(a.layout(t, s.Kind).blocks(s.Kind, t))
			if p.Unrounded && len(step.Src) > 1 && !step.Final {
				share *= float64(s.Widening)
			}
			for _, dst := range step.Dst {
				if dst.Place == plan.Peer && t.hostOf[dst.Index] != host {
					sent[host] += share
				}
			}
		}
	}
	return slices.Max(sent), a.Name
}

var largeSizes = []int{1 << 20, 3 << 20, 16 << 20, 1 << 30}

func TestTwoHostsSendTheBufferOnce(t *testing.T) {
	for first := 1; first <= 16; first++ {
		for second := 1; second <= 16; second++ {
			for _, bytes := range largeSizes {
				if most, name := mostSent(overTCP(consecutive(first, second)), Shape{Kind: plan.AllReduce, Bytes: bytes, Widening: 1}); most > 1.001 {
					t.Errorf("%d+%d ranks, %d bytes: %s sends %.2f times the buffer", first, second, bytes, name, most)
				}
			}
		}
	}
}

func TestAnyOrderSendsTheLeastPossible(t *testing.T) {
	layouts := [][]int{
		consecutive(1, 1), consecutive(4, 4), consecutive(1, 7), consecutive(5, 4), consecutive(2, 2, 2), consecutive(1, 1, 1, 1),
		consecutive(3, 1, 4), evenHosts(8, 2), evenHosts(64, 8), evenHosts(20, 4), evenHosts(128, 8), {0, 1, 0, 1, 0, 1}, unevenHosts(30, 2, 9),
	}
	for _, hosts := range layouts {
		topology := overTCP(hosts)
		least := map[plan.Kind]float64{
			plan.AllReduce:     2 - 2/float64(topology.Hosts()),
			plan.Reduce:        1,
			plan.ReduceScatter: 1 - float64(topology.minLocal)/float64(topology.Size()),
		}
		for kind, least := range least {
			for _, bytes := range largeSizes {
				for _, widening := range []int{1, 2, 4} {
					s := Shape{Kind: kind, Bytes: bytes, Order: AnyOrder, Widening: widening}
					if most, name := mostSent(topology, s); most > 1.1*least {
						t.Errorf("%+v on %v: %s sends %.2f times the buffer, and %.2f would do", s, hosts, name, most, least)
					}
				}
			}
		}
	}
}

func TestACrowdedHostSendsSmallCallsThroughOneRank(t *testing.T) {
	for _, kind := range []plan.Kind{plan.Barrier, plan.AllReduce, plan.AllGather, plan.ReduceScatter, plan.AllToAll} {
		if a := Choose(overTCP(make([]int, 32)), Shape{Kind: kind, Bytes: 256}); a.flat {
			t.Errorf("in %v every rank waits for every other, by %s", kind, a.Name)
		}
	}
}

// Measured on loopback, one shot takes 13% longer at 1 MiB.
func TestTwoHostsTakeTwoShotsFrom1MiB(t *testing.T) {
	for _, bytes := range largeSizes {
		if a := Choose(overTCP([]int{0, 1}), Shape{Kind: plan.AllReduce, Bytes: bytes}); a != twoShot {
			t.Errorf("%d bytes take %s", bytes, a.Name)
		}
	}
}
