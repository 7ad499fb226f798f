package device

import (
	"unsafe"

	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/exec/host"
	"github.com/gompi/gompi/internal/planning/algo"
	"github.com/gompi/gompi/internal/planning/plan"
)

// windowBytes holds a tile of every block of both buffers, with room to align them.
func windowBytes(size int) int { return max(algo.RoundBytes, 2*size*algo.MinOneRoundTile) + 4096 }

// staging runs a call on the host executor through two pinned windows, each of which holds some
// rounds of every block. While the executor works in one, the copier empties and refills the other.
type staging struct {
	sides   [2]side // by plan.Place
	ticket  Ticket
	span    int // bytes of each block in a window; 0 if one window holds the buffers as they are
	rounds  int // in a window
	windows int
	window  int
	filled  [2]uint32 // the copier's marks
	bound   bool      // the executor is at work in the window
	rang    bool      // for a kernel that was diverted from the direct path
}

// side is the input or the output.
type side struct {
	user   *buffer.Buffer
	cuts   *call.Cuts
	staged bool
	at     int // within a window
	even   call.Cuts
	view   buffer.Buffer
}

// Stage starts a call that x has begun.
func (q *Queue) Stage(x *host.Executor, c *call.Call, t Ticket) {
	s := &q.staging
	*s = staging{ticket: t, rounds: x.Rounds(), windows: 1}
	in, out := &s.sides[plan.In], &s.sides[plan.Out]
	*in, *out = side{user: &c.In, cuts: &x.Layout.In}, side{user: &c.Out, cuts: &x.Layout.Out}
	bytes, blocks := 0, 0
	for i := range s.sides {
		if d := &s.sides[i]; d.user.OnDevice() && d.user.Bytes() > 0 {
			d.staged, bytes, blocks = true, bytes+d.user.Bytes(), blocks+d.cuts.Blocks
		}
	}
	out.at = in.room(0)
	if room := windowBytes(q.Size) - 4096; bytes > room {
		s.rounds = room / (blocks * x.Program.Tile)
		s.span, s.windows = s.rounds*x.Program.Tile, (x.Rounds()+s.rounds-1)/s.rounds
		in.even, out.even = call.EvenCuts(in.cuts.Blocks, s.span), call.EvenCuts(out.cuts.Blocks, s.span)
		out.at = in.room(s.span)
	}
	if c.Kind == plan.Broadcast && c.In == c.Out {
		out.at, out.user = in.at, nil // the root's copy onto itself
	}
	s.filled[0], s.filled[1] = q.move(plan.In, 0), q.move(plan.In, 1)
}

func (d *side) room(span int) int {
	switch {
	case !d.staged:
		return 0
	case span == 0:
		return (d.user.Bytes() + 255) &^ 255
	}
	return d.cuts.Blocks * span
}

// move posts the copies that fill one window's input or empty its output.
func (q *Queue) move(place plan.Place, window int) uint32 {
	s, d := &q.staging, &q.staging.sides[place]
	address := q.copier.extra().address + uintptr(q.windowAt(window)+d.at)
	switch {
	case !d.staged || d.user == nil || window >= s.windows:
	case s.span == 0:
		q.copier.transfer(d.user, 0, d.user.Bytes(), address, place == plan.Out)
	default:
		for block := range d.cuts.Blocks {
			bytes := min(s.span, d.cuts.Length(block, 1)-window*s.span)
			q.copier.transfer(d.user, d.cuts.Offset(block)+window*s.span, bytes, address+uintptr(block*s.span), place == plan.Out)
		}
	}
	return q.copier.issued
}

func (q *Queue) windowAt(window int) int { return window % 2 * windowBytes(q.Size) }

func (q *Queue) operand(place plan.Place) host.Operand {
	s, d := &q.staging, &q.staging.sides[place]
	if !d.staged {
		return host.Operand{Memory: d.user, Cuts: d.cuts}
	}
	window := q.copier.extra().mem[q.windowAt(s.window)+d.at : q.windowAt(s.window)+windowBytes(q.Size)]
	d.view = buffer.Host(unsafe.Pointer(&window[0]), len(window), dtype.Uint8)
	if s.span == 0 {
		return host.Operand{Memory: &d.view, Cuts: d.cuts}
	}
	return host.Operand{Memory: &d.view, Cuts: &d.even, Base: s.window * s.span}
}

// Advance does what can be done for the staged call without waiting, as host.Executor's does.
func (q *Queue) Advance(x *host.Executor) (moved, finished bool, err error) {
	s := &q.staging
	if s.window < s.windows && (s.bound || q.copier.executed(s.filled[s.window%2])) {
		if !s.bound {
			x.Bind(q.operand(plan.In), q.operand(plan.Out), min((s.window+1)*s.rounds, x.Rounds()))
			s.bound = true
		}
		if moved, finished, err = x.Advance(); finished {
			q.move(plan.Out, s.window)
			s.filled[s.window%2] = q.move(plan.In, s.window+2)
			s.window, s.bound = s.window+1, false
			if s.window == s.windows {
				q.copier.dismiss(s.ticket.number)
			}
		}
	}
	q.copier.flush(s.ticket.number)
	if s.ticket.Path == Direct && reached(q.copier.released, s.ticket.number) && !s.rang {
		q.ring(0)
		s.rang = true
	}
	return moved, s.window == s.windows && q.copier.finished(s.ticket.number), err
}

// OnLinks reports whether the staged call is in the executor's hands, and not waiting for a copy.
func (q *Queue) OnLinks() bool { return q.staging.bound }
