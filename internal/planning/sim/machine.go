package sim

import (
	"fmt"

	"github.com/gompi/gompi/internal/planning/plan"
)

const nobody = -1

// machine is all ranks and the links between them.
type machine struct {
	Call
	size   int
	shared shared
	ranks  []process
	ready  []int // These ranks may be able to go on.

	links      []link // It is indexed by receiver, and then by sender.
	inFlight   int
	parcels    map[value]parcel
	lastParcel value

	values values
	trees  []uint64   // For each block, it has the fold of the first rank that finished it.
	heard  [][]uint64 // Each rank has the set of those that it knows to have entered a barrier.

	// Reused memory.
	draft            program
	operands, column []symbol
}

// process is one rank.
type process struct {
	rank         int
	steps, todo  program
	stepsDone    int // It counts the steps of this round.
	round        uint8
	waitsFor     int
	out, scratch []symbol
}

// link holds the unread tiles from one rank to another, oldest first.
type link [plan.Depth]symbol

func (m *machine) link(from, to int) *link { return &m.links[to*m.size+from] }

func newMachine(c Call) *machine {
	n := len(c.Hosts)
	m := &machine{
		Call: c, size: n, ranks: make([]process, n), links: make([]link, n*n),
		parcels: make(map[value]parcel), values: newValues(n),
	}
	if c.Kind == plan.Barrier {
		for rank := range n {
			m.heard = append(m.heard, make([]uint64, (n+63)/64))
			m.heard[rank][rank/64] = 1 << (rank % 64)
		}
	}
	return m
}

func (m *machine) run() error {
	m.trees = make([]uint64, m.blocks())
	for rank := range m.size {
		m.ready = append(m.ready, rank)
	}
	for len(m.ready) > 0 {
		p := &m.ranks[m.ready[len(m.ready)-1]]
		m.ready = m.ready[:len(m.ready)-1]
		if err := m.advance(p); err != nil {
			return fmt.Errorf("rank %d, round %d: %w", p.rank, p.round, err)
		}
	}
	for _, p := range m.ranks {
		if p.waitsFor != nobody {
			return fmt.Errorf("deadlock: rank %d, round %d: step %d waits for rank %d", p.rank, p.round, p.stepsDone, p.waitsFor)
		}
	}
	for i := 0; m.inFlight > 0; i++ {
		if m.links[i][0].value != unwritten {
			return fmt.Errorf("a tile is left in the link from rank %d to rank %d", i%m.size, i/m.size)
		}
	}
	return nil
}

// advance runs a rank until it must wait or has finished.
func (m *machine) advance(p *process) error {
	var s step
	for int(p.round) < m.rounds() {
		for len(p.todo) > 0 {
			rest := p.todo.next(&s)
			if p.round == 0 || m.hasTile(m.tableEntry(p.rank, s.block), p.round) {
				if p.waitsFor = m.blocker(p.rank, &s); p.waitsFor != nobody {
					return nil
				}
				if err := m.execute(p, &s); err != nil {
					return fmt.Errorf("step %d: %w", p.stepsDone, err)
				}
			}
			p.todo = rest
			p.stepsDone++
		}
		if err := m.checkOutputs(p); err != nil {
			return err
		}
		clear(p.out)
		clear(p.scratch)
		p.todo, p.stepsDone = p.steps, 0
		p.round++
	}
	return nil
}

// blocker returns a peer whose tile has not arrived or whose link is full.
func (m *machine) blocker(rank int, s *step) int {
	for _, src := range s.src {
		if src.place() == plan.Peer && m.link(src.index(), rank)[0].value == unwritten {
			return src.index()
		}
	}
	for _, dst := range s.dst {
		if dst.place() == plan.Peer && m.link(rank, dst.index())[plan.Depth-1].value != unwritten {
			return dst.index()
		}
	}
	return nobody
}

func (m *machine) push(from, to int, tile symbol) {
	l := m.link(from, to)
	free := 0
	for l[free].value != unwritten {
		free++
	}
	l[free] = tile
	m.inFlight++
	m.wake(to, from)
}

func (m *machine) pop(from, to int) symbol {
	l := m.link(from, to)
	tile := l[0]
	for i := 1; i < plan.Depth; i++ {
		l[i-1] = l[i]
	}
	l[plan.Depth-1] = symbol{}
	m.inFlight--
	m.wake(from, to)
	return tile
}

func (m *machine) wake(rank, by int) {
	if p := &m.ranks[rank]; p.waitsFor == by {
		p.waitsFor = nobody
		m.ready = append(m.ready, rank)
	}
}
