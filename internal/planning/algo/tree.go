package algo

import (
	"slices"

	"github.com/gompi/gompi/internal/planning/plan"
)

// tree is a tree over n positions. Position v is the host v places after the root's.
type tree struct {
	parent   func(v int) int
	children func(v, n int) []int // The largest subtree comes first.
	// measure returns the depth, the most children of a position, and how many sends lie between the
	// root's first and the last arrival.
	measure func(n int) (depth, fanOut, sends int)
	// long trees are meant for many tiles, and share a host's folding among several rails.
	long bool
}

// binomialTree gets one tile everywhere soonest.
var binomialTree = tree{
	parent:   binomialParent,
	children: binomialChildren,
	measure:  func(n int) (int, int, int) { return floorLog2(n), ceilLog2(n), ceilLog2(n) },
}.algorithm("binomial-tree")

// binaryTree is a pipeline that fills quickly and runs at half the network's speed.
var binaryTree = tree{
	parent: func(v int) int { return (v - 1) / 2 },
	children: func(v, n int) []int {
		return []int{2*v + 1, 2*v + 2}[:min(max(n-2*v-1, 0), 2)]
	},
	measure: func(n int) (int, int, int) { return floorLog2(n), min(n-1, 2), min(n-1, 2*floorLog2(n)) },
	long:    true,
}.algorithm("binary-tree")

// chain is a pipeline that fills slowly and runs at the network's speed.
var chain = tree{
	parent:   func(v int) int { return v - 1 },
	children: func(v, n int) []int { return []int{v + 1}[:min(n-v-1, 1)] },
	measure:  func(n int) (int, int, int) { return n - 1, 1, n - 1 },
	long:     true,
}.algorithm("chain")

func binomialParent(v int) int { return v & (v - 1) }

// binomialReach returns the size of v's subtree, which holds the positions from v on.
func binomialReach(v, n int) int {
	if v == 0 {
		return n
	}
	return min(v&-v, n-v)
}

func binomialChildren(v, n int) []int {
	var children []int
	for level := ceilLog2(binomialReach(v, n)) - 1; level >= 0; level-- {
		children = append(children, v+1<<level)
	}
	return children
}

// position returns this host's position in a tree, and hostAt the host at a position.
func (b *builder) position() int    { return wrap(b.host-b.t.hostOf[b.root], b.t.Hosts()) }
func (b *builder) hostAt(v int) int { return wrap(v+b.t.hostOf[b.root], b.t.Hosts()) }

func (tr tree) algorithm(name string) *Algorithm {
	return &Algorithm{
		Name:   name,
		kinds:  []plan.Kind{plan.Broadcast, plan.Reduce},
		layout: tr.layout,
		cost:   tr.cost,
		write: func(b *builder) {
			if b.kind == plan.Broadcast {
				tr.broadcast(b)
			} else {
				tr.reduce(b)
			}
		},
	}
}

// layout has one part per rail.
func (tr tree) layout(t *Topology, kind plan.Kind) layout {
	if kind == plan.Broadcast {
		return layout{parts: 1}
	}
	_, fanOut, _ := tr.measure(t.Hosts())
	l := layout{parts: 1, width: plan.Depth * fanOut}
	if tr.long {
		// Just enough rails to keep up with the network: each one more fills the pipeline more slowly.
		const ranksPerRail = 4
		l.parts = min(t.minLocal, ceilDiv(t.maxLocal, ranksPerRail))
	}
	return l
}

func (tr tree) broadcast(b *builder) {
	if b.rail > 0 {
		b.move(one(0), b.leader(), out(0))
		return
	}
	v, src := b.position(), in(0)
	if v > 0 {
		src = b.across(b.hostAt(tr.parent(v)))
	}
	var onward []ref
	for _, child := range tr.children(v, b.t.Hosts()) {
		onward = append(onward, b.across(b.hostAt(child)))
	}
	b.pass(0, src, onward...)
}

func (tr tree) reduce(b *builder) {
	parts := upTo(b.plan.Parts)
	src := b.collect(parts)
	if src == nil {
		return
	}
	v, n := b.position(), b.t.Hosts()
	for _, child := range slices.Backward(tr.children(v, n)) {
		host := b.hostAt(child)
		src = append(src, partial(b.across(host), b.shared(host) || len(tr.children(child, n)) > 0))
	}
	if v > 0 {
		b.fold(one(b.rail), false, src, b.across(b.hostAt(tr.parent(v))))
		return
	}
	b.fold(one(b.rail), true, src, b.orOwn(b.root, out(b.rail)))
	if b.rank == b.root {
		b.receivePassed(parts)
	}
}

func (tr tree) cost(t *Topology, c call) float64 {
	depth, fanOut, sends := tr.measure(t.Hosts())
	rails := tr.layout(t, c.Kind).parts
	first, later := c.firstTile(), c.laterTiles()
	network := first.networkHops(depth) + first.messageWork(sends+depth) + first.wire(rails*sends) +
		later.messageWork(fanOut+1) + later.wire(rails*fanOut)
	if c.Kind == plan.Broadcast {
		return network + first.shmHops(t, 1) + passCost(t, first, 1) + passCost(t, c, 1)
	}
	return network + first.shmHops(t, min(rails, 2)) + collectCost(t, c, rails) + first.fold(sends) + later.fold(fanOut)
}
