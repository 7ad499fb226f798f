package hierarchical

import (
	"testing"

	"github.com/gompi/gompi/internal/exec/device/staged"
	"github.com/gompi/gompi/internal/exec/host"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/shm"
	"github.com/gompi/gompi/internal/link/tcp"
	"github.com/gompi/gompi/internal/planning/algo"
	"github.com/gompi/gompi/internal/planning/plan"
)

// A plan that does not fit is staged without a word, and the jobs of other tests have tiny tiles.
func TestLargeCallsOfCommonClustersFit(t *testing.T) {
	for _, c := range []struct{ hosts, each int }{{2, 1}, {2, 2}, {2, 4}, {2, 8}, {3, 8}, {4, 4}, {4, 8}, {8, 8}, {16, 8}, {32, 1}, {1, 32}} {
		var hosts, local []int
		for rank := range c.hosts * c.each {
			if hosts = append(hosts, rank/c.each); rank < c.each {
				local = append(local, rank)
			}
		}
		topology, maxTile := algo.NewTopology(hosts, tcp.Network.Prices), link.MaxTile
		if c.each > 1 {
			maxTile = shm.NewGeometry(c.each, c.each, 1).SlotBytes
		}
		for kind := plan.AllReduce; kind <= plan.Scatter; kind++ {
			for _, widening := range []int{1, 2} {
				a := algo.Choose(topology, algo.Shape{Kind: kind, Bytes: 64 << 20, Widening: widening})
				source := &host.Program{PlanOf: func(rank int) *plan.Plan { return a.Plan(topology, kind, 0, rank) }, Widening: 1}
				if source.Plan = source.PlanOf(0); source.Plan.Unrounded {
					source.Widening = widening
				}
				source.Tile = min(source.Plan.Tile, maxTile, link.MaxTile/source.Widening)
				programs := lowerHost(source, kind, local, room{slotBytes, staged.RingBytes(len(hosts)), deepestRing})
				if programs == nil {
					t.Errorf("%+v: %v by %s does not fit", c, kind, a.Name)
				} else if p := programs[0]; c.each > 1 && min(p.slots.depth, p.pinned.depth) < 2 {
					t.Errorf("%+v: %v by %s has rings of %d and %d tiles, so writers and readers take turns", c, kind, a.Name, p.slots.depth, p.pinned.depth)
				}
			}
		}
	}
}
