package algo

import (
	"slices"

	"github.com/gompi/gompi/internal/planning/plan"
)

// packedTree gathers or scatters along a binomial tree of leaders, one tile per subtree.
var packedTree = &Algorithm{
	Name:     "packed-tree",
	kinds:    []plan.Kind{plan.Gather, plan.Scatter},
	oneRound: true,
	layout:   func(*Topology, plan.Kind) layout { return layout{parts: 1, width: 1} },
	cost: func(t *Topology, c call) float64 {
		return packCost(t, c) + c.messages(ceilLog2(t.Hosts())) + c.wire(t.Size()-t.minLocal)
	},
	write: gatherOrScatter(writePackedGather),
}

// relayTree uses the same tree for uneven blocks, one tile per block. It saves the root no work,
// but spares it a connection to every rank.
var relayTree = &Algorithm{
	Name:   "relay-tree",
	kinds:  []plan.Kind{plan.Gather, plan.Scatter},
	layout: func(*Topology, plan.Kind) layout { return layout{parts: 1, width: 1} },
	cost: func(t *Topology, c call) float64 {
		far := t.Size() - t.minLocal
		return c.shmHops(t, 1) + c.shm(t.maxLocal-1) + c.copy(1) +
			c.messages(ceilLog2(t.Hosts())) + c.messageWork(far) + c.wire(far)
	},
	write: gatherOrScatter(writeRelayGather),
}

// gatherOrScatter makes a scatter of a gather by running it backwards.
func gatherOrScatter(gather func(*builder)) func(*builder) {
	return func(b *builder) {
		gather(b)
		if b.kind == plan.Gather {
			return
		}
		slices.Reverse(b.plan.Steps)
		for _, step := range b.plan.Steps {
			step.Src[0], step.Dst[0] = mirror(step.Dst[0]), mirror(step.Src[0])
		}
	}
}

func mirror(r ref) ref {
	switch r.Place {
	case plan.In:
		r.Place = plan.Out
	case plan.Out:
		r.Place = plan.In
	}
	return r
}

// subtreeRanks counts the ranks at and below position v of the binomial tree.
func (b *builder) subtreeRanks(v int) int {
	return b.t.count(b.hostAt(v), binomialReach(v, b.t.Hosts()))
}

func writePackedGather(b *builder) {
	b.packHost()
	if b.rail > 0 {
		return
	}
	v := b.position()
	for _, child := range slices.Backward(binomialChildren(v, b.t.Hosts())) {
		b.move(blocks(b.subtreeRanks(child)), b.across(b.hostAt(child)), scratch(b.t.count(b.host, child-v)))
	}
	if v == 0 {
		b.unpack()
		return
	}
	b.move(blocks(b.subtreeRanks(v)), scratch(0), b.across(b.hostAt(binomialParent(v))))
}

func writeRelayGather(b *builder) {
	if b.rail > 0 {
		b.move(one(b.rank), in(0), b.leader())
		return
	}
	v := b.position()
	relay := func(rank int, src ref) {
		if v == 0 {
			b.move(one(rank), src, out(rank))
			return
		}
		if src.Place == plan.Peer {
			b.move(one(rank), src, scratch(0))
			src = scratch(0)
		}
		b.move(one(rank), src, b.across(b.hostAt(binomialParent(v))))
	}
	for _, rank := range b.t.on(b.host) {
		relay(rank, b.orOwn(rank, in(0)))
	}
	for _, child := range slices.Backward(binomialChildren(v, b.t.Hosts())) {
		first := b.t.count(b.host, child-v)
		for i := range b.subtreeRanks(child) {
			relay(b.packedRank(first+i), b.across(b.hostAt(child)))
		}
	}
}
