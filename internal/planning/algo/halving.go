package algo

import "github.com/gompi/gompi/internal/planning/plan"

// halvingDoubling makes all hosts one team, so each host sends the fewest bytes possible.
// reduce_scatter is the halving alone, and all_gather the doubling.
var halvingDoubling = &Algorithm{
	Name:   "halving-doubling",
	kinds:  []plan.Kind{plan.AllReduce, plan.ReduceScatter, plan.AllGather},
	layout: halvingLayout,
	cost:   halvingCost,
	write:  writeHalving,
}

func halvingLayout(t *Topology, kind plan.Kind) layout {
	switch kind {
	case plan.AllReduce:
		return layout{parts: t.Hosts() * t.minLocal, width: oneTeam(t).width()}
	case plan.ReduceScatter:
		return layout{parts: 1, width: oneTeam(t).width()}
	default:
		return layout{parts: 1}
	}
}

func writeHalving(b *builder) {
	g, rails := oneTeam(b.t), b.t.minLocal
	if b.kind == plan.AllReduce {
		b.reserve(g.members * (2*rails + 1))
		b.allReduce(g, rails)
		return
	}
	b.reserve(b.size + b.size/rails + 2)
	// A host owns its ranks' blocks. One with more ranks than there are rails takes several passes.
	for first := 0; first < b.t.maxLocal; first += rails {
		segmentOf := func(host int) []int {
			ranks := b.t.on(host)
			return ranks[min(first, len(ranks)):min(first+rails, len(ranks))]
		}
		if b.kind == plan.ReduceScatter {
			b.reduceScatterPass(g, segmentOf)
		} else {
			b.allGatherPass(g, segmentOf)
		}
	}
}

func (b *builder) reduceScatterPass(g grid, segmentOf func(host int) []int) {
	segment := segmentOf(b.host)
	if src := b.halve(g, segmentOf); src != nil {
		b.fold(one(segment[b.rail]), true, src, b.orOwn(segment[b.rail], out(0)))
	}
	if carrier, ok := b.carrierOfOwn(segment); ok {
		b.move(one(b.rank), carrier, out(0))
	}
}

func (b *builder) allGatherPass(g grid, segmentOf func(host int) []int) {
	segment := segmentOf(b.host)
	if carrier, ok := b.carrierOfOwn(segment); ok {
		b.move(one(b.rank), in(0), carrier)
	}
	var own ref
	if b.carries(segment) {
		own = b.orOwn(segment[b.rail], in(0))
	}
	b.double(g, segmentOf, own)
}

// carrierOfOwn returns the other rank, if any, that carries this rank's block in segment.
func (b *builder) carrierOfOwn(segment []int) (ref, bool) {
	for rail, block := range segment {
		if block == b.rank && rail != b.rail {
			return b.onRail(b.host, rail), true
		}
	}
	return ref{}, false
}

func halvingCost(t *Topology, c call) float64 {
	g, rails := oneTeam(t), t.minLocal
	if c.Kind == plan.AllReduce {
		return allReduceCost(t, c, g, rails)
	}
	passes, segments := ceilDiv(t.maxLocal, rails), ceilDiv(t.Size(), rails)
	network := c.networkHops(passes*g.hops()) + c.shmHops(t, passes) + c.messageWork(2*(segments-1)) + c.wire(t.Size()-rails)
	if c.Kind == plan.ReduceScatter {
		return network + c.fold(segments-1) + float64(segments)*collectCost(t, c, rails)
	}
	return network + c.copy(1) + float64(segments)*passCost(t, c, rails)
}
