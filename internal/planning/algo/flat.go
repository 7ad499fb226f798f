package algo

import "github.com/gompi/gompi/internal/planning/plan"

// Flat returns the plan for size ranks on one host. With split, an all_reduce, reduce or broadcast
// takes two shots, so that each rank handles only its share; other kinds ignore it.
//
// A flat plan has no Scratch and no Run, and at most two phases. All the peer sources of a step
// were sent in the same phase, and a rank sends each peer at most one tile per phase. Reductions
// fold all their raw contributions in rank order in one step.
func Flat(kind plan.Kind, size, root, rank int, split bool) *plan.Plan {
	a := direct
	if kind.Scans() {
		a = directScan
	} else if kind.WholeBuffer() {
		a = oneShot
		if split {
			a = twoShot
		}
	}
	return a.Plan(NewTopology(make([]int, size), plan.Prices{}), kind, root, rank)
}

// fewPeers reports whether every rank can afford a connection to every rank on other hosts.
func fewPeers(t *Topology, _ Shape) bool { return t.Size()-t.minLocal <= maxRankOrder }

// crowding prices a wait of every rank for every other on one host. So many ranks often share
// cores, and then all those tiles take their turn.
func (c call) crowding(t *Topology) float64 {
	if t.Hosts() > 1 || t.Size() <= maxUncrowded {
		return 0
	}
	return c.rounds * float64(t.Size()*(t.Size()-1)) * 2 * prices.shmTile / maxUncrowded
}

// flatWidth is the Width of a step that waits for every other rank.
func flatWidth(t *Topology) int { return plan.Depth * (t.Size() - t.minLocal) }

// others returns every other rank, starting with the next so that no rank is everyone's first.
func (b *builder) others() []ref {
	peers := make([]ref, b.size-1)
	for i := range peers {
		peers[i] = peer(b.ahead(i + 1))
	}
	return peers
}

// foldAll completes the reduction of a block in rank order.
func (b *builder) foldAll(block int, dst ...ref) {
	src := make([]ref, b.size)
	for rank := range src {
		src[rank] = peer(rank)
	}
	src[b.rank] = in(block)
	b.fold(one(block), true, src, dst...)
}

// sendShares sends every other rank the block of In that has its number.
func (b *builder) sendShares() {
	for i := 1; i < b.size; i++ {
		to := b.ahead(i)
		b.move(one(to), in(to), peer(to))
	}
}

// receiveShares receives from every other rank the block of Out that has its number. The lengths
// of those blocks begin at entry first of the call's table.
func (b *builder) receiveShares(first int) {
	for i := 1; i < b.size; i++ {
		from := b.behind(i)
		b.move(one(first+from), peer(from), out(from))
	}
}

// flatPeers counts the peers of a rank on the fullest host: those on it and those elsewhere.
func flatPeers(t *Topology) (near, far int) { return t.maxLocal - 1, t.Size() - t.maxLocal }

// flatPairs counts the pairs of a rank on the fullest host and a rank elsewhere.
func flatPairs(t *Topology) int { return t.maxLocal * (t.Size() - t.maxLocal) }

// flatHop is the latency of the slowest link.
func (c call) flatHop(t *Topology) float64 {
	if t.Hosts() > 1 {
		return c.network.Hop
	}
	return prices.shmHop
}
