package sim

import "github.com/gompi/gompi/internal/planning/plan"

// program is a plan's steps in 16-bit words. The plans of 4,096 ranks can have 50 million steps
// between them, which as plan.Step would take 4 GB.
//
// A step is a word with its block and flags; then, unless it is simple, its run and its numbers of
// sources and destinations; then a word for each of those.
type program []word

// word is a number below indexLimit with three bits of flags. As a plan.Ref it has a place and
// partialBit, and at the start of a step finalBit and simpleBit.
type word uint16

const (
	indexLimit = 1 << 13
	placeShift = 14
	partialBit = 1 << 13
	finalBit   = 1 << 13
	simpleBit  = 1 << 14 // The step has one source, one destination and one block.
)

func (w word) index() int        { return int(w % indexLimit) }
func (w word) place() plan.Place { return plan.Place(w >> placeShift) }
func (w word) partial() bool     { return w&partialBit != 0 }

type step struct {
	src, dst   []word
	block, run int
	final      bool
}

func (s *step) folds() bool { return s.final || len(s.src) > 1 }

func (p program) add(s *plan.Step) program {
	head := word(s.Block)
	if s.Final {
		head |= finalBit
	}
	if len(s.Src) == 1 && len(s.Dst) == 1 && s.Run <= 1 {
		return append(p, head|simpleBit, encode(s.Src[0]), encode(s.Dst[0]))
	}
	p = append(p, head, word(max(s.Run, 1)), word(len(s.Src)), word(len(s.Dst)))
	for _, r := range s.Src {
		p = append(p, encode(r))
	}
	for _, r := range s.Dst {
		p = append(p, encode(r))
	}
	return p
}

func encode(r plan.Ref) word {
	w := word(r.Place)<<placeShift | word(r.Index)
	if r.Partial {
		w |= partialBit
	}
	return w
}

// next decodes the first step into s and returns the rest of the program.
func (p program) next(s *step) program {
	s.block, s.final = p[0].index(), p[0]&finalBit != 0
	if p[0]&simpleBit != 0 {
		s.run, s.src, s.dst = 1, p[1:2], p[2:3]
		return p[3:]
	}
	dst := 4 + int(p[2])
	end := dst + int(p[3])
	s.run, s.src, s.dst = int(p[1]), p[4:dst], p[dst:end]
	return p[end:]
}
