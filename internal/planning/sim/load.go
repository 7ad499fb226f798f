package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gompi/gompi/internal/planning/plan"
)

var placeNames = [...]string{plan.In: "In", plan.Out: "Out", plan.Scratch: "Scratch", plan.Peer: "Peer"}

// shared is the fields that all ranks' plans must agree on.
type shared struct {
	Algorithm           string
	Parts, Width        int
	OneRound, Unrounded bool
}

// load checks what can be seen in one rank's plan alone, and keeps its steps.
func (m *machine) load(rank int, p *plan.Plan) (Usage, error) {
	fields := shared{Algorithm: p.Algorithm, Parts: p.Parts, Width: p.Width, OneRound: p.OneRound, Unrounded: p.Unrounded}
	if rank == 0 {
		m.shared = fields
	}
	switch {
	case fields != m.shared:
		return Usage{}, fmt.Errorf("has %+v, but rank 0 has %+v", fields, m.shared)
	case p.Parts < 1 || p.Parts > indexLimit || p.Parts > 1 && !m.Kind.WholeBuffer():
		return Usage{}, fmt.Errorf("%v cannot have %d parts", m.Kind, p.Parts)
	case p.Scratch < 0 || p.Scratch > indexLimit:
		return Usage{}, fmt.Errorf("cannot simulate %d scratch blocks", p.Scratch)
	}
	in, out := m.buffers(rank)
	l := loader{
		machine: m, rank: rank, peers: make([]peerUse, m.size),
		limits: [...]int{plan.In: in, plan.Out: out, plan.Scratch: p.Scratch, plan.Peer: m.size},
	}
	m.draft = m.draft[:0]
	for i := range p.Steps {
		if err := l.checkStep(&p.Steps[i]); err != nil {
			return Usage{}, fmt.Errorf("step %d: %w", i, err)
		}
		m.draft = m.draft.add(&p.Steps[i])
	}
	steps := slices.Clone(m.draft)
	m.ranks[rank] = process{
		rank: rank, steps: steps, todo: steps, waitsFor: nobody,
		out: make([]symbol, out), scratch: make([]symbol, p.Scratch),
	}
	usage := l.usage(p)
	if usage.Width > p.Width {
		return usage, fmt.Errorf("stages %d tiles, but Width is %d", usage.Width, p.Width)
	}
	return usage, nil
}

type loader struct {
	*machine
	rank   int
	limits [4]int // It is indexed by place.
	peers  []peerUse
	list   int32 // It counts the lists of sources and destinations, from 1.
}

type peerUse struct {
	lastList int32
	staged   bool
}

func (l *loader) checkStep(s *plan.Step) error {
	run := max(int(s.Run), 1)
	switch {
	case len(s.Src) == 0:
		return errors.New("has no source")
	case len(s.Dst) == 0 && l.Kind != plan.Barrier:
		return errors.New("has no destination")
	case s.Block < 0 || int(s.Block) >= l.tableLength():
		return fmt.Errorf("block %d is not in the call's table", s.Block)
	case run > 1 && !l.shared.OneRound:
		return errors.New("has a Run, but the plan is not OneRound")
	case run > l.blocks():
		return fmt.Errorf("a run of %d blocks is longer than the call", run)
	case !l.Kind.Reduces() && (s.Final || len(s.Src) > 1 && l.Kind != plan.Barrier):
		return fmt.Errorf("folds, but %v has no operator", l.Kind)
	}
	// TCP receives straight into memory only for a plain copy to one place.
	straight := len(s.Src) == 1 && !s.Final && len(s.Dst) == 1 && s.Dst[0].Place != plan.Peer
	if err := l.checkRefs(s.Src, run, !straight); err != nil {
		return err
	}
	for _, r := range s.Dst {
		if r.Place == plan.In {
			return errors.New("writes In")
		}
		remote := r.Place == plan.Peer && int(r.Index) < l.size && l.Hosts[r.Index] != l.Hosts[l.rank]
		if l.shared.Unrounded && len(s.Src) > 1 && !s.Final && !remote {
			return errors.New("keeps an unrounded result on its host, where there is no room for one")
		}
	}
	return l.checkRefs(s.Dst, run, false)
}

func (l *loader) checkRefs(refs []plan.Ref, run int, staged bool) error {
	l.list++
	for _, r := range refs {
		if r.Place > plan.Peer {
			return fmt.Errorf("place %d is unknown", r.Place)
		}
		end := int(r.Index) + run
		if r.Place == plan.Peer {
			end = int(r.Index) + 1
		}
		if r.Index < 0 || end > l.limits[r.Place] {
			return fmt.Errorf("%s %d is out of range: there are %d", placeNames[r.Place], end-1, l.limits[r.Place])
		}
		if r.Place != plan.Peer {
			continue
		}
		use := &l.peers[r.Index]
		if int(r.Index) == l.rank || use.lastList == l.list {
			return fmt.Errorf("peer %d is the rank itself or is named twice", r.Index)
		}
		use.lastList, use.staged = l.list, use.staged || staged
	}
	return nil
}

func (l *loader) usage(p *plan.Plan) Usage {
	u := Usage{Width: p.Scratch}
	if p.OneRound { // All the call's blocks fit in one tile.
		u.Width = (p.Scratch + l.blocks() - 1) / l.blocks()
	}
	for peer, use := range l.peers {
		if use.lastList == 0 || l.Hosts[peer] == l.Hosts[l.rank] {
			continue
		}
		u.Connections++
		if use.staged {
			u.Width += plan.Depth
		}
	}
	return u
}
