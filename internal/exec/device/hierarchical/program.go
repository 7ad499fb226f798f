package hierarchical

import (
	"slices"

	"github.com/gompi/gompi/internal/exec/device/kernels"
	"github.com/gompi/gompi/internal/exec/host"
	"github.com/gompi/gompi/internal/planning/plan"
)

const (
	// mostSteps bounds a program, whose steps are all looked at in each visit.
	mostSteps = 1024
	// mostPrograms bounds the cache of a large group that uses every root in turn.
	mostPrograms = 256
	// A ring holds at most deepestRing tiles, or testRing where a test has made them tiny.
	deepestRing, testRing = 64, 2
)

// program is one rank's plan, with a place for every tile that it exchanges.
type program struct {
	steps  []*step
	routes []*route
	tile   int
	// slots is in this rank's workspace, and pinned is in its copier's extra memory.
	slots, pinned rings
}

// rings is memory that is divided into rings of one depth. Round r has place r%depth in each.
type rings struct{ tiles, depth int } // All rings together take so many tiles for each round.

// ring is one of them. Its places are widening tiles long.
type ring struct {
	*rings
	first, widening int
}

func (rs *rings) add(widening int) ring {
	rs.tiles += widening
	return ring{rs, rs.tiles - widening, widening}
}

func (r ring) offset(round, tile int) int { return (r.first*r.depth + round%r.depth*r.widening) * tile }

// step is a plan's step with at most two destinations.
type step struct {
	*plan.Step
	rank, index           int
	folds                 bool
	unrounded             bool // The fold takes or gives a partial result that is wider than its elements.
	sources, destinations []operand
	slot                  ring      // The readers find the result here.
	readers               []*step   // These are steps of other ranks of this host.
	sends, receives       []*stream // These are its tiles on links to other hosts.
	after                 []*step   // These earlier steps use the same block of the caller's, and one of the two writes it.

	// The other fields describe the current call.
	bytes, rounds            int
	postedRounds, doneRounds int
}

// operand is a block of the caller's, or else a ring.
type operand struct {
	plan.Ref
	ring
	pinned bool
	writer *step // It fills a source's ring in the workspace of another rank.
}

func (s *step) reset(bytes, tile int) {
	s.bytes, s.rounds, s.postedRounds, s.doneRounds = bytes, max((bytes+tile-1)/tile, 1), 0, 0
	for _, streams := range [][]*stream{s.sends, s.receives} {
		for _, t := range streams {
			t.movedRounds.Store(0)
		}
	}
}

// lowered gives this rank's program, or nil if it does not fit.
func (p *Path) lowered(source *host.Program, kind plan.Kind) *program {
	if _, known := p.programs[source]; !known {
		if len(p.programs) == mostPrograms {
			clear(p.programs)
		}
		room := room{slots: slotBytes, pinned: len(p.copier.Extra().Bytes), depth: deepestRing}
		if p.lane.SlotBytes > 0 {
			room.depth = testRing
		}
		p.programs[source] = lowerHost(source, kind, p.local, room)[p.lane.Rank]
	}
	return p.programs[source]
}

// room is the bytes that a rank has for its rings, and the most tiles that one may hold.
type room struct{ slots, pinned, depth int }

// lowerHost gives the programs of a host's ranks, with each tile's writer joined to its readers. It
// gives none unless all fit.
func lowerHost(source *host.Program, kind plan.Kind, local []int, room room) map[int]*program {
	programs, unread := map[int]*program{}, map[[2]int][]*step{}
	for _, rank := range local {
		l := lowering{program: &program{tile: source.Tile}, kind: kind, rank: rank, local: local, widening: source.Widening, unread: unread}
		if !l.lower(source.PlanOf(rank), room) {
			return nil
		}
		programs[rank] = l.program
	}
	for rank, p := range programs {
		for _, s := range p.steps {
			for i := range s.sources {
				if o := &s.sources[i]; o.Place == plan.Peer && !o.pinned {
					link := [2]int{int(o.Index), rank}
					o.writer, unread[link] = unread[link][0], unread[link][1:]
					o.ring, o.writer.readers = o.writer.slot, append(o.writer.readers, s)
				}
			}
		}
	}
	return programs
}

// lowering writes one rank's program.
type lowering struct {
	*program
	kind           plan.Kind
	rank, widening int
	local          []int
	unread         map[[2]int][]*step // It lists the steps that send within the host, by writer and reader.
}

func (l *lowering) lower(source *plan.Plan, room room) (fits bool) {
	if source.OneRound || source.Scratch > 0 || len(source.Steps) > mostSteps {
		return false
	}
	for i := range source.Steps {
		s := &source.Steps[i]
		stores := slices.DeleteFunc(slices.Clone(s.Dst), isPeer)
		peers := slices.DeleteFunc(slices.Clone(s.Dst), func(ref plan.Ref) bool { return !isPeer(ref) })
		if len(s.Src) > kernels.MaxSources || len(stores) > 1 {
			return false
		}
		// A fold has two destinations at most, so the peers may have to get a copy of the output.
		if len(stores) == 0 || !slices.ContainsFunc(peers, l.isLocal) || !slices.ContainsFunc(peers, l.isRemote) {
			l.add(s)
		} else {
			l.add(&plan.Step{Src: s.Src, Dst: stores, Block: s.Block, Final: s.Final})
			l.add(&plan.Step{Src: stores, Dst: peers, Block: s.Block})
		}
	}
	l.slots.depth = min(room.slots/max(l.slots.tiles*l.tile, 1), room.depth)
	l.pinned.depth = min(room.pinned/max(l.pinned.tiles*l.tile, 1), room.depth)
	return len(l.steps) <= mostSteps && l.slots.depth > 0 && l.pinned.depth > 0
}

func isPeer(ref plan.Ref) bool { return ref.Place == plan.Peer }

func (l *lowering) isLocal(ref plan.Ref) bool {
	return isPeer(ref) && slices.Contains(l.local, int(ref.Index))
}

func (l *lowering) isRemote(ref plan.Ref) bool { return isPeer(ref) && !l.isLocal(ref) }

func (l *lowering) add(source *plan.Step) {
	s := &step{Step: source, rank: l.rank, index: len(l.steps), folds: l.kind.Reduces() && (len(source.Src) > 1 || source.Final)}
	s.unrounded = s.folds && l.widening > 1 && (source.Src[0].Partial || !source.Final)
	for _, ref := range source.Src {
		o := operand{Ref: ref, pinned: l.isRemote(ref)}
		if o.pinned {
			o.ring = l.pinned.add(l.wideningOf(ref.Partial))
			r, t := l.route(ref), &stream{step: s, ring: o.ring}
			r.in, s.receives = append(r.in, t), append(s.receives, t)
		}
		s.sources = append(s.sources, o)
	}
	var outgoing ring
	for _, ref := range source.Dst {
		switch {
		case l.isLocal(ref):
			if s.slot.rings == nil {
				s.slot = l.slots.add(1)
				s.destinations = append(s.destinations, operand{Ref: ref, ring: s.slot})
			}
			link := [2]int{l.rank, int(ref.Index)}
			l.unread[link] = append(l.unread[link], s)
		case l.isRemote(ref):
			if outgoing.rings == nil {
				outgoing = l.pinned.add(l.wideningOf(s.folds && !source.Final))
				s.destinations = append(s.destinations, operand{Ref: ref, ring: outgoing, pinned: true})
			}
			r, t := l.route(ref), &stream{step: s, ring: outgoing}
			r.out, s.sends = append(r.out, t), append(s.sends, t)
		default:
			s.destinations = append(s.destinations, operand{Ref: ref})
		}
	}
	for _, earlier := range l.steps {
		if l.overlap(earlier.Dst, s.Src) || l.overlap(earlier.Src, s.Dst) || l.overlap(earlier.Dst, s.Dst) {
			s.after = append(s.after, earlier)
		}
	}
	l.steps = append(l.steps, s)
}

func (l *lowering) wideningOf(partial bool) int {
	if partial {
		return l.widening
	}
	return 1
}

func (l *lowering) route(peer plan.Ref) *route {
	i := slices.IndexFunc(l.routes, func(r *route) bool { return r.peer == int(peer.Index) })
	if i < 0 {
		i, l.routes = len(l.routes), append(l.routes, &route{peer: int(peer.Index)})
	}
	return l.routes[i]
}

// overlap reports whether two lists name a block that is the same memory if the call is in place.
func (l *lowering) overlap(as, bs []plan.Ref) bool {
	block := func(ref plan.Ref) int {
		if o := l.kind.Operation(); ref.Place == plan.In && o.In == plan.Share || ref.Place == plan.Out && o.Out == plan.Share {
			return l.rank
		}
		return int(ref.Index)
	}
	return slices.ContainsFunc(as, func(a plan.Ref) bool {
		return !isPeer(a) && slices.ContainsFunc(bs, func(b plan.Ref) bool { return !isPeer(b) && block(a) == block(b) })
	})
}
