package host

import (
	"fmt"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/reduce"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/shm"
	"github.com/gompi/gompi/internal/planning/plan"
)

// position is how far the current step has come.
type position struct {
	arrived       int // sources that are there
	folded        bool
	result        []byte // what goes to other hosts
	sent, flushed int
}

// Disagreement is a tile from a rank whose calls differ from this rank's.
type Disagreement struct{ Peer int }

func (d Disagreement) Error() string { return fmt.Sprintf("rank %d made another call", d.Peer) }

// run takes one step as far as it goes, for size bytes of a block of total bytes.
func (x *Executor) run(s *step, size, total int) bool {
	x.header.Total = uint64(total)
	if x.position.folded {
		return x.send(s)
	}
	x.bounced = 0
	if len(s.Src) == 1 && len(s.Dst) == 1 && len(s.stores) == 1 && s.Src[0].Place == plan.Peer && !s.folds {
		if dst := x.view(s.stores[0], size); len(dst) == size {
			return x.receive(int(s.Src[0].Index), dst)
		}
	}
	var slot []byte
	if len(s.readers) > 0 {
		var ok bool
		if slot, ok = x.fabric.Shared.Claim(s.readers, size, len(s.sockets) > 0); !ok {
			x.err = x.fabric.Shared.Err()
			return false
		}
	}
	if !x.await(s, size) {
		return false
	}
	if s.spent != nil {
		slot = x.fabric.Shared.Overwrite(s.spent, slot)
	}
	if size > 0 {
		x.fold(s, slot, size)
	}
	if len(s.readers) > 0 {
		x.fabric.Shared.Publish(s.readers, &x.header, slot)
	}
	for _, ref := range s.Src {
		if ref.Place == plan.Peer {
			x.fabric.Link(int(ref.Index)).Release()
		}
	}
	x.position.folded = true
	return x.send(s)
}

// receive is the step that takes a tile straight to its one destination.
func (x *Executor) receive(peer int, dst []byte) bool {
	from := x.incoming(peer, len(dst))
	if from == nil {
		return false
	}
	if _, shared := from.(*shm.Link); shared && len(dst) > 0 {
		body, _ := from.Body()
		copyTo([][]byte{dst}, body, x.streams)
	} else if !from.ReadInto(dst) {
		x.err = x.fabric.Err(peer)
		return false
	}
	from.Release()
	return true
}

// incoming gives the link from peer once the right header is at its head.
func (x *Executor) incoming(peer, size int) link.Link {
	from := x.fabric.Link(peer)
	var h *link.Header
	if from != nil {
		h = from.Head()
	}
	switch {
	case h == nil:
		x.err = x.fabric.Err(peer)
	case h.Key != x.header.Key:
		x.err = Disagreement{peer}
	case h.Total != x.header.Total || int(h.Size) != size:
		x.err = SplitMismatch(peer, x.fabric.Rank, int(h.Total), int(x.header.Total), max(x.spec.Type.Size(), 1))
	default:
		return from
	}
	return nil
}

// SplitMismatch is the error for a block whose sender and receiver give it different lengths.
func SplitMismatch(sender, receiver, sentBytes, expectedBytes, width int) error {
	return fault.New(fault.ErrMismatch, "rank %d sends %d elements to rank %d, which expects %d",
		sender, sentBytes/width, receiver, expectedBytes/width)
}

func (x *Executor) await(s *step, size int) bool {
	for ; x.position.arrived < len(s.Src); x.position.arrived++ {
		ref := s.Src[x.position.arrived]
		if ref.Place != plan.Peer {
			continue
		}
		from := x.incoming(int(ref.Index), size)
		if from == nil {
			return false
		}
		if _, ok := from.Body(); !ok {
			x.err = x.fabric.Err(int(ref.Index))
			return false
		}
	}
	return true
}

func (x *Executor) fold(s *step, slot []byte, size int) {
	srcs, dsts := x.srcs[:0], x.dsts[:0]
	for _, ref := range s.Src {
		srcs = append(srcs, x.source(ref, size))
	}
	for _, ref := range s.stores {
		dst := x.view(ref, size)
		if len(dst) < size {
			dst = x.bounce(size)
		}
		dsts = append(dsts, dst)
	}
	if slot != nil {
		dsts = append(dsts, slot)
	}
	switch {
	case !s.folds && s.Src[0].Place != plan.Peer:
		x.position.result = srcs[0]
	case len(dsts) > 0:
		x.position.result = dsts[0]
	default:
		x.position.result = x.bounce(size)
		dsts = append(dsts, x.position.result)
	}
	if s.folds {
		x.spec.Partial, x.spec.Divisor = s.partial, x.divisor(s)
		reduce.Fold(&x.spec, dsts, srcs)
	} else {
		copyTo(dsts, srcs[0], x.streams && len(s.stores) == 1 && s.stores[0].Place == plan.Out)
	}
	for i, ref := range s.stores {
		if ref.Place == plan.Out && x.bounced > 0 && len(x.view(ref, size)) < size {
			x.operands[plan.Out].Memory.CopyFrom(x.offset(ref), dsts[i])
		}
	}
	clear(srcs) // the caller's buffers must not stay reachable from here
	clear(dsts)
	x.srcs, x.dsts = srcs, dsts
}

// copyTo copies src wherever it is not already. With streams, the first copy bypasses the cache.
func copyTo(dsts [][]byte, src []byte, streams bool) {
	for i, dst := range dsts {
		switch {
		case &dst[0] == &src[0]:
		case streams && i == 0:
			reduce.CopyStreaming(dst, src)
		default:
			reduce.Copy(dst, src)
		}
	}
}

func (x *Executor) source(ref plan.Ref, size int) []byte {
	if ref.Place == plan.Peer {
		body, _ := x.fabric.Link(int(ref.Index)).Body()
		return body
	}
	src := x.view(ref, size)
	if len(src) < size {
		src = x.bounce(size)
		x.operands[ref.Place].Memory.CopyTo(src, x.offset(ref))
	}
	return src
}

// view is this round's tile of a block. It is short if the tile spans pieces of a joined buffer.
func (x *Executor) view(ref plan.Ref, size int) []byte {
	if ref.Place == plan.Scratch {
		return x.scratch[int(ref.Index)*x.scratchStride():][:size]
	}
	return x.operands[ref.Place].Memory.View(x.offset(ref), size)
}

func (x *Executor) offset(ref plan.Ref) int {
	operand := &x.operands[ref.Place]
	return operand.Cuts.Offset(int(ref.Index)) + x.round*x.Program.Tile - operand.Base
}

// bounce is a tile of private memory that lasts until the step ends.
func (x *Executor) bounce(size int) []byte {
	if x.bounced == len(x.bounces) {
		x.bounces = append(x.bounces, nil)
	}
	tile := &x.bounces[x.bounced]
	x.bounced++
	if len(*tile) < size {
		*tile = make([]byte, size)
	}
	return (*tile)[:size]
}

// send passes the result to other hosts. The step lasts until the kernel has taken all of it,
// since a later step may overwrite it.
func (x *Executor) send(s *step) bool {
	p := &x.position
	for ; p.sent < len(s.sockets); p.sent++ {
		if conn := x.fabric.Remote(s.sockets[p.sent]); conn == nil || !conn.Send(&x.header, p.result) {
			x.err = x.fabric.Err(s.sockets[p.sent])
			break
		}
	}
	flushed := p.sent
	for i := p.sent - 1; i >= p.flushed; i-- {
		if !x.fabric.Remote(s.sockets[i]).Flush() {
			flushed = i
			if err := x.fabric.Err(s.sockets[i]); err != nil {
				x.err = err
			}
		}
	}
	p.flushed = flushed
	return flushed == len(s.sockets)
}
