package algo

import "github.com/gompi/gompi/internal/planning/plan"

// twoShot gives each rank a share of the buffer to fold or pass on: two hops, the fewest bytes.
var twoShot = &Algorithm{
	Name:  "two-shot",
	kinds: []plan.Kind{plan.AllReduce, plan.Reduce, plan.Broadcast},
	flat:  true,
	suits: fewPeers,
	layout: func(t *Topology, kind plan.Kind) layout {
		if kind == plan.Broadcast {
			return layout{parts: max(t.Size()-1, 1), width: min(flatWidth(t), plan.Depth)}
		}
		return layout{parts: t.Size(), width: flatWidth(t)}
	},
	cost:  twoShotCost,
	write: writeTwoShot,
}

func writeTwoShot(b *builder) {
	if b.kind == plan.Broadcast {
		writeTwoShotBroadcast(b)
		return
	}
	b.sendShares()
	switch {
	case b.kind == plan.AllReduce:
		b.foldAll(b.rank, append([]ref{out(b.rank)}, b.others()...)...)
		b.receiveShares(0)
	case b.rank == b.root:
		b.foldAll(b.rank, out(b.rank))
		b.receiveShares(0)
	default:
		b.foldAll(b.rank, peer(b.root))
	}
}

// The root keeps no share, so it sends each byte once.
func writeTwoShotBroadcast(b *builder) {
	shares := b.size - 1
	owner := func(share int) ref { return peer(wrap(b.root+1+share, b.size)) }
	if b.rank == b.root {
		for share := range shares {
			b.move(one(share), in(share), owner(share))
		}
		for part := range b.plan.Parts {
			b.move(one(part), in(part), out(part))
		}
		return
	}
	mine := b.behind(b.root + 1)
	dst := []ref{out(mine)}
	for i := 1; i < shares; i++ {
		dst = append(dst, owner(wrap(mine+i, shares)))
	}
	b.move(one(mine), peer(b.root), dst...)
	for i := 1; i < shares; i++ {
		share := wrap(mine-i, shares)
		b.move(one(share), owner(share), out(share))
	}
}

func twoShotCost(t *Topology, c call) float64 {
	near, far := flatPeers(t)
	hops, pairs := 2*c.waits*c.flatHop(t), flatPairs(t)
	hops += c.crowding(t)
	switch c.Kind {
	case plan.AllReduce:
		return hops + c.crowding(t) + c.shm(3*near+min(near, 1)) + c.messageWork(4*far) + c.wire(2*pairs) + c.fold(t.Size()) + c.foldRemote(far)
	case plan.Reduce:
		return hops + c.shm(3*near+min(near, 1)) + c.messageWork(3*far) + c.wire(pairs+far) + c.fold(t.Size())
	default:
		return hops + c.firstTile().shm(near+1) + c.shm(near) + c.messageWork(2*far) + c.wire(pairs+far)
	}
}
