package algo

import "github.com/gompi/gompi/internal/planning/plan"

// The algorithms for several hosts have two levels. Rail j is one rank of every host, and only
// ranks of the same rail talk over the network. Rail 0 holds the hosts' leaders, the root among them. There
// are at most as many rails as the emptiest host has ranks; the other ranks talk only within their
// host. With one rank on each host, the level within hosts has no steps.

// onRail returns the link to a host's rank on a rail.
func (b *builder) onRail(host, rail int) ref {
	ranks := b.t.on(host)
	if host == b.t.hostOf[b.root] {
		rail = wrap(rail+b.t.localOf[b.root], len(ranks))
	}
	return peer(ranks[rail])
}

// across returns the link to a host's rank on this rank's rail.
func (b *builder) across(host int) ref { return b.onRail(host, b.rail) }

// leader returns the link to the leader of this rank's host.
func (b *builder) leader() ref { return b.onRail(b.host, 0) }

// shared reports whether a host has several ranks, so that what it sends has been folded.
func (b *builder) shared(host int) bool { return len(b.t.on(host)) > 1 }

// neighbours returns the links to the other ranks of this host.
func (b *builder) neighbours() []ref {
	var peers []ref
	for _, rank := range b.t.on(b.host) {
		if rank != b.rank {
			peers = append(peers, peer(rank))
		}
	}
	return peers
}

// orOwn returns the link to rank, or own if that is this rank.
func (b *builder) orOwn(rank int, own ref) ref {
	if rank == b.rank {
		return own
	}
	return peer(rank)
}

// contributions returns this host's raw contributions to a block, in rank order.
func (b *builder) contributions(block int) []ref {
	ranks := b.t.on(b.host)
	src := make([]ref, len(ranks), len(ranks)+2)
	for i, rank := range ranks {
		src[i] = b.orOwn(rank, in(block))
	}
	return src
}

// collect sends block segment[j] of In to this host's rank on rail j. It returns the sources that
// this rank must fold for its own rail, or nil if that carries no block.
func (b *builder) collect(segment []int) []ref {
	for i := range segment {
		if rail := (b.rail + 1 + i) % len(segment); rail != b.rail {
			b.move(one(segment[rail]), in(segment[rail]), b.onRail(b.host, rail))
		}
	}
	if !b.carries(segment) {
		return nil
	}
	return b.contributions(segment[b.rail])
}

// carries reports whether this rank's rail has a block of segment.
func (b *builder) carries(segment []int) bool { return b.rail < len(segment) }

// pass takes a block from src to Out, to the ranks in onward and to the rest of this host.
func (b *builder) pass(block int, src ref, onward ...ref) {
	if src.Place == plan.Peer { // In a step of its own, the link can receive straight into Out.
		b.move(one(block), src, out(block))
		src = out(block)
	}
	b.move(one(block), src, append(onward, b.neighbours()...)...)
	if src.Place == plan.In {
		b.move(one(block), src, out(block))
	}
}

// receivePassed receives the blocks of segment that the other rails pass.
func (b *builder) receivePassed(segment []int) {
	for rail, block := range segment {
		if rail != b.rail {
			b.move(one(block), b.onRail(b.host, rail), out(block))
		}
	}
}

// collectCost and passCost price the work within a host for one segment.
func collectCost(t *Topology, c call, rails int) float64 {
	return c.shm(rails-1+t.maxLocal-1) + c.fold(t.maxLocal)
}

func passCost(t *Topology, c call, rails int) float64 {
	return c.shm(min(t.maxLocal-1, 1) + rails - 1)
}
