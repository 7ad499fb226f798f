package hierarchical

import (
	"math"

	"github.com/gompi/gompi/internal/base/fifo"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/exec/device/copier"
	"github.com/gompi/gompi/internal/exec/device/kernels"
	"github.com/gompi/gompi/internal/planning/plan"
)

const (
	// Rounds that are ready together go in one command of up to commandBytes.
	commandBytes = 256 << 10
	// postedBytes keeps the copier busy while this thread is in a system call. More would delay
	// the news of the first commands, since the copier reports once for a batch.
	postedBytes = 4 << 20
)

// postedSteps is the commands that the copier has yet to finish, oldest first.
type postedSteps struct {
	fifo.Queue[postedStep]
	bytes int
	fold  copier.Fold
}

type postedStep struct {
	step        *step
	upTo, bytes int
	mark        copier.Mark
}

// advanceSteps notes what the copier has finished, and posts what can run now, oldest rounds first.
func (p *Path) advanceSteps() (moved bool) {
	for ; p.posted.Len() > 0 && p.copier.Copied(p.posted.First().mark); moved = true {
		done := p.posted.Pop()
		done.step.doneRounds, p.posted.bytes = done.upTo, p.posted.bytes-done.bytes
		p.progressOf(p.lane.Rank).steps[done.step.index].doneRounds.Store(int64(done.upTo))
	}
	p.oldest = p.host.Rounds()
	for _, s := range p.steps {
		if rounds := s.finishedRounds(); rounds < s.rounds {
			p.oldest = min(p.oldest, rounds)
		}
	}
	end := p.oldest + p.window()
	for ; p.posted.bytes < postedBytes; moved = true {
		var next *step
		var upTo int
		for _, s := range p.steps {
			if s.postedRounds < min(s.rounds, end) && (next == nil || s.postedRounds < next.postedRounds) {
				if ready := min(p.readyRounds(s), end); ready > s.postedRounds {
					next, upTo = s, ready
				}
			}
		}
		if next == nil {
			break
		}
		p.post(next, upTo)
	}
	p.copier.Flush(p.call.LastLaunch)
	return moved
}

// window is how many rounds may be under way at once. A host executor on another host can set aside
// the tiles of no more than the plan's Window.
func (p *Path) window() int {
	if len(p.local) == p.lane.Size {
		return p.slots.depth
	}
	return min(max(p.pinned.depth, p.host.RoundsToFillLine()), p.host.Program.Plan.Window)
}

// finishedRounds is how many of a step's rounds have been made and sent.
func (s *step) finishedRounds() int {
	rounds := s.doneRounds
	for _, t := range s.sends {
		rounds = min(rounds, t.moved())
	}
	return rounds
}

func (p *Path) doneRounds(s *step) int {
	return int(p.progressOf(s.rank).steps[s.index].doneRounds.Load())
}

// readyRounds is the round up to which one command could take a step now. The copier's blocks do not
// wait for each other between commands, so all that it depends on must be done, and not only posted.
func (p *Path) readyRounds(s *step) int {
	ready := min(s.rounds, s.postedRounds+max(commandBytes/p.tile, 1))
	for _, t := range s.receives {
		ready = min(ready, t.moved(), t.ring.end(s.postedRounds))
	}
	for _, t := range s.sends {
		ready = min(ready, t.moved()+t.ring.depth, t.ring.end(s.postedRounds))
	}
	for _, earlier := range s.after {
		if earlier.doneRounds < earlier.rounds {
			ready = min(ready, earlier.doneRounds)
		}
	}
	for _, o := range s.sources {
		if o.writer != nil {
			ready = min(ready, p.doneRounds(o.writer), o.end(s.postedRounds))
		}
	}
	for _, reader := range s.readers {
		ready = min(ready, p.doneRounds(reader)+s.slot.depth, s.slot.end(s.postedRounds))
	}
	return ready
}

// end is the first round after this one that lies at the start of the ring again.
func (r ring) end(round int) int { return (round/r.depth + 1) * r.depth }

// post gives the copier a step's rounds up to upTo, in one command for each piece of the caller's buffers.
func (p *Path) post(s *step, upTo int) {
	c, f := p.call, &p.posted.fold
	f.Type, f.Op, f.Scale, f.Divisor, f.Unrounded, f.Final = c.Type, c.Op, c.Scale, 1, s.unrounded, s.Final
	if s.Final && c.Op == dtype.Avg {
		f.Divisor = p.lane.Size
	}
	total := min(upTo*p.tile, s.bytes) - s.postedRounds*p.tile
	for offset := 0; offset < total; offset += f.Bytes {
		f.Bytes, f.Sources, f.To = total-offset, f.Sources[:0], [2]uintptr{}
		for _, o := range s.sources {
			address, bytes := p.locate(&o, s.postedRounds, offset)
			f.Sources, f.Bytes = append(f.Sources, copier.Source{Address: address, Partial: o.Partial}), min(f.Bytes, bytes)
		}
		for i, o := range s.destinations {
			address, bytes := p.locate(&o, s.postedRounds, offset)
			f.To[i], f.Bytes = address, min(f.Bytes, bytes)
		}
		if s.folds {
			p.copier.Fold(f)
			continue
		}
		for _, to := range f.To[:len(s.destinations)] {
			if from := f.Sources[0].Address; to != from {
				p.copier.Move(to, from, f.Bytes)
			}
		}
	}
	p.posted.Push(postedStep{s, upTo, total, p.copier.Posted()})
	s.postedRounds, p.posted.bytes = upTo, p.posted.bytes+total
}

// locate gives the address of an operand's elements at an offset from the start of a round, and how many
// bytes of them lie together there.
func (p *Path) locate(o *operand, round, offset int) (address uintptr, bytes int) {
	layout := &p.host.Layout
	switch {
	case o.Place == plan.In:
		return p.call.In.Address(layout.In.Offset(int(o.Index))+round*p.tile+offset, p.call.In.Bytes())
	case o.Place == plan.Out:
		return p.call.Out.Address(layout.Out.Offset(int(o.Index))+round*p.tile+offset, p.call.Out.Bytes())
	case o.pinned:
		address = p.copier.Extra().Address
	case o.writer != nil:
		address = p.workspaces[o.writer.rank] + kernels.StateBytes
	default:
		address = p.workspaces[p.lane.Rank] + kernels.StateBytes
	}
	return address + uintptr(o.offset(round, p.tile)+offset*o.widening), math.MaxInt
}
