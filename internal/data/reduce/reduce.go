// Package reduce folds host buffers element by element, with the widest vector instructions that the CPU has.
//
// Every level, and the CUDA kernels, give the same bits:
//
//   - Sources are folded in order: ((s0 op s1) op s2) and so on.
//   - The accumulator has the element's own type, except that fp16, bf16 and fp8 are widened to fp32 and rounded
//     once, at the end, to nearest even. Overflow gives infinity, or NaN for e4m3, which has no infinity.
//   - Each operation is rounded by itself: nothing is contracted to a fused multiply-add. Denormals are kept.
//   - PREMUL_SUM rounds Spec.Scale to the accumulator type, multiplies each source that is not partial by it (both
//     components of a complex number), and sums the rounded products.
//   - AVG is SUM followed, if Spec.Divisor > 1, by a true division in the accumulator type, before narrowing.
//   - Integers wrap in their own type. AVG then truncates towards zero; the divisor may exceed the type's range.
//   - MIN and MAX propagate NaN and order -0 below +0.
//   - Every NaN result, even from a single source, is canonical: sign 0 and all other bits 1, per component.
//   - The complex product of a+bi and c+di is (ac-bd) + (ad+bc)i.
//   - Any nonzero bool byte is true and results are 0 or 1. SUM, MAX and BOR are OR; PRODUCT, MIN and BAND are AND.
package reduce

//go:generate go run -C gen .

import (
	"fmt"

	"github.com/gompi/gompi/internal/data/dtype"
)

// Spec says what a fold computes. Op must support Type.
type Spec struct {
	Type    dtype.Type
	Op      dtype.Op
	Scale   float64 // PREMUL_SUM's factor
	Divisor int     // AVG divides by it if it is above 1
	Partial []bool  // It marks the sources that are partial results, which PREMUL_SUM does not scale again.
}

func (s *Spec) scales(source int) bool {
	return s.Op == dtype.PremulSum && (source >= len(s.Partial) || !s.Partial[source])
}

func (s *Spec) divides() bool { return s.Op == dtype.Avg && s.Divisor > 1 }

// Fold combines one or more sources and writes the result to every destination. All slices have the same length, a
// whole number of elements, and any alignment. A destination may be exactly a source, but overlap none otherwise.
// Fold panics if its arguments break these rules of length or type, and does not allocate.
func Fold(spec *Spec, dsts, srcs [][]byte) { best.Fold(spec, dsts, srcs) }

// Fold is the package's Fold at one of Levels.
func (l Level) Fold(spec *Spec, dsts, srcs [][]byte) {
	// The kernels check nothing, so a caller's mistake must stop here rather than overrun a buffer.
	length := len(srcs[0])
	if !spec.Op.Supports(spec.Type) || length&(spec.Type.Size()-1) != 0 || len(dsts) == 0 ||
		!allOfLength(srcs, length) || !allOfLength(dsts, length) {
		panic(fmt.Sprintf("reduce: cannot fold %v of %v from %v bytes into %v bytes",
			spec.Op, spec.Type, lengths(srcs), lengths(dsts)))
	}
	l.fold(spec, dsts, srcs)
}

func allOfLength(slices [][]byte, length int) bool {
	for _, s := range slices {
		if len(s) != length {
			return false
		}
	}
	return true
}

func lengths(slices [][]byte) []int {
	all := make([]int, len(slices))
	for i, s := range slices {
		all[i] = len(s)
	}
	return all
}
