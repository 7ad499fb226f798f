package algo

import "github.com/gompi/gompi/internal/planning/plan"

// oneShot sends whole buffers straight to the ranks that need them: one hop, the most bytes.
var oneShot = &Algorithm{
	Name:  "one-shot",
	kinds: []plan.Kind{plan.AllReduce, plan.Reduce, plan.Broadcast},
	flat:  true,
	suits: fewPeers,
	layout: func(t *Topology, kind plan.Kind) layout {
		if kind == plan.Broadcast {
			return layout{parts: 1}
		}
		return layout{parts: 1, width: flatWidth(t)}
	},
	cost:  oneShotCost,
	write: writeOneShot,
}

func writeOneShot(b *builder) {
	switch {
	case b.kind == plan.AllReduce:
		b.move(one(0), in(0), b.others()...)
		b.foldAll(0, out(0))
	case b.kind == plan.Reduce && b.rank == b.root:
		b.foldAll(0, out(0))
	case b.kind == plan.Reduce:
		b.move(one(0), in(0), peer(b.root))
	case b.rank == b.root:
		b.move(one(0), in(0), b.others()...)
		b.move(one(0), in(0), out(0))
	default:
		b.move(one(0), peer(b.root), out(0))
	}
}

func oneShotCost(t *Topology, c call) float64 {
	near, far := flatPeers(t)
	switch c.Kind {
	case plan.AllReduce:
		return c.waits*c.flatHop(t) + c.crowding(t) + c.shm(min(near, 1)+near) + c.messageWork(2*far) + c.wire(flatPairs(t)) + c.fold(t.Size()) + c.foldRemote(far)
	case plan.Reduce:
		return c.flatHop(t) + c.firstTile().shm(1) + c.shm(near) + c.messageWork(far) + c.wire(t.Size()-t.minLocal) + c.fold(t.Size())
	default:
		return c.flatHop(t) + c.firstTile().shm(1) + c.shm(min(near, 1)) + c.messageWork(far) + c.wire(t.Size()-t.minLocal)
	}
}
