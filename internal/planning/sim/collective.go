package sim

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/gompi/gompi/internal/planning/plan"
)

// This file says what each collective means: its blocks, its inputs and its right outputs.

// blocks returns the number of blocks in a rank's larger buffer.
func (m *machine) blocks() int {
	if m.Kind.WholeBuffer() || m.Kind == plan.Barrier {
		return m.shared.Parts
	}
	return m.size
}

func (m *machine) tableLength() int {
	if m.Kind == plan.AllToAll {
		return 2 * m.size
	}
	return m.blocks()
}

func (m *machine) gathers() bool  { return m.Kind.Operation().In == plan.Share }
func (m *machine) scatters() bool { return m.Kind.Operation().Out == plan.Share }

// buffers returns the number of blocks in a rank's In and Out.
func (m *machine) buffers(rank int) (in, out int) {
	in, out = m.blocks(), m.blocks()
	switch {
	case m.gathers():
		in = 1
	case m.scatters():
		out = 1
	}
	switch o := m.Kind.Operation(); {
	case o.InOnRoot && rank != m.Root:
		in = 0
	case o.OutOnRoot && rank != m.Root, m.Kind.Contributors(rank, m.size) == 0:
		out = 0
	}
	return in, out
}

// input returns a block of a rank's In, and the block of Out that is the same memory in place, or -1.
func (m *machine) input(p *process, index int) (s symbol, alias int) {
	block, alias := index, index
	switch {
	case len(p.out) == 0 || m.scatters() && index != p.rank:
		alias = -1
	case m.scatters():
		alias = 0
	case m.gathers():
		alias = p.rank
	}
	if m.gathers() {
		block = p.rank
	}
	return symbol{value: raw(p.rank), block: uint16(block), round: p.round}, alias
}

// length identifies a block whose length may differ from all others'. In an all_to_all the block is
// the receiver's number, and only there does the sender matter.
type length struct{ block, sender int }

// tableEntry returns the length that an entry of a rank's table stands for.
func (m *machine) tableEntry(rank, entry int) length {
	switch {
	case m.Kind != plan.AllToAll:
		return length{block: entry}
	case entry < m.size:
		return length{block: entry, sender: rank}
	default:
		return length{block: rank, sender: entry - m.size}
	}
}

func (m *machine) lengthOf(s symbol) length {
	if m.Kind == plan.AllToAll {
		return length{block: int(s.block), sender: s.value.rank()}
	}
	return length{block: int(s.block)}
}

// hasTile reports whether a block reaches a round. Block 0 is the longest.
func (m *machine) hasTile(l length, round uint8) bool {
	return round == 0 || int(round) < m.rounds()-(l.block+2*l.sender)%m.rounds()
}

func (m *machine) rounds() int {
	if m.shared.OneRound || m.Kind == plan.Barrier {
		return 1
	}
	return min(max(m.Rounds, 1), 255)
}

// checkOutputs checks a rank's Out at the end of a round.
func (m *machine) checkOutputs(p *process) error {
	if m.Kind == plan.Barrier {
		heard := 0
		for _, w := range m.heard[p.rank] {
			heard += bits.OnesCount64(w)
		}
		if heard < m.size {
			return fmt.Errorf("leaves the barrier having heard of %d of %d ranks", heard, m.size)
		}
		return nil
	}
	for index, got := range p.out {
		if err := m.checkOutput(p, index, got); err != nil {
			return fmt.Errorf("%s %d %w", placeNames[plan.Out], index, err)
		}
	}
	return nil
}

func (m *machine) checkOutput(p *process, index int, got symbol) error {
	want := symbol{value: raw(m.Root), block: uint16(index), round: p.round}
	if m.gathers() || m.Kind == plan.AllToAll {
		want.value = raw(index)
	}
	if m.scatters() || m.Kind == plan.AllToAll {
		want.block = uint16(p.rank)
	}
	switch {
	case !m.hasTile(m.lengthOf(want), p.round):
		return nil
	case got.value == unwritten:
		return errors.New("is never written")
	case got.block != want.block:
		return fmt.Errorf("holds block %d, not block %d", got.block, want.block)
	case m.Kind.Reduces():
		return m.checkReduced(p, got)
	case got.value != want.value:
		return fmt.Errorf("holds the data of rank %d, not rank %d", got.value.rank(), want.value.rank())
	}
	return nil
}

func (m *machine) checkReduced(p *process, got symbol) error {
	f, rankOrder := m.values.folds[got.value], m.values.rankOrder[m.Kind.Contributors(p.rank, m.size)]
	first := &m.trees[got.block]
	if *first == 0 {
		*first = f.tree
	}
	switch {
	case !f.final:
		return errors.New("did not come from a Final fold")
	case f.sum != rankOrder.sum:
		return errors.New("is the result of another rank")
	case f.tree != *first && !m.Kind.Scans():
		return errors.New("was folded in another order elsewhere, so the bits may differ")
	case m.RankOrder && f.tree != rankOrder.tree:
		return errors.New("is not one fold in rank order")
	}
	return nil
}
