package device

import (
	"slices"

	"github.com/gompi/gompi/internal/planning/algo"
	"github.com/gompi/gompi/internal/planning/plan"
)

// lowered is a flat plan in the kernel's terms, but for lengths and offsets.
type lowered struct {
	plan     *plan.Plan
	steps    []loweredStep
	barriers int // in each round
	slots    int // the most tiles that any rank stages in one stage
}

type loweredStep struct {
	params            stepParams
	inBlock, outBlock int
}

type loweredKey struct {
	kind  plan.Kind
	root  int
	split bool
}

// staged says where and when a tile that one rank sends to another is staged.
type staged struct{ phase, slot uint8 }

// lower walks all ranks' plans together, to learn the phase of each step and the slot in which
// each tile will lie.
func lower(key loweredKey, size, rank int) *lowered {
	l := &lowered{barriers: 1, slots: 1}
	plans := make([]*plan.Plan, size)
	for r := range plans {
		plans[r] = algo.Flat(key.kind, size, key.root, r, key.split)
	}
	l.plan = plans[rank]
	var (
		links [MaxRanks][MaxRanks][]staged // by writer and reader
		next  [MaxRanks]int                // each rank's step
		taken [MaxRanks][3]uint8           // slots, by rank and phase
	)
	for moved := true; moved; {
		moved = false
		for r, p := range plans {
			for ; next[r] < len(p.Steps); next[r]++ {
				step := &p.Steps[next[r]]
				if slices.ContainsFunc(step.Src, func(ref plan.Ref) bool { return ref.Place == plan.Peer && len(links[ref.Index][r]) == 0 }) {
					break
				}
				s := lowerStep(step, r, &links, &taken[r])
				if key.kind.Reduces() && step.Final {
					s.params.flags |= stepFolds
				}
				if r == rank {
					l.steps = append(l.steps, s)
				}
				l.barriers, l.slots, moved = max(l.barriers, int(s.params.phase)), max(l.slots, int(taken[r][s.params.phase])), true
			}
		}
	}
	return l
}

func lowerStep(step *plan.Step, rank int, links *[MaxRanks][MaxRanks][]staged, taken *[3]uint8) (s loweredStep) {
	p := &s.params
	for _, ref := range step.Src {
		switch ref.Place {
		case plan.In:
			p.sources |= 1 << rank
			s.inBlock = int(ref.Index)
		case plan.Peer:
			link := &links[ref.Index][rank]
			p.sources |= 1 << ref.Index
			p.slots |= uint64((*link)[0].slot) << (4 * ref.Index)
			p.phase = (*link)[0].phase + 1
			*link = (*link)[1:]
		default:
			panic("gompi: a flat plan reads its output or scratch")
		}
	}
	p.slot = taken[p.phase]
	for _, ref := range step.Dst {
		if ref.Place == plan.Out {
			p.flags |= stepToOut
			s.outBlock = int(ref.Index)
			continue
		}
		p.flags |= stepToSlot
		p.reader = uint8(ref.Index)
		links[rank][ref.Index] = append(links[rank][ref.Index], staged{p.phase, p.slot})
		taken[p.phase] = p.slot + 1
	}
	return s
}
