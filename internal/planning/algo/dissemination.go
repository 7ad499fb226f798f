package algo

import "github.com/gompi/gompi/internal/planning/plan"

// dissemination is the barrier in which each leader hears of twice as many hosts at every hop.
var dissemination = &Algorithm{
	Name:  "dissemination",
	kinds: []plan.Kind{plan.Barrier},
	layout: func(t *Topology, _ plan.Kind) layout {
		return layout{parts: 1, width: plan.Depth * ceilLog2(t.Hosts())}
	},
	cost: func(t *Topology, c call) float64 {
		return c.messages(ceilLog2(t.Hosts())) + c.shmHops(t, 2) + collectCost(t, c, 1) + passCost(t, c, 1)
	},
	write: writeDissemination,
}

func writeDissemination(b *builder) {
	if b.rail > 0 {
		b.signal(b.leader())
		b.wait(b.leader())
		return
	}
	b.wait(b.neighbours()...)
	for hosts, distance := b.t.Hosts(), 1; distance < hosts; distance *= 2 {
		b.signal(b.across(wrap(b.host+distance, hosts)))
		b.wait(b.across(wrap(b.host-distance, hosts)))
	}
	b.signal(b.neighbours()...)
}
