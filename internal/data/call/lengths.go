package call

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/planning/plan"
)

var errorf = fmt.Errorf

func (c *Call) checkLengths(rank, size int) error {
	o := c.Kind.Operation()
	takesIn, takesOut := o.In == plan.Blocks, o.Out == plan.Blocks
	if c.InCounts != nil && !takesIn {
		return errorf("the input cannot be cut by counts")
	}
	if c.OutCounts != nil && !takesOut {
		return errorf("the output cannot be cut by counts")
	}
	switch {
	case takesIn && takesOut:
		return c.checkExchange(rank, size)
	case takesIn:
		return c.checkShares(&c.In, &c.Out, &c.InCounts, "input", "output", rank, size)
	case takesOut:
		return c.checkShares(&c.Out, &c.In, &c.OutCounts, "output", "input", rank, size)
	}
	if c.In.Present() && c.Out.Present() && c.In.Bytes() != c.Out.Bytes() {
		return errorf("the input has %d elements but the output has %d", c.In.Len(), c.Out.Len())
	}
	if c.In.Present() {
		c.Count = c.In.Len()
	} else {
		c.Count = c.Out.Len()
	}
	return nil
}

// checkShares covers the operations in which each rank has one block of a whole.
func (c *Call) checkShares(whole, share *buffer.Buffer, counts *[]int, wholeName, shareName string, rank, size int) error {
	if *counts == nil {
		c.Count = share.Len() * size
		if whole.Present() && whole.Len() != c.Count {
			return errorf("the %s has %d elements, but %d ranks with %d each make %d", wholeName, whole.Len(), size, share.Len(), c.Count)
		}
		return nil
	}
	var err error
	if c.Count, err = sumCounts(*counts, whole, wholeName, size); err != nil {
		return err
	}
	if (*counts)[rank] != share.Len() {
		return errorf("the %s has %d elements, but the counts %v give this rank %d", shareName, share.Len(), *counts, (*counts)[rank])
	}
	if slices.Min(*counts) == slices.Max(*counts) {
		*counts = nil
	} else {
		c.noteCounts(*counts)
	}
	return nil
}

func (c *Call) checkExchange(rank, size int) error {
	if c.InCounts == nil && c.OutCounts == nil {
		c.Count = c.In.Len()
		if c.Count != c.Out.Len() || c.Count%size != 0 {
			return errorf("an input of %d elements and an output of %d are not the same %d equal blocks", c.Count, c.Out.Len(), size)
		}
		return nil
	}
	_, inErr := sumCounts(c.InCounts, &c.In, "input", size)
	_, outErr := sumCounts(c.OutCounts, &c.Out, "output", size)
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if c.InCounts[rank] != c.OutCounts[rank] {
		return errorf("this rank sends itself %d elements but expects %d", c.InCounts[rank], c.OutCounts[rank])
	}
	// No rank knows the others' counts, so they are compared link by link as the data arrives.
	c.Uneven = true
	return nil
}

func sumCounts(counts []int, whole *buffer.Buffer, name string, size int) (int, error) {
	if len(counts) != size {
		return 0, errorf("the %s has %d counts for %d ranks", name, len(counts), size)
	}
	sum := 0
	for rank, count := range counts {
		if count < 0 || count > math.MaxInt>>20 {
			return 0, errorf("the %s count for rank %d is %d", name, rank, count)
		}
		sum += count
	}
	if whole.Present() && sum != whole.Len() {
		return 0, errorf("the %s has %d elements, but its counts %v add up to %d", name, whole.Len(), counts, sum)
	}
	return sum, nil
}

// checkOverlap lets two ranges share memory only where one of the in-place forms puts the same
// element in both.
func (c *Call) checkOverlap(rank int) error {
	if c.In.Pieces() <= 1 && c.Out.Pieces() <= 1 {
		if c.In.Pieces() == 0 || c.Out.Pieces() == 0 {
			return nil
		}
		return c.checkPair(spanOf(&c.In, 0, 0, false), spanOf(&c.Out, 0, 0, true), rank)
	}
	spans := appendSpans(appendSpans(nil, &c.In, false), &c.Out, true)
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for i, a := range spans {
		for _, b := range spans[i+1:] {
			if b.start >= a.end {
				break
			}
			if err := c.checkPair(a, b, rank); err != nil {
				return err
			}
		}
	}
	return nil
}

// span is one piece's addresses, and its offset within its buffer.
type span struct {
	start, end uintptr
	offset     int
	written    bool
}

func spanOf(b *buffer.Buffer, piece, offset int, written bool) span {
	address, bytes := b.Piece(piece)
	return span{address, address + uintptr(bytes), offset, written}
}

func appendSpans(spans []span, b *buffer.Buffer, written bool) []span {
	offset := 0
	for piece := range b.Pieces() {
		s := spanOf(b, piece, offset, written)
		spans = append(spans, s)
		offset += int(s.end - s.start)
	}
	return spans
}

func (c *Call) checkPair(in, out span, rank int) error {
	if in.end <= out.start || out.end <= in.start || !in.written && !out.written {
		return nil
	}
	if in.written && out.written {
		return errorf("two parts of the output overlap")
	}
	if in.written {
		in, out = out, in
	}
	shift := (out.offset - int(out.start)) - (in.offset - int(in.start))
	switch o := c.Kind.Operation(); {
	case o.In == plan.Share:
		shift -= c.ownOffset(c.OutCounts, &c.In, rank)
	case o.Out == plan.Share:
		shift += c.ownOffset(c.InCounts, &c.Out, rank)
	case o.In == plan.Blocks:
		if !slices.Equal(c.InCounts, c.OutCounts) {
			return errorf("the input and the output overlap but are cut differently")
		}
	}
	if shift != 0 {
		return errorf("the input and the output overlap, and not as the in-place form has it")
	}
	return nil
}

func (c *Call) ownOffset(counts []int, share *buffer.Buffer, rank int) int {
	if counts == nil {
		return rank * share.Bytes()
	}
	before := 0
	for _, count := range counts[:rank] {
		before += count
	}
	return before * c.Type.Size()
}
