package algo

import "github.com/gompi/gompi/internal/planning/plan"

var scans = []plan.Kind{plan.Scan, plan.ExclusiveScan}

// directScan sends each rank's buffer to all higher ranks, which fold in rank order.
var directScan = &Algorithm{
	Name:   "direct-scan",
	kinds:  scans,
	flat:   true,
	suits:  func(t *Topology, s Shape) bool { return fewPeers(t, s) || s.Order == RankOrder },
	layout: func(t *Topology, _ plan.Kind) layout { return layout{parts: 1, width: flatWidth(t)} },
	cost: func(t *Topology, c call) float64 {
		near, far := flatPeers(t)
		return c.flatHop(t) + c.shm(near) + c.messageWork(far) + c.wire(flatPairs(t)) + c.fold(t.Size())
	},
	write: writeDirectScan,
}

func writeDirectScan(b *builder) {
	b.move(one(0), in(0), b.others()[:b.size-1-b.rank]...)
	src := make([]ref, b.kind.Contributors(b.rank, b.size))
	for rank := range src {
		src[rank] = b.orOwn(rank, in(0))
	}
	if len(src) > 0 {
		b.fold(one(0), true, src, out(0))
	}
}

// doublingScan has each rank pass its partial result twice as far at every hop. An exclusive scan
// first moves every buffer up by one rank, and is then an inclusive scan without rank 0.
var doublingScan = &Algorithm{
	Name:   "doubling-scan",
	kinds:  scans,
	suits:  func(t *Topology, _ Shape) bool { return t.Hosts() > 1 },
	layout: doublingScanLayout,
	cost: func(t *Topology, c call) float64 {
		hops := ceilLog2(t.Size()) + firstScanned(c.Kind)
		return c.messages(hops) + c.wire(hops*t.maxLocal) + c.fold(2*hops)
	},
	write: writeDoublingScan,
}

// firstScanned is the lowest rank that has a result.
func firstScanned(kind plan.Kind) int { return 1 - kind.Contributors(0, 1) }

func doublingScanLayout(t *Topology, kind plan.Kind) layout {
	mostSenders, first := 0, firstScanned(kind)
	for rank, host := range t.hostOf {
		senders := 0
		for distance := 1; rank-distance >= first; distance *= 2 {
			if t.hostOf[rank-distance] != host {
				senders++
			}
		}
		mostSenders = max(mostSenders, senders)
	}
	return layout{parts: 1, width: 1 + plan.Depth*mostSenders}
}

func writeDoublingScan(b *builder) {
	own, first := in(0), firstScanned(b.kind)
	if first > 0 && b.rank+1 < b.size {
		b.move(one(0), own, peer(b.rank+1))
	}
	if b.rank < first {
		return
	} else if first > 0 {
		own = scratch(0)
		b.move(one(0), peer(b.rank-1), own)
	}
	for distance := 1; distance < b.size; distance *= 2 {
		if to := b.rank + distance; to < b.size {
			b.move(one(0), own, peer(to))
		}
		if from := b.rank - distance; from >= first {
			b.fold(one(0), false, []ref{partial(peer(from), distance > 1 && from > first), own}, scratch(0))
			own = partial(scratch(0), true)
		}
	}
	b.fold(one(0), true, []ref{own}, out(0))
}
