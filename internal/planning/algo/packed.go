package algo

import "github.com/gompi/gompi/internal/planning/plan"

// For small calls with equal blocks, a leader keeps blocks side by side in Scratch and sends many
// as one tile. Unless an algorithm says otherwise they lie host by host, beginning with its own.

// packedRank returns the rank whose block is at an index of this leader's Scratch.
func (b *builder) packedRank(index int) int {
	return b.t.ranks[wrap(b.t.start[b.host]+index, b.size)]
}

// packHost brings the blocks of this host's ranks to the leader's Scratch.
func (b *builder) packHost() {
	if b.rail > 0 {
		b.move(one(b.rank), in(0), b.leader())
		return
	}
	for index, rank := range b.t.on(b.host) {
		b.move(one(rank), b.orOwn(rank, in(0)), scratch(index))
	}
}

// unpack copies all ranks' blocks to Out, a run of consecutive ranks at a time.
func (b *builder) unpack() {
	for index := 0; index < b.size; {
		first, run := b.packedRank(index), 1
		for index+run < b.size && b.packedRank(index+run) == first+run {
			run++
		}
		b.move(blocks(run), scratch(index), out(first))
		index += run
	}
}

// packCost prices packHost and unpack.
func packCost(t *Topology, c call) float64 {
	return c.shmHops(t, 1) + c.shm(t.maxLocal-1) + c.copy(1) + c.run(t.Size()).copy(1)
}

// packedDoubling is a reduce_scatter in which the leaders reduce the whole input by recursive
// doubling and hand out their ranks' shares. Scratch is in rank order.
var packedDoubling = &Algorithm{
	Name:     "packed-doubling",
	kinds:    []plan.Kind{plan.ReduceScatter},
	oneRound: true,
	layout: func(t *Topology, _ plan.Kind) layout {
		return layout{parts: 1, width: 1 + soloTeams(t).width()}
	},
	cost: func(t *Topology, c call) float64 {
		return allReduceCost(t, c.run(t.Size()), soloTeams(t), 1) + c.shm(t.maxLocal-1) + c.copy(1)
	},
	write: writePackedDoubling,
}

func writePackedDoubling(b *builder) {
	all := blocks(b.size)
	if b.rail > 0 {
		b.move(all, in(0), b.leader())
		b.move(one(b.rank), b.leader(), out(0))
		return
	}
	if g := soloTeams(b.t); b.host >= g.core() {
		partner := b.across(b.host - g.core())
		b.fold(all, false, b.contributions(0), partner)
		b.move(all, partner, scratch(0))
	} else {
		b.exchange(g, all, b.withExtra(g, b.contributions(0)), scratch(0))
		if extra, ok := g.extraOf(b.host); ok {
			b.move(all, scratch(0), b.across(extra))
		}
	}
	for _, rank := range b.t.on(b.host) {
		b.move(one(rank), scratch(rank), b.orOwn(rank, out(0)))
	}
}
