package reduce

import (
	"math"

	"github.com/gompi/gompi/internal/data/dtype"
)

type float interface{ float32 | float64 }

var (
	canonicalNaN32 = math.Float32frombits(math.MaxInt32)
	canonicalNaN64 = math.Float64frombits(math.MaxInt64)
)

// foldFloats folds real numbers, and complex numbers as pairs of them.
func foldFloats[F float](canonicalNaN F, spec *Spec, dsts, srcs [][]byte) {
	var block [blockLen]F
	count := len(elements[F](srcs[0]))
	for at := 0; at < count; at += blockLen {
		acc := block[:min(blockLen, count-at)]
		for i, src := range srcs {
			accumulate(spec, i, acc, elements[F](src)[at:])
		}
		average(spec, acc)
		for i, x := range acc {
			if math.IsNaN(float64(x)) {
				acc[i] = canonicalNaN
			}
		}
		storeBlock(dsts, at, acc)
	}
}

func foldMinifloats[Bits uint8 | uint16](format *minifloat, spec *Spec, dsts, srcs [][]byte) {
	var block, operand [blockLen]float32
	var result [blockLen]Bits
	count := len(elements[Bits](srcs[0]))
	for at := 0; at < count; at += blockLen {
		acc := block[:min(blockLen, count-at)]
		for i, src := range srcs {
			widen(format, operand[:], elements[Bits](src)[at:at+len(acc)])
			accumulate(spec, i, acc, operand[:])
		}
		average(spec, acc)
		narrow(format, result[:], acc)
		storeBlock(dsts, at, result[:len(acc)])
	}
}

// accumulate folds the source with the given index into acc. The conversions of products are not redundant: they
// forbid the compiler to fuse a multiplication with the addition after it.
func accumulate[F float](spec *Spec, source int, acc, src []F) {
	src = src[:len(acc)]
	scale := F(spec.Scale)
	switch scaled := spec.scales(source); {
	case source == 0 && scaled:
		for i, x := range src {
			acc[i] = x * scale
		}
	case source == 0:
		copy(acc, src)
	case scaled:
		for i, x := range src {
			acc[i] += F(x * scale)
		}
	case spec.Op == dtype.Product && spec.Type.Complex():
		for i := 1; i < len(acc); i += 2 {
			a, b, c, d := acc[i-1], acc[i], src[i-1], src[i]
			acc[i-1], acc[i] = F(a*c)-F(b*d), F(a*d)+F(b*c)
		}
	default:
		combine(spec.Op, acc, src)
	}
}

func average[F float](spec *Spec, acc []F) {
	if !spec.divides() {
		return
	}
	divisor := F(spec.Divisor)
	for i := range acc {
		acc[i] /= divisor
	}
}
