package membership

import (
	"iter"
	"math/bits"
	"slices"
)

// Set is a set of ranks. The zero value is empty. No exported method changes its receiver, so sets may be shared.
type Set []uint64

// SetOf makes a set of ranks.
func SetOf(ranks ...int) (s Set) {
	for _, rank := range ranks {
		s.add(rank)
	}
	return s
}

// add and remove are only for a set that is not shared yet.
func (s *Set) add(rank int) {
	for len(*s) <= rank/64 {
		*s = append(*s, 0)
	}
	(*s)[rank/64] |= 1 << (rank % 64)
}

func (s Set) remove(rank int) {
	if s.Has(rank) {
		s[rank/64] &^= 1 << (rank % 64)
	}
}

func (s Set) word(i int) uint64 {
	if i < len(s) {
		return s[i]
	}
	return 0
}

// Has reports whether rank is in the set.
func (s Set) Has(rank int) bool { return s.word(rank/64)>>(rank%64)&1 != 0 }

// Len is the number of ranks.
func (s Set) Len() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// All yields the ranks in ascending order.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(64*i + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// Ranks lists the ranks in ascending order.
func (s Set) Ranks() []int { return slices.Collect(s.All()) }

func (s Set) with(rank int) Set {
	s = slices.Clone(s)
	s.add(rank)
	return s
}

func (s Set) combine(t Set, op func(a, b uint64) uint64) Set {
	result := make(Set, max(len(s), len(t)))
	for i := range result {
		result[i] = op(s.word(i), t.word(i))
	}
	for len(result) > 0 && result[len(result)-1] == 0 {
		result = result[:len(result)-1]
	}
	return result
}

func (s Set) union(t Set) Set  { return s.combine(t, func(a, b uint64) uint64 { return a | b }) }
func (s Set) within(t Set) Set { return s.combine(t, func(a, b uint64) uint64 { return a & b }) }
func (s Set) minus(t Set) Set  { return s.combine(t, func(a, b uint64) uint64 { return a &^ b }) }

// better orders groups: the larger one wins, and then the one with the lowest rank that the other lacks.
func (s Set) better(t Set) bool {
	if s.Len() != t.Len() {
		return s.Len() > t.Len()
	}
	for i, word := range s {
		if differing := word ^ t.word(i); differing != 0 {
			return word&differing&-differing != 0
		}
	}
	return false
}
