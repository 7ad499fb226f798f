package algo

import "github.com/gompi/gompi/internal/planning/plan"

// bruckAllGather doubles the number of hosts whose blocks a leader has at every hop.
var bruckAllGather = &Algorithm{
	Name:     "bruck-all-gather",
	kinds:    []plan.Kind{plan.AllGather},
	oneRound: true,
	layout:   func(*Topology, plan.Kind) layout { return layout{parts: 1, width: 1} },
	cost: func(t *Topology, c call) float64 {
		return packCost(t, c) + c.messages(ceilLog2(t.Hosts())) + c.wire(t.Size()-t.minLocal) +
			c.shmHops(t, 1) + 2*passCost(t, c.run(t.Size()), 1)
	},
	write: writeBruckAllGather,
}

func writeBruckAllGather(b *builder) {
	b.packHost()
	if b.rail > 0 {
		b.move(blocks(b.size), b.leader(), out(0))
		return
	}
	for hosts, have := b.t.Hosts(), 1; have < hosts; have *= 2 {
		more, from := min(have, hosts-have), wrap(b.host+have, hosts)
		b.move(blocks(b.t.count(b.host, more)), scratch(0), b.across(wrap(b.host-have, hosts)))
		b.move(blocks(b.t.count(from, more)), b.across(from), scratch(b.t.count(b.host, have)))
	}
	b.unpack()
	b.move(blocks(b.size), out(0), b.neighbours()...)
}

// bruckAllToAll moves the block for the rank i places ahead once for each bit of i. It has one
// level, because a host's blocks together would not fit in a tile.
var bruckAllToAll = &Algorithm{
	Name:     "bruck-all-to-all",
	kinds:    []plan.Kind{plan.AllToAll},
	oneRound: true,
	layout:   func(*Topology, plan.Kind) layout { return layout{parts: 1, width: 2} },
	cost:     bruckAllToAllCost,
	write:    writeBruckAllToAll,
}

// Scratch block i is the one that travels i places. The blocks of a hop are packed after those.
func writeBruckAllToAll(b *builder) {
	n := b.size
	b.reserve(3*n + 4*ceilLog2(n))
	b.move(blocks(n-b.rank), in(b.rank), scratch(0))
	if b.rank > 0 {
		b.move(blocks(b.rank), in(0), scratch(n-b.rank))
	}
	for bit := 1; bit < n; bit *= 2 {
		packed := 0
		for i := bit; i < n; i += 2 * bit {
			run := min(bit, n-i)
			b.move(blocks(run), scratch(i), scratch(n+packed))
			packed += run
		}
		b.move(blocks(packed), scratch(n), peer(b.ahead(bit)))
		b.move(blocks(packed), peer(b.behind(bit)), scratch(n))
		for i := bit; i < n; i += 2 * bit {
			b.move(blocks(min(bit, n-i)), scratch(n+(i-bit)/2), scratch(i))
		}
	}
	for i := range n {
		b.move(blocks(1), scratch(i), out(b.behind(i)))
	}
}

func bruckAllToAllCost(t *Topology, c call) float64 {
	n := t.Size()
	ns := c.run(n).copy(1) + c.copy(n)
	for bit := 1; bit < n; bit *= 2 {
		runs, leaving := ceilDiv(n-bit, 2*bit), min(bit, t.maxLocal) // leaving counts the ranks of a host whose peer is elsewhere.
		if ns += c.run(min(bit, n-bit)).copy(2 * runs); t.Hosts() > 1 {
			ns += c.messages(1) + c.wire(leaving*(n/2))
		} else {
			ns += c.shmHops(t, 1) + c.run(n/2).shm(2)
		}
	}
	return ns
}
