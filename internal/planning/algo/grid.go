package algo

import (
	"slices"

	"github.com/gompi/gompi/internal/planning/plan"
)

// grid arranges hosts for halving and doubling: a power of two of teams, each of the same number of
// consecutive hosts. A host left over is the extra host of one in the grid, which acts for it.
//
// Each member of a team owns a segment, which is up to one block per rail. A segment is folded
// towards its owner, and spread from it, along a binomial tree whose position v is the member v
// places after the owner. All members handle the same position at the same time, each for another
// owner. That is the traffic of recursive halving and doubling, for any number of members and with
// no scratch memory: partial results wait in the links.
type grid struct{ hosts, teams, members int }

func newGrid(hosts, teams int) grid { return grid{hosts: hosts, teams: teams, members: hosts / teams} }

// oneTeam and soloTeams are the extremes: all halving and doubling, or all exchange.
func oneTeam(t *Topology) grid   { return newGrid(t.Hosts(), 1) }
func soloTeams(t *Topology) grid { return newGrid(t.Hosts(), 1<<floorLog2(t.Hosts())) }

// core returns the number of hosts that are not extra.
func (g grid) core() int { return g.teams * g.members }

// extras returns 1 if any host has an extra host, and otherwise 0.
func (g grid) extras() int { return min(g.hosts-g.core(), 1) }

func (g grid) extraOf(host int) (extra int, ok bool) {
	return host + g.core(), host+g.core() < g.hosts
}

// mate returns the host at a distance round host's team.
func (g grid) mate(host, distance int) int {
	member := host % g.members
	return host - member + wrap(member+distance, g.members)
}

// owner returns the member for whose segment a host, or its extra host, is at position v.
func (g grid) owner(host, v int) int { return wrap(host%g.members-v, g.members) }

// positions returns the order of the way down the trees: 0, 2, 1, 4, 3, ... Each leaf is put off
// by a turn, so that the link between neighbours has two tiles in flight.
func (g grid) positions() []int {
	order := upTo(g.members)
	for i := 1; i+1 < len(order); i += 2 {
		order[i], order[i+1] = order[i+1], order[i]
	}
	return order
}

// hops counts the waits in one pass over the positions. It grows linearly in the end, because half
// of all tiles cross one link, plan.Depth at a time.
func (g grid) hops() int { return max(ceilLog2(g.members), ceilDiv(g.members-1, 2*plan.Depth)) }

// width is the Width of folding from the children, the other teams and an extra host.
func (g grid) width() int {
	return plan.Depth * (ceilLog2(g.members) + floorLog2(g.teams) + g.extras())
}

// folded reports whether what a host has at position v went through a fold.
func (b *builder) folded(g grid, host, v int) bool {
	_, hasExtra := g.extraOf(host)
	return b.shared(host) || hasExtra || binomialReach(v, g.members) > 1
}

// withExtra adds the contribution of this host's extra host, if it has one, to src.
func (b *builder) withExtra(g grid, src []ref) []ref {
	if extra, ok := g.extraOf(b.host); ok {
		return append(src, partial(b.across(extra), b.shared(extra)))
	}
	return src
}

// halve folds each segment towards its owner. It returns the sources of the team's last fold for
// this rank's block of its host's own segment, or nil if it carries none.
func (b *builder) halve(g grid, segmentOf func(member int) []int) []ref {
	var src []ref
	for _, v := range slices.Backward(g.positions()) {
		segment := segmentOf(g.owner(b.host, v))
		if src = b.collect(segment); src == nil {
			continue
		}
		src = b.withExtra(g, src)
		for _, child := range slices.Backward(binomialChildren(v, g.members)) {
			host := g.mate(b.host, child-v)
			src = append(src, partial(b.across(host), b.folded(g, host, child)))
		}
		if v > 0 {
			b.fold(one(segment[b.rail]), false, src, b.across(g.mate(b.host, binomialParent(v)-v)))
		}
	}
	return src
}

// double spreads each segment from its owner to the Out of the whole team. own is where this rank
// finds its block of its host's own segment.
func (b *builder) double(g grid, segmentOf func(member int) []int, own ref) {
	for _, v := range g.positions() {
		segment := segmentOf(g.owner(b.host, v))
		if b.carries(segment) {
			src := own
			if v > 0 {
				src = b.across(g.mate(b.host, binomialParent(v)-v))
			}
			var onward []ref
			for _, child := range binomialChildren(v, g.members) {
				onward = append(onward, b.across(g.mate(b.host, child-v)))
			}
			if extra, ok := g.extraOf(b.host); ok {
				onward = append(onward, b.across(extra))
			}
			b.pass(segment[b.rail], src, onward...)
		}
		b.receivePassed(segment)
	}
}

// exchange completes a reduction by recursive doubling among the teams. src is this team's part,
// and the result goes to sum. Both partners fold the lower team's value first, for the same bits.
func (b *builder) exchange(g grid, s span, src []ref, sum ref) {
	value := src[0]
	if len(src) > 1 || g.teams == 1 {
		b.fold(s, g.teams == 1, src, sum)
		value = partial(sum, true)
	}
	team := b.host / g.members
	for bit := 1; bit < g.teams; bit *= 2 {
		host := (team^bit)*g.members + b.host%g.members
		b.move(s, value, b.across(host))
		pair := []ref{value, partial(b.across(host), bit > 1 || b.folded(g, host, 0))}
		if team&bit != 0 {
			slices.Reverse(pair)
		}
		b.fold(s, 2*bit == g.teams, pair, sum)
		value = partial(sum, true)
	}
}
