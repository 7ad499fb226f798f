package host

import (
	"slices"

	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/link/fabric"
	"github.com/gompi/gompi/internal/link/shm"
	"github.com/gompi/gompi/internal/planning/algo"
	"github.com/gompi/gompi/internal/planning/plan"
)

// Program is a plan with its peers sorted by the kind of their link.
type Program struct {
	Plan *plan.Plan
	// Tile is the bytes of each block that one round handles, the same on all ranks.
	Tile    int
	steps   []step
	sockets []int // the peers on other hosts that it hears from
}

type step struct {
	*plan.Step
	stores  []plan.Ref  // destinations in this rank's memory
	readers []*shm.Link // destinations on this host
	sockets []int       // destinations on other hosts
	partial []bool
	// spent is a source on this host whose tile the result may overwrite, on its way to one reader.
	spent *shm.Link
	// folds is false for a plain copy.
	folds bool
}

// planner finds the program for a call, from caches where it can.
type planner struct {
	fabric   *fabric.Fabric
	topology *algo.Topology
	maxTile  int
	recent   [16]shaped
	programs map[programKey]*Program
	// chosen is told of each program when it is first made.
	chosen func(*call.Signature, *Program)
}

type shaped struct {
	shape   algo.Shape
	program *Program
}

type programKey struct {
	algorithm *algo.Algorithm
	kind      plan.Kind
	root      int
}

// mostPrograms bounds the cache of a large group that uses every root in turn.
const mostPrograms = 256

func (p *planner) program(s *call.Signature) *Program {
	shape := algo.Shape{Kind: s.Kind, Root: s.Root, Bytes: s.Count * s.Type.Size(), Uneven: s.Uneven}
	recent := &p.recent[uint64(shape.Bytes+shape.Root+int(shape.Kind)<<20)*0x9e3779b97f4a7c15>>60]
	if recent.shape == shape {
		return recent.program
	}
	recent.shape = shape
	if shape.Bytes > p.maxTile {
		shape.Bytes = max(shape.Bytes, algo.MinOneRoundTile+1) // slots this small rule out OneRound plans
	}
	key := programKey{algo.Choose(p.topology, shape), s.Kind, s.Root}
	if recent.program = p.programs[key]; recent.program == nil {
		if len(p.programs) == mostPrograms {
			clear(p.programs)
		}
		recent.program = p.compile(key.algorithm.Plan(p.topology, s.Kind, s.Root, p.fabric.Rank), s.Kind)
		p.programs[key] = recent.program
		p.chosen(s, recent.program)
	}
	return recent.program
}

func (p *planner) compile(source *plan.Plan, kind plan.Kind) *Program {
	program := &Program{Plan: source, Tile: min(source.Tile, p.maxTile), steps: make([]step, len(source.Steps))}
	for i := range source.Steps {
		s := &program.steps[i]
		s.Step = &source.Steps[i]
		s.folds = kind.Reduces() && (len(s.Src) > 1 || s.Final)
		for _, ref := range s.Src {
			s.partial = append(s.partial, ref.Partial)
			if peer := int(ref.Index); ref.Place == plan.Peer && p.fabric.Local(peer) == nil {
				program.sockets = append(program.sockets, peer)
			}
		}
		if !slices.Contains(s.partial, true) {
			s.partial = nil
		}
		for _, ref := range s.Dst {
			if peer := int(ref.Index); ref.Place != plan.Peer {
				s.stores = append(s.stores, ref)
			} else if local := p.fabric.Local(peer); local != nil {
				s.readers = append(s.readers, local)
			} else {
				s.sockets = append(s.sockets, peer)
				p.fabric.Remote(peer)
			}
		}
		if len(s.readers) == 1 && len(s.sockets) == 0 {
			s.spent = p.localSource(s.Src)
		}
	}
	slices.Sort(program.sockets)
	program.sockets = slices.Compact(program.sockets)
	for _, peer := range program.sockets {
		p.fabric.Remote(peer) // all connections are made at once
	}
	return program
}

func (p *planner) localSource(sources []plan.Ref) *shm.Link {
	for _, ref := range sources {
		if ref.Place == plan.Peer && p.fabric.Local(int(ref.Index)) != nil {
			return p.fabric.Local(int(ref.Index))
		}
	}
	return nil
}
