package sim

import (
	"errors"
	"fmt"
	"slices"
)

// symbol stands for one tile of one block.
type symbol struct {
	value value
	block uint16
	round uint8
	// parcel marks, in a link, a tile with more to it than one symbol: value is then its key in
	// machine.parcels.
	parcel bool
}

// value is an index of values.folds. The first are the ranks' raw contributions.
type value int32

const unwritten value = 0

func raw(rank int) value  { return value(rank + 1) }
func (v value) rank() int { return int(v) - 1 }

// fold describes a value by 64-bit fingerprints, so that its size does not grow with the ranks.
type fold struct {
	sum   uint64 // It adds up the contributions' random weights, whatever their order.
	tree  uint64 // It depends on their order and grouping.
	count int32
	final bool
}

func (f *fold) add(src fold) {
	f.sum += src.sum
	f.tree = mix(mix(f.tree) ^ src.tree)
	f.count += src.count
}

// mix scrambles x by rounds of multiplying and shifting.
func mix(x uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15 // 2^64 over the golden ratio
	for range 3 {
		x = (x + 1) * odd
		x ^= x >> 31
	}
	return x
}

// values holds every value that a simulation makes.
type values struct {
	size      int
	folds     []fold
	rankOrder []fold // Entry n folds the first n raw contributions in one step.
}

func newValues(size int) values {
	v := values{size: size, folds: make([]fold, size+1), rankOrder: make([]fold, size+1)}
	for rank := range size {
		weight := mix(uint64(rank))
		v.folds[raw(rank)] = fold{sum: weight, tree: weight, count: 1}
		v.rankOrder[rank+1] = v.rankOrder[rank]
		v.rankOrder[rank+1].add(v.folds[raw(rank)])
	}
	return v
}

// fold returns the value that s makes of its operands. A Final one needs so many contributors.
func (v *values) fold(s *step, operands []symbol, unrounded bool, contributors int) (value, error) {
	result := fold{final: s.final}
	for i, operand := range operands {
		src := v.folds[operand.value]
		switch folded := int(operand.value) > v.size; {
		case operand.block != operands[0].block:
			return 0, fmt.Errorf("folds block %d into block %d", operand.block, operands[0].block)
		case src.final:
			return 0, errors.New("folds the result of a Final fold again")
		case s.src[i].partial() != folded:
			return 0, fmt.Errorf("source %d should have Partial %t", i, folded)
		}
		if unrounded && i == 0 && s.src[0].partial() {
			result.sum, result.tree, result.count = src.sum, src.tree, src.count
		} else {
			result.add(src)
		}
	}
	if want := v.rankOrder[contributors]; s.final && (result.count != want.count || result.sum != want.sum) {
		return 0, fmt.Errorf("is Final, but its %d contributions are not one from each of %d ranks", result.count, contributors)
	}
	if result != v.folds[len(v.folds)-1] { // The blocks of a run share one.
		if len(v.folds) == cap(v.folds) {
			v.folds = slices.Grow(v.folds, len(v.folds))
		}
		v.folds = append(v.folds, result)
	}
	return value(len(v.folds) - 1), nil
}
