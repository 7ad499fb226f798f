package algo

import (
	"slices"

	"github.com/gompi/gompi/internal/planning/plan"
)

type ref = plan.Ref

func in(block int) ref      { return ref{Place: plan.In, Index: int32(block)} }
func out(block int) ref     { return ref{Place: plan.Out, Index: int32(block)} }
func scratch(block int) ref { return ref{Place: plan.Scratch, Index: int32(block)} }
func peer(rank int) ref     { return ref{Place: plan.Peer, Index: int32(rank)} }

// partial marks r as the result of a fold, if it is one.
func partial(r ref, folded bool) ref {
	r.Partial = folded
	return r
}

// span is a step's length: run blocks like block.
type span struct{ block, run int }

// one is the span of a single block.
func one(block int) span { return span{block: block} }

// blocks is the span of n equal blocks.
func blocks(n int) span { return span{run: n} }

// builder collects one rank's steps.
type builder struct {
	plan                   *plan.Plan
	t                      *Topology
	kind                   plan.Kind
	size, root, rank, host int
	rail                   int   // This is the rank's place on its host; see onRail.
	refs                   []ref // The steps' sources and destinations are cut from this.
}

func newBuilder(p *plan.Plan, t *Topology, kind plan.Kind, root, rank int) *builder {
	b := &builder{plan: p, t: t, kind: kind, size: t.Size(), root: root, rank: rank, host: t.hostOf[rank]}
	b.rail = t.localOf[rank]
	if b.host == t.hostOf[root] {
		b.rail = wrap(b.rail-t.localOf[root], len(t.on(b.host)))
	}
	return b
}

// reserve makes room for about n more steps, so that a long plan is not copied as it grows.
func (b *builder) reserve(n int) { b.plan.Steps = slices.Grow(b.plan.Steps, n) }

// fold adds a step. It keeps neither src nor dst.
func (b *builder) fold(s span, final bool, src []ref, dst ...ref) {
	b.plan.Steps = append(b.plan.Steps, plan.Step{
		Src: b.keep(src, s), Dst: b.keep(dst, s), Block: int32(s.block), Run: int32(s.run), Final: final,
	})
}

// move adds a copy, send or receive, unless it has nowhere to go.
func (b *builder) move(s span, src ref, dst ...ref) {
	if len(dst) > 0 {
		b.fold(s, false, []ref{src}, dst...)
	}
}

// signal and wait are a barrier's steps.
func (b *builder) signal(peers ...ref) { b.move(one(0), in(0), peers...) }

func (b *builder) wait(peers ...ref) {
	if len(peers) > 0 {
		b.fold(one(0), false, peers)
	}
}

// keep copies refs into the plan, and makes room for the scratch blocks that they name.
func (b *builder) keep(refs []ref, s span) []ref {
	if len(refs) > cap(b.refs)-len(b.refs) {
		b.refs = make([]ref, 0, max(len(refs), min(2*cap(b.refs), 1024), 8))
	}
	first := len(b.refs)
	for _, r := range refs {
		if r.Place == plan.Scratch {
			b.plan.Scratch = max(b.plan.Scratch, int(r.Index)+max(s.run, 1))
		}
		b.refs = append(b.refs, r)
	}
	return b.refs[first:len(b.refs):len(b.refs)]
}

// ahead and behind return the rank at a distance of at most size round the group.
func (b *builder) ahead(distance int) int  { return wrap(b.rank+distance, b.size) }
func (b *builder) behind(distance int) int { return wrap(b.rank-distance, b.size) }
