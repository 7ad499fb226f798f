package host

import (
	"fmt"
	"slices"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/reduce"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/shm"
	"github.com/gompi/gompi/internal/planning/plan"
)

// Disagreement is the error for a tile from a rank whose calls differ from this rank's.
type Disagreement struct{ Peer int }

func (d Disagreement) Error() string { return fmt.Sprintf("rank %d made another call", d.Peer) }

// SplitMismatch is the error for a block whose sender and receiver give it different lengths.
func SplitMismatch(sender, receiver, sentBytes, expectedBytes, width int) error {
	return fault.New(fault.ErrMismatch, "rank %d sends %d elements to rank %d, which expects %d",
		sender, sentBytes/width, receiver, expectedBytes/width)
}

// run takes a round's step as far as it goes, for size bytes of a block of total bytes. It reports
// whether the step is finished.
func (x *Executor) run(r *round, s *step, size, total int) bool {
	x.header.ID, x.header.Total = uint32(r.number), uint64(total)
	if r.folded {
		return x.send(r)
	}
	if s.receivesOnly {
		if dst := x.view(r, s.stores[0], size); len(dst) == size {
			return x.receive(r, int(s.Src[0].Index), dst)
		}
	}
	var slot []byte
	if len(s.readers) > 0 {
		var ok bool
		if slot, ok = x.links.Shared.Claim(s.readers, size); !ok {
			x.err = x.links.SharedErr()
			return false
		}
	}
	if !x.await(r, s, size) {
		return false
	}
	if s.spent != nil && x.tileFrom(s.spentRank, r) == link.Link(s.spent) {
		slot = x.links.Shared.Overwrite(s.spent, slot)
	}
	if size > 0 {
		x.fold(r, s, slot, size)
	}
	if len(s.readers) > 0 {
		x.links.Shared.Publish(s.readers, &x.header, slot)
	}
	for _, ref := range s.Src {
		if ref.Place == plan.Peer {
			x.tileFrom(int(ref.Index), r).Release()
		}
	}
	if len(s.remoteReaders) == 0 {
		return true
	}
	r.folded, r.unsent = true, append(r.unsent[:0], s.remoteReaders...)
	x.budget--
	return x.send(r)
}

// receive is the step that takes a tile straight to its one destination.
func (x *Executor) receive(r *round, peer int, dst []byte) bool {
	from := x.incoming(r, peer, len(dst))
	if from == nil {
		return false
	}
	switch from := from.(type) {
	case *shm.Link:
		if body, _ := from.Body(); len(dst) > 0 {
			copyTo([][]byte{dst}, body, x.streams)
		}
	default:
		complete := from.ReadInto(dst)
		if _, early := from.(*earlyTile); !early {
			x.inbox.peers[peer].inUse = !complete
		}
		if !complete {
			x.err = x.links.Err(peer)
			return false
		}
	}
	from.Release()
	return true
}

// incoming gives what holds a peer's next tile of a round, once the right header is at its head.
func (x *Executor) incoming(r *round, peer, size int) link.Link {
	from := x.tileFrom(peer, r)
	var h *link.Header
	if from != nil {
		h = from.Head()
	}
	switch {
	case h == nil:
		x.err = x.links.Err(peer)
	case h.Key != x.header.Key:
		x.err = Disagreement{peer}
	case h.ID != x.header.ID:
		if !slices.Contains(x.inbox.blocked, peer) {
			x.inbox.blocked = append(x.inbox.blocked, peer)
		}
	case h.Total != x.header.Total || int(h.Size) != size:
		x.err = SplitMismatch(peer, x.links.Rank, int(h.Total), int(x.header.Total), max(x.spec.Type.Size(), 1))
	default:
		return from
	}
	return nil
}

// lengthOf gives the bytes on a link of size bytes of elements, which may be a partial result.
func (x *Executor) lengthOf(partial bool, size int) int {
	if partial {
		return size * x.Program.Widening
	}
	return size
}

// await reports whether all of a step's sources have arrived.
func (x *Executor) await(r *round, s *step, size int) bool {
	for ; r.arrived < len(s.Src); r.arrived++ {
		ref := s.Src[r.arrived]
		if ref.Place != plan.Peer {
			continue
		}
		from := x.incoming(r, int(ref.Index), x.lengthOf(ref.Partial, size))
		if from == nil {
			return false
		}
		if _, ok := from.Body(); !ok {
			x.err = x.links.Err(int(ref.Index))
			return false
		}
	}
	return true
}

// fold writes a step's result to this rank's memory and to the claimed slot, if there is one.
func (x *Executor) fold(r *round, s *step, slot []byte, size int) {
	srcs, dsts := x.srcs[:0], x.dsts[:0]
	for _, ref := range s.Src {
		srcs = append(srcs, x.source(r, ref, size))
	}
	for _, ref := range s.stores {
		dst := x.view(r, ref, size)
		if len(dst) < size {
			dst = x.borrow(r, size)
		}
		dsts = append(dsts, dst)
	}
	// The sends may outlast the slot and the sources, so their payload has to lie elsewhere.
	switch {
	case !s.folds && s.Src[0].Place != plan.Peer:
		r.result = srcs[0]
	case len(dsts) > 0:
		r.result = dsts[0]
	case len(s.remoteReaders) > 0 || slot == nil:
		r.result = x.borrow(r, x.lengthOf(s.folds && !s.Final, size))
		dsts = append(dsts, r.result)
	}
	if slot != nil {
		dsts = append(dsts, slot)
	}
	switch x.spec.Partial, x.spec.Divisor = s.partial, x.divisor(s); {
	case !s.folds:
		copyTo(dsts, srcs[0], x.streams && len(s.stores) == 1 && s.stores[0].Place == plan.Out)
	case x.Program.Widening > 1 && (s.partial != nil || !s.Final):
		x.unrounded.Fold(&x.spec, dsts, srcs, s.Final)
	default:
		reduce.Fold(&x.spec, dsts, srcs)
	}
	for i, ref := range s.stores {
		if ref.Place == plan.Out && len(r.borrowed) > 0 && len(x.view(r, ref, size)) < size {
			x.operands[plan.Out].Memory.CopyFrom(x.offset(r.number, ref), dsts[i])
		}
	}
	clear(srcs) // The caller's buffers must not stay reachable from here.
	clear(dsts)
	x.srcs, x.dsts = srcs, dsts
}

// send passes the result to other hosts. The step lasts until the links have taken all of it,
// since a later step may overwrite it.
func (x *Executor) send(r *round) bool {
	unsent := r.unsent[:0]
	for _, peer := range r.unsent {
		to := x.links.Remote(peer)
		if owner := x.sending[peer]; to != nil && (owner == nil || owner == r) {
			if x.sending[peer] = r; to.Send(&x.header, r.result) {
				x.sending[peer] = nil
				continue
			}
		}
		unsent = append(unsent, peer)
		if err := x.links.Err(peer); err != nil {
			x.err = err
		}
	}
	r.unsent = unsent
	return len(unsent) == 0
}
