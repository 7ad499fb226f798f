package host

import (
	"slices"

	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/reduce"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/linkset"
	"github.com/gompi/gompi/internal/link/shm"
	"github.com/gompi/gompi/internal/planning/algo"
	"github.com/gompi/gompi/internal/planning/plan"
)

// Program is a plan with its peers sorted by the kind of their link.
type Program struct {
	Plan *plan.Plan
	// PlanOf writes any rank's plan for the same calls.
	PlanOf func(rank int) *plan.Plan
	// Tile is the bytes of each block that one round handles, the same on all ranks.
	Tile int
	// Widening is how many times its size a partial result takes on a link.
	Widening int
	steps    []step
	// localSenders and remoteSenders are the ranks whose tiles it takes, on this host and on others.
	localSenders, remoteSenders []int
}

// step is a plan's step with its destinations sorted by where they are.
type step struct {
	*plan.Step
	stores        []plan.Ref  // These are in this rank's memory.
	readers       []*shm.Link // These are on this host.
	remoteReaders []int       // These are on other hosts.
	partial       []bool
	// spent is a source on this host whose tile the result may overwrite, on its way to one reader.
	spent     *shm.Link
	spentRank int
	// folds is false for a plain copy.
	folds bool
	// receivesOnly marks a copy from one peer to one block, which a link can make by itself.
	receivesOnly bool
}

// planner finds the program for a call, from caches where it can.
type planner struct {
	links    *linkset.Set
	topology *algo.Topology
	order    algo.Order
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
	widening  int
}

// mostPrograms bounds the cache of a large group that uses every root in turn.
const mostPrograms = 256

func (p *planner) program(s *call.Signature) *Program {
	shape := algo.Shape{Kind: s.Kind, Root: s.Root, Bytes: s.Count * s.Type.Size(), Uneven: s.Uneven, Order: p.order, Widening: 1}
	if s.Kind.Reduces() && p.topology.Hosts() > 1 {
		if shape.Widening = reduce.Widening(s.Type, s.Op); reduce.Associative(s.Type, s.Op) {
			shape.Order = algo.AnyOrder // Every order gives the bits of the one that was asked for.
		}
	}
	recent := &p.recent[uint64(shape.Bytes+shape.Root+int(shape.Kind)<<20)*0x9e3779b97f4a7c15>>60]
	if recent.shape == shape {
		return recent.program
	}
	recent.shape = shape
	if shape.Bytes > p.maxTile {
		shape.Bytes = max(shape.Bytes, algo.MinOneRoundTile+1) // Slots this small rule out OneRound plans.
	}
	key := programKey{algo.Choose(p.topology, shape), s.Kind, s.Root, shape.Widening}
	if recent.program = p.programs[key]; recent.program == nil {
		if len(p.programs) == mostPrograms {
			clear(p.programs)
		}
		recent.program = p.compile(key)
		p.programs[key] = recent.program
		p.chosen(s, recent.program)
	}
	return recent.program
}

func (p *planner) compile(key programKey) *Program {
	planOf := func(rank int) *plan.Plan { return key.algorithm.Plan(p.topology, key.kind, key.root, rank) }
	source := planOf(p.links.Rank)
	program := &Program{Plan: source, PlanOf: planOf, Widening: 1, steps: make([]step, len(source.Steps))}
	if source.Unrounded {
		program.Widening = key.widening
	}
	program.Tile = min(source.Tile, p.maxTile, link.MaxTile/program.Widening)
	var senders []int
	for i := range source.Steps {
		program.steps[i] = p.compileStep(&source.Steps[i], key.kind)
		for _, ref := range source.Steps[i].Src {
			if ref.Place == plan.Peer {
				senders = append(senders, int(ref.Index))
			}
		}
	}
	slices.Sort(senders)
	for _, peer := range slices.Compact(senders) {
		if p.links.Local(peer) != nil {
			program.localSenders = append(program.localSenders, peer)
		} else {
			program.remoteSenders = append(program.remoteSenders, peer)
			p.links.Remote(peer) // All of a plan's connections are made at once.
		}
	}
	return program
}

func (p *planner) compileStep(source *plan.Step, kind plan.Kind) step {
	s := step{Step: source, folds: kind.Reduces() && (len(source.Src) > 1 || source.Final)}
	if slices.ContainsFunc(s.Src, func(ref plan.Ref) bool { return ref.Partial }) {
		for _, ref := range s.Src {
			s.partial = append(s.partial, ref.Partial)
		}
	}
	for _, ref := range s.Dst {
		if peer := int(ref.Index); ref.Place != plan.Peer {
			s.stores = append(s.stores, ref)
		} else if local := p.links.Local(peer); local != nil {
			s.readers = append(s.readers, local)
		} else {
			s.remoteReaders = append(s.remoteReaders, peer)
			p.links.Remote(peer)
		}
	}
	s.receivesOnly = len(s.Src) == 1 && s.Src[0].Place == plan.Peer && len(s.Dst) == 1 && len(s.stores) == 1 && !s.folds
	isLocal := func(ref plan.Ref) bool { return ref.Place == plan.Peer && p.links.Local(int(ref.Index)) != nil }
	if i := slices.IndexFunc(s.Src, isLocal); i >= 0 && len(s.readers) == 1 && len(s.remoteReaders) == 0 {
		s.spentRank = int(s.Src[i].Index)
		s.spent = p.links.Local(s.spentRank)
	}
	return s
}
