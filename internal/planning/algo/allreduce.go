package algo

import (
	"slices"

	"github.com/gompi/gompi/internal/planning/plan"
)

// recursiveDoubling has the leaders exchange whole buffers: the fewest hops.
var recursiveDoubling = gridAllReduce("recursive-doubling", func(t *Topology) (grid, int) {
	return soloTeams(t), 1
})

// shortHalving halves within teams of a few hosts and exchanges the shares between teams. It sends
// little more than halvingDoubling, in a logarithmic number of hops.
var shortHalving = gridAllReduce("short-halving", func(t *Topology) (grid, int) {
	const maxMembers = 8
	teams := 1
	for t.Hosts()/teams > maxMembers {
		teams *= 2
	}
	return newGrid(t.Hosts(), teams), t.minLocal
})

// gridAllReduce returns the all_reduce on the grid and the number of rails that arrange gives.
func gridAllReduce(name string, arrange func(t *Topology) (grid, int)) *Algorithm {
	return &Algorithm{
		Name:  name,
		kinds: []plan.Kind{plan.AllReduce},
		layout: func(t *Topology, _ plan.Kind) layout {
			g, rails := arrange(t)
			return layout{parts: g.members * rails, width: g.width()}
		},
		cost: func(t *Topology, c call) float64 {
			g, rails := arrange(t)
			return allReduceCost(t, c, g, rails)
		},
		write: func(b *builder) { b.allReduce(arrange(b.t)) },
	}
}

func (b *builder) allReduce(g grid, rails int) {
	parts := upTo(g.members * rails)
	segmentOf := func(member int) []int { return parts[member*rails:][:rails] }
	if b.host >= g.core() {
		b.allReduceAsExtra(g, segmentOf)
		return
	}
	var own ref
	if src := b.halve(g, segmentOf); src != nil {
		block := segmentOf(g.owner(b.host, 0))[b.rail]
		own = out(block)
		b.exchange(g, one(block), src, own)
	}
	b.double(g, segmentOf, own)
}

// An extra host sends and receives the segments in the order in which its partner handles them.
func (b *builder) allReduceAsExtra(g grid, segmentOf func(member int) []int) {
	partner := b.host - g.core()
	for _, v := range slices.Backward(g.positions()) {
		segment := segmentOf(g.owner(partner, v))
		if src := b.collect(segment); src != nil {
			b.fold(one(segment[b.rail]), false, src, b.across(partner))
		}
	}
	for _, v := range g.positions() {
		segment := segmentOf(g.owner(partner, v))
		if b.carries(segment) {
			b.pass(segment[b.rail], b.across(partner))
		}
		b.receivePassed(segment)
	}
}

func allReduceCost(t *Topology, c call, g grid, rails int) float64 {
	exchanges := floorLog2(g.teams)
	folded := g.members - 1 + exchanges + g.extras()*g.members // This many blocks come to a rank over the network.
	sent := 2*folded - exchanges
	return c.networkHops(2*g.hops()+exchanges+2*g.extras()) + c.shmHops(t, 2) +
		c.messageWork(2*sent) + c.wire(rails*sent) + c.fold(folded+exchanges) + c.foldRemote(folded) +
		float64(g.members)*(collectCost(t, c, rails)+passCost(t, c, rails))
}
