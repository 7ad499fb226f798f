package algo

import "github.com/gompi/gompi/internal/plan"

// twoShot gives each rank a share of the buffer to fold or pass on: two hops, the fewest bytes.
var twoShot = &Algorithm{
	Name:      "two-shot",
	kinds:     []plan.Kind{plan.AllReduce, plan.Reduce, plan.Broadcast},
	rankOrder: true,
	suits:     suitsFlat,
	layout: func(t *Topology, kind plan.Kind) layout {
		if kind == plan.Broadcast {
			return layout{parts: max(t.Size()-1, 1), width: min(flatWidth(t), plan.Depth)}
		}
		return layout{parts: t.Size(), width: flatWidth(t)}
	},
	load:  twoShotLoad,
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

func twoShotLoad(t *Topology, c call) load {
	near, far := flatPeers(t)
	hop, pairs := flatHop(t), flatPairs(t)
	switch c.Kind {
	case plan.AllReduce:
		return hop.times(2*c.rounds).
			plus(c.shm(3*near+min(near, 1)), c.tcp(4*far), c.wire(2*pairs), c.fold(t.Size()))
	case plan.Reduce:
		return hop.times(2*c.rounds).plus(c.shm(3*near), c.tcp(3*far), c.wire(pairs+far), c.fold(t.Size()))
	default:
		return hop.times(1+c.rounds).plus(c.shm(near+min(near, 1)), c.tcp(2*far), c.wire(max(pairs, far)), c.fill(t))
	}
}
