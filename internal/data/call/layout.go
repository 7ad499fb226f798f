package call

import "github.com/gompi/gompi/internal/planning/plan"

// partAlign keeps the blocks of one buffer on cache lines of their own.
const partAlign = 64

// Cuts is where the blocks of one buffer begin, in bytes.
type Cuts struct {
	Blocks  int
	stride  int
	total   int
	offsets []int // It is empty if the blocks are even.
}

// EvenCuts is blocks of stride bytes each.
func EvenCuts(blocks, stride int) Cuts {
	return Cuts{Blocks: blocks, stride: stride, total: blocks * stride}
}

// Offset is the start of a block, or for Blocks the end of the last.
func (c *Cuts) Offset(block int) int {
	if len(c.offsets) > 0 {
		return c.offsets[block]
	}
	return min(block*c.stride, c.total)
}

// Length is the bytes of run blocks from block on.
func (c *Cuts) Length(block, run int) int { return c.Offset(block+run) - c.Offset(block) }

// set cuts total bytes by counts if there are any, and otherwise every stride bytes.
func (c *Cuts) set(blocks, stride, total int, counts []int, width int) (longest int) {
	c.Blocks, c.stride, c.total, c.offsets = blocks, stride, total, c.offsets[:0]
	if counts == nil {
		return min(stride, total)
	}
	offset := 0
	for _, count := range counts {
		c.offsets = append(c.offsets, offset)
		offset += count * width
		longest = max(longest, count*width)
	}
	c.offsets = append(c.offsets, offset)
	return longest
}

// Layout is a call's table of blocks, as plan.Step describes it.
type Layout struct {
	In, Out Cuts
	// Longest is the bytes of the longest block.
	Longest int
	// outFrom is the first block number that refers to Out, at index block-outFrom.
	outFrom int
}

// Set lays out c for a group of size ranks and a plan with the given Parts. It reuses l's memory.
func (l *Layout) Set(c *Call, size, parts int) {
	width := c.Type.Size()
	total := c.Count * width
	l.outFrom = size * 2
	switch o := c.Kind.Operation(); {
	case o.In == plan.Share:
		l.In.set(1, c.In.Bytes(), c.In.Bytes(), nil, 0)
		l.Longest, l.outFrom = l.Out.set(size, total/size, total, c.OutCounts, width), 0
	case o.Out == plan.Share:
		l.Out.set(1, c.Out.Bytes(), c.Out.Bytes(), nil, 0)
		l.Longest = l.In.set(size, total/size, total, c.InCounts, width)
	case o.In == plan.Blocks:
		l.Longest = max(l.In.set(size, total/size, total, c.InCounts, width), l.Out.set(size, total/size, total, c.OutCounts, width))
		l.outFrom = size
	default:
		stride := total
		if parts > 1 {
			stride = ((total+parts-1)/parts + partAlign - 1) &^ (partAlign - 1)
		}
		l.In.set(parts, stride, total, nil, 0)
		l.Longest, l.outFrom = l.Out.set(parts, stride, total, nil, 0), 0
	}
}

// Length is the bytes that a step covers over all rounds.
func (l *Layout) Length(step *plan.Step) int {
	block, run := int(step.Block), max(int(step.Run), 1)
	if block >= l.outFrom {
		return l.Out.Length(block-l.outFrom, run)
	}
	return l.In.Length(block, run)
}

// Rounds is the number of rounds with tiles of this size. Even an empty call has one.
func (l *Layout) Rounds(tile int) int {
	if l.Longest <= tile {
		return 1
	}
	return (l.Longest + tile - 1) / tile
}
