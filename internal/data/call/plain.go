package call

import (
	"math"
	"unsafe"

	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/planning/plan"
)

// Absent is the length of a buffer that a Plain call does not have.
const Absent = -1

// Plain is the usual call in few words: contiguous host buffers of one type, and even blocks.
// Calls of one Shape pass or fail their checks alike, so those need to be made only once.
type Plain struct {
	Shape
	In, Out unsafe.Pointer
	Tag     int
}

// Shape is a Plain call without its addresses.
type Shape struct {
	Kind              plan.Kind
	Op                dtype.Op
	Type              dtype.Type
	Rank              int // This is the root, or the peer of a transfer.
	InBytes, OutBytes int
	Scale             uint64 // It holds the bits of the float64.
	shift             int    // If In and Out overlap, this is the distance from In to Out.
}

// Equal compares field by field, which is faster than == on a Shape that was just written.
func (s *Shape) Equal(t *Shape) bool {
	return s.InBytes == t.InBytes && s.Kind == t.Kind && s.OutBytes == t.OutBytes && s.Op == t.Op &&
		s.Rank == t.Rank && s.Type == t.Type && s.Scale == t.Scale && s.shift == t.shift
}

// NoteOverlap completes the Shape once the buffers are set.
func (p *Plain) NoteOverlap() {
	if p.shift = int(uintptr(p.Out) - uintptr(p.In)); p.shift >= p.InBytes || -p.shift >= p.OutBytes || p.InBytes < 0 || p.OutBytes < 0 {
		p.shift = math.MaxInt
	}
}

// Expand writes p in the general form, unchecked.
func (p *Plain) Expand(c *Call) {
	c.Kind, c.Op, c.Scale = p.Kind, p.Op, math.Float64frombits(p.Scale)
	c.Root, c.Peer, c.Tag = p.Rank, p.Rank, p.Tag
	if p.InBytes != Absent {
		c.In = buffer.Host(p.In, p.InBytes/p.Type.Size(), p.Type)
	}
	if p.OutBytes != Absent {
		c.Out = buffer.Host(p.Out, p.OutBytes/p.Type.Size(), p.Type)
	}
}
