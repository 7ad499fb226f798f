package algo

import "github.com/gompi/gompi/internal/planning/plan"

// direct sends each block straight from the rank that has it to the ranks that need it.
var direct = &Algorithm{
	Name: "direct",
	kinds: []plan.Kind{
		plan.Barrier, plan.AllGather, plan.ReduceScatter, plan.AllToAll, plan.Gather, plan.Scatter,
	},
	flat:  true,
	suits: suitsDirect,
	layout: func(t *Topology, kind plan.Kind) layout {
		if kind == plan.Barrier || kind == plan.ReduceScatter {
			return layout{parts: 1, width: flatWidth(t)}
		}
		return layout{parts: 1}
	},
	cost:  directCost,
	write: writeDirect,
}

// A connection to every rank is worth its descriptors only where forwarding would multiply a large
// message, or where no rank knows the lengths that it would forward.
func suitsDirect(t *Topology, s Shape) bool {
	switch {
	case fewPeers(t, s):
		return true
	case s.Kind == plan.AllToAll:
		return s.Uneven || s.Bytes > MinOneRoundTile
	default:
		return s.Kind.Rooted() && s.Bytes > MinOneRoundTile
	}
}

func writeDirect(b *builder) {
	own := one(b.rank)
	switch {
	case b.kind == plan.Barrier:
		b.signal(b.others()...)
		b.wait(b.others()...)
	case b.kind == plan.AllGather:
		b.move(own, in(0), b.others()...)
		b.move(own, in(0), out(b.rank))
		b.receiveShares(0)
	case b.kind == plan.ReduceScatter:
		b.sendShares()
		b.foldAll(b.rank, out(0))
	case b.kind == plan.AllToAll:
		b.reserve(2 * b.size)
		b.sendShares() // These go first, because in place the receives overwrite them.
		b.move(own, in(b.rank), out(b.rank))
		b.receiveShares(b.size)
	case b.kind == plan.Gather && b.rank == b.root:
		b.move(own, in(0), out(b.rank))
		b.receiveShares(0)
	case b.kind == plan.Gather:
		b.move(own, in(0), peer(b.root))
	case b.rank == b.root:
		b.sendShares()
		b.move(own, in(b.rank), out(0))
	default:
		b.move(own, peer(b.root), out(0))
	}
}

func directCost(t *Topology, c call) float64 {
	near, far := flatPeers(t)
	if c.Kind.Rooted() {
		return c.flatHop(t) + c.shm(near) + c.messageWork(far) + c.wire(far) + c.copy(1)
	}
	network := c.waits*c.flatHop(t) + c.crowding(t) + c.messageWork(2*far) + c.wire(flatPairs(t))
	switch c.Kind {
	case plan.ReduceScatter:
		return network + c.shm(2*near) + c.fold(t.Size())
	case plan.AllToAll:
		return network + c.shm(2*near) + c.copy(1)
	default:
		return network + c.shm(min(near, 1)+near) + c.copy(1)
	}
}
