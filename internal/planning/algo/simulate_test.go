package algo

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/gompi/gompi/internal/planning/plan"
	"github.com/gompi/gompi/internal/planning/sim"
)

// evenHosts puts consecutive ranks on hosts of perHost; the last host may have fewer.
func evenHosts(size, perHost int) []int {
	hosts := make([]int, size)
	for rank := range hosts {
		hosts[rank] = rank / perHost
	}
	return hosts
}

// unevenHosts deals the ranks at random to hosts with arbitrary ids and least to most ranks. The
// last host takes what is left over.
func unevenHosts(size, least, most int) []int {
	random := rand.New(rand.NewPCG(uint64(size), uint64(most)))
	var hosts []int
	for id := 7; len(hosts) < size; id -= 3 {
		count := least + random.IntN(most-least+1)
		if left := size - len(hosts); left < count+least {
			count = left
		}
		for range count {
			hosts = append(hosts, id)
		}
	}
	random.Shuffle(size, func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	return hosts
}

// forEachAlgorithm runs a parallel subtest for every kind of every algorithm.
func forEachAlgorithm(t *testing.T, test func(t *testing.T, a *Algorithm, kind plan.Kind)) {
	t.Helper()
	for _, a := range algorithms {
		for _, kind := range a.kinds {
			t.Run(fmt.Sprintf("%s/%v", a.Name, kind), func(t *testing.T) {
				t.Parallel()
				test(t, a, kind)
			})
		}
	}
}

func simulate(t *testing.T, a *Algorithm, kind plan.Kind, hosts []int, root, rounds int) {
	t.Helper()
	topology := overTCP(hosts)
	where := fmt.Sprintf("%d ranks on %d hosts, root %d", len(hosts), topology.Hosts(), root)
	usage, err := sim.Check(sim.Call{
		Kind: kind, Root: root, Hosts: hosts, Rounds: rounds, RankOrder: a.inRankOrder(topology),
		Plan: func(rank int) *plan.Plan { return a.Plan(topology, kind, root, rank) },
	})
	if err != nil {
		t.Fatalf("%s: %v", where, err)
	}
	if a.flat {
		return
	}
	// In a chain the last host hands the results of reduce and reduce_scatter straight to their ranks.
	givesResults := a.chained && kind != plan.AllReduce
	if limit := 2 * ceilLog2(len(hosts)); usage.Connections > limit && !givesResults {
		t.Fatalf("%s: a rank has %d connections, more than %d", where, usage.Connections, limit)
	}
	// A loose Width would shrink the tiles for nothing.
	if width := a.layout(topology, kind).width; width > usage.Width+plan.Depth {
		t.Fatalf("%s: Width is %d, but no rank stages more than %d", where, width, usage.Width)
	}
}

func TestEveryAlgorithmUpTo64Ranks(t *testing.T) {
	most := 64
	if testing.Short() {
		most = 20
	}
	forEachAlgorithm(t, func(t *testing.T, a *Algorithm, kind plan.Kind) {
		for size := 1; size <= most; size++ {
			roots := []int{0}
			if kind.Rooted() {
				roots = []int{0, size / 2, size - 1}
			}
			for _, hosts := range [][]int{
				evenHosts(size, size), evenHosts(size, 1), evenHosts(size, 4),
				unevenHosts(size, 1, 3), unevenHosts(size, 2, 9),
			} {
				for _, root := range roots {
					simulate(t, a, kind, hosts, root, plan.Depth+1)
				}
			}
		}
	})
}
