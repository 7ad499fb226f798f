package hierarchical

import (
	"slices"
	"sync/atomic"

	"github.com/gompi/gompi/internal/base/fifo"
	"github.com/gompi/gompi/internal/exec/host"
	"github.com/gompi/gompi/internal/link"
)

// stream is the tiles that one step sends to, or receives from, a rank on another host.
type stream struct {
	step *step
	ring ring
	// The link has taken so many rounds, or so many have been put in the ring.
	movedRounds atomic.Int64
	// early holds the next rounds, for which the ring had no room.
	early fifo.Queue[[]byte]
}

// route is the link to a rank on another host. Within a round its tiles go in the order of their steps.
type route struct {
	peer    int
	in, out []*stream

	// These two belong to whoever sends.
	sending *stream // The link has taken a part of its next tile.
	header  link.Header

	receiving *stream
	aside     []byte // The tile that is being received goes here, if not to its ring.
}

func (t *stream) moved() int { return int(t.movedRounds.Load()) }

// next is the round of a stream's next tile on its link.
func (t *stream) next() int { return t.moved() + t.early.Len() }

func (t *stream) unfinished() bool { return t.next() < t.step.rounds }

func (t *stream) hasRoom() bool { return t.moved() < t.step.doneRounds+t.ring.depth }

func (r *route) receives() bool { return slices.ContainsFunc(r.in, (*stream).unfinished) }

func (p *Path) lengthOf(t *stream, round int) int {
	return min(p.tile, t.step.bytes-round*p.tile) * t.ring.widening
}

// place is where a stream's ring holds the tile that is to move next.
func (p *Path) place(t *stream) []byte {
	return p.copier.Extra().Bytes[t.ring.offset(t.moved(), p.tile):][:p.lengthOf(t, t.moved())]
}

// receive goes on with one tile, and reports whether any has arrived.
func (p *Path) receive(r *route) (received bool, err error) {
	for _, t := range r.in {
		for ; t.early.Len() > 0 && t.hasRoom(); t.movedRounds.Add(1) {
			copy(p.place(t), t.early.Pop())
			received = true
		}
	}
	if !r.receives() {
		return received, nil
	}
	from := p.host.Links().Remote(r.peer)
	if from == nil || from.Head() == nil {
		return received, p.linkError(r)
	}
	if r.receiving == nil {
		if err := p.accept(r, from.Head()); r.receiving == nil {
			return received, err
		}
	}
	t, into := r.receiving, r.aside
	if into == nil {
		into = p.place(t)
	}
	if !from.ReadInto(into) {
		return received, p.linkError(r)
	}
	if from.Release(); r.aside == nil {
		t.movedRounds.Add(1)
	} else {
		t.early.Push(r.aside)
	}
	r.receiving, r.aside = nil, nil
	return true, nil
}

// accept finds the stream of the tile at the head of a link, unless the tile has to wait there. One
// whose ring is full is set aside if the oldest round needs a tile from behind it. The sender has then
// yet to finish that round, so its window bounds what is set aside.
func (p *Path) accept(r *route, h *link.Header) error {
	i := slices.IndexFunc(r.in, func(t *stream) bool { return t.unfinished() && t.next() == int(h.ID) })
	if h.Key != p.call.Hash || i < 0 {
		return host.Disagreement{Peer: r.peer}
	}
	t := r.in[i]
	switch {
	case int(h.Total) != t.step.bytes || int(h.Size) != p.lengthOf(t, t.next()):
		return host.SplitMismatch(r.peer, p.lane.Rank, int(h.Total), t.step.bytes, p.call.Type.Size())
	case t.hasRoom():
		r.receiving = t
	case p.idle && slices.ContainsFunc(r.in, func(t *stream) bool { return t.unfinished() && t.next() == p.oldest }):
		r.receiving, r.aside = t, make([]byte, h.Size)
	}
	return nil
}

// Watch implements exec.Links. A tile that waits at the head of its link would end every sleep at once.
func (p *Path) Watch(w *link.Watch) {
	links := p.host.Links()
	links.Watch(w)
	for _, r := range p.routes {
		if remote := links.Existing(r.peer); remote != nil && p.stage == running && !p.sender.running.Load() {
			remote.Watch(w, r.receives() && (r.receiving != nil || remote.Head() == nil))
		}
	}
}

// WaitingFor implements exec.Links. While commands are outstanding the rank waits for its own stream.
func (p *Path) WaitingFor(ranks []int) []int {
	if p.posted.Len() > 0 {
		return ranks
	}
	inOldestRound := func(t *stream) bool { return t.unfinished() && t.next() == p.oldest }
	for _, r := range p.routes {
		if p.stage == running && (!p.sender.running.Load() && r.sending != nil || slices.ContainsFunc(r.in, inOldestRound)) {
			ranks = append(ranks, r.peer)
		}
	}
	if len(ranks) > 0 {
		return ranks
	}
	for _, rank := range p.local {
		if rank != p.lane.Rank && p.late(rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
