package sim

import (
	"fmt"
	"slices"

	"github.com/gompi/gompi/internal/planning/plan"
)

// parcel is a tile that carries a run of blocks, or in a barrier what its sender had heard.
type parcel struct {
	run   []symbol
	heard []uint64
}

func (m *machine) post(p parcel) symbol {
	m.lastParcel++
	m.parcels[m.lastParcel] = p
	return symbol{value: m.lastParcel, parcel: true}
}

func (m *machine) open(tile symbol) parcel {
	defer delete(m.parcels, tile.value)
	return m.parcels[tile.value]
}

// execute performs a step whose links are ready.
func (m *machine) execute(p *process, s *step) error {
	if m.Kind == plan.Barrier {
		m.executeBarrier(p.rank, s)
		return nil
	}
	m.operands = m.operands[:0] // They go source by source, each as long as the run.
	for _, src := range s.src {
		if err := m.read(p, s, src); err != nil {
			return err
		}
	}
	if err := m.checkOperands(p, s); err != nil {
		return err
	}
	if s.folds() {
		if err := m.fold(p, s); err != nil {
			return err
		}
	}
	m.write(p, s, m.operands[:s.run])
	return nil
}

// read adds a source to m.operands.
func (m *machine) read(p *process, s *step, src word) error {
	first := len(m.operands)
	switch src.place() {
	case plan.In:
		for index := src.index(); index < src.index()+s.run; index++ {
			operand, alias := m.input(p, index)
			if alias >= 0 && p.out[alias].value != unwritten && p.out[alias] != operand {
				return fmt.Errorf("reads In %d, which in place it has overwritten", index)
			}
			m.operands = append(m.operands, operand)
		}
	case plan.Peer:
		if tile := m.pop(src.index(), p.rank); tile.parcel {
			m.operands = append(m.operands, m.open(tile).run...)
		} else {
			m.operands = append(m.operands, tile)
		}
		if sent := len(m.operands) - first; sent != s.run {
			return fmt.Errorf("has a length of %d blocks, but rank %d sent %d", s.run, src.index(), sent)
		}
	default:
		for i, operand := range p.memory(src)[:s.run] {
			if operand.value == unwritten {
				return fmt.Errorf("reads %s %d before writing it", placeNames[src.place()], src.index()+i)
			}
			m.operands = append(m.operands, operand)
		}
	}
	return nil
}

// memory returns Out or Scratch from a block on.
func (p *process) memory(w word) []symbol {
	if w.place() == plan.Out {
		return p.out[w.index():]
	}
	return p.scratch[w.index():]
}

func (m *machine) checkOperands(p *process, s *step) error {
	if m.shared.OneRound && !m.Kind.WholeBuffer() { // All blocks are equal.
		return nil
	}
	want := m.tableEntry(p.rank, s.block)
	for _, operand := range m.operands {
		if got := m.lengthOf(operand); got != want {
			return fmt.Errorf("has the length of %+v, but its data is %+v", want, got)
		}
		if operand.round != p.round {
			return fmt.Errorf("receives a tile of round %d", operand.round)
		}
	}
	return nil
}

// fold leaves the result in the first source's operands.
func (m *machine) fold(p *process, s *step) error {
	for i := range s.run {
		m.column = m.column[:0]
		for src := range s.src {
			m.column = append(m.column, m.operands[src*s.run+i])
		}
		result, err := m.values.fold(s, m.column, m.shared.Unrounded, m.Kind.Contributors(p.rank, m.size))
		if err != nil {
			return err
		}
		m.operands[i].value = result
	}
	return nil
}

func (m *machine) write(p *process, s *step, result []symbol) {
	var sent []symbol
	for _, dst := range s.dst {
		switch {
		case dst.place() != plan.Peer:
			copy(p.memory(dst), result)
		case s.run == 1:
			m.push(p.rank, dst.index(), result[0])
		default:
			if sent == nil {
				sent = slices.Clone(result)
			}
			m.push(p.rank, dst.index(), m.post(parcel{run: sent}))
		}
	}
}

func (m *machine) executeBarrier(rank int, s *step) {
	heard := slices.Clone(m.heard[rank]) // Tiles in flight share the old set.
	for _, src := range s.src {
		if src.place() == plan.Peer {
			for i, w := range m.open(m.pop(src.index(), rank)).heard {
				heard[i] |= w
			}
		}
	}
	m.heard[rank] = heard
	for _, dst := range s.dst {
		if dst.place() == plan.Peer {
			m.push(rank, dst.index(), m.post(parcel{heard: heard}))
		}
	}
}
