package copier

import (
	"math"

	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/exec/device/kernels"
)

// Fold is a fold of up to kernels.MaxSources sources, in order, with the bits of package reduce.
type Fold struct {
	Sources []Source
	To      [2]uintptr // The second may be 0.
	Bytes   int        // It counts elements of Type.
	Type    dtype.Type
	Op      dtype.Op
	Scale   float64
	Divisor int
	// In an Unrounded fold the partial sources hold fp32, and so do the destinations unless it is Final.
	Unrounded, Final bool
}

// Source is a source of a Fold. A Partial one has been through a fold, and is not scaled again.
type Source struct {
	Address uintptr
	Partial bool
}

// Fold posts a fold. Only the copier's own launches can make one, and not a direct kernel that serves as it.
func (c *Copier) Fold(f *Fold) {
	for i, s := range f.Sources {
		c.post(kernels.Command{
			Kind: kernels.CommandSource, From: s.Address, Bytes: int(math.Float64bits(f.Scale)), Number: uint32(i), Flags: flag(s.Partial, kernels.SourcePartial),
		})
	}
	c.post(kernels.Command{
		Kind: kernels.CommandFold, To: f.To[0], From: f.To[1], Bytes: f.Bytes, Number: uint32(f.Divisor), Type: uint8(f.Type), Op: uint8(f.Op),
		Flags: flag(f.Unrounded, kernels.FoldUnrounded) | flag(f.Final, kernels.FoldFinal),
	})
}

func flag(set bool, bit uint8) uint8 {
	if set {
		return bit
	}
	return 0
}
