//go:build !race

package algo

import (
	"runtime/debug"
	"testing"

	"github.com/gompi/gompi/internal/planning/plan"
)

func TestEveryAlgorithmAt1024Ranks(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, a *Algorithm, kind plan.Kind) {
		simulate(t, a, kind, unevenHosts(1024, 3, 8), 777, 2)
	})
}

// The flat algorithms that Choose never returns at this size are left out, and there is one round.
func TestEveryAlgorithmAt4096Ranks(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates over 100 million steps")
	}
	percent := debug.SetGCPercent(25) // the simulator's own memory is near 1 GB
	t.Cleanup(func() { debug.SetGCPercent(percent) })
	hosts := evenHosts(4096, 8)
	topology := overTCP(hosts)
	forEachAlgorithm(t, func(t *testing.T, a *Algorithm, kind plan.Kind) {
		if !a.allowed(topology, Shape{Kind: kind}) && !a.allowed(topology, Shape{Kind: kind, Bytes: 1 << 30}) {
			t.Skip("never chosen at this size")
		}
		simulate(t, a, kind, hosts, 3001, 1)
	})
}
