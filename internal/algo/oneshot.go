package algo

import "github.com/gompi/gompi/internal/plan"

// oneShot sends whole buffers straight to the ranks that need them: one hop, the most bytes.
var oneShot = &Algorithm{
	Name:      "one-shot",
	kinds:     []plan.Kind{plan.AllReduce, plan.Reduce, plan.Broadcast},
	rankOrder: true,
	suits:     suitsFlat,
	layout: func(t *Topology, kind plan.Kind) layout {
		if kind == plan.Broadcast {
			return layout{parts: 1}
		}
		return layout{parts: 1, width: flatWidth(t)}
	},
	load:  oneShotLoad,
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

func oneShotLoad(t *Topology, c call) load {
	near, far := flatPeers(t)
	switch c.Kind {
	case plan.AllReduce:
		return flatHop(t).times(c.rounds).
			plus(c.shm(min(near, 1)+near), c.tcp(2*far), c.wire(flatPairs(t)), c.fold(t.Size()))
	case plan.Reduce:
		return flatHop(t).plus(c.shm(near), c.tcp(far), c.wire(far), c.fold(t.Size()), c.fill(t))
	default:
		return flatHop(t).plus(c.shm(min(near, 1)), c.tcp(far), c.wire(far), c.fill(t))
	}
}
