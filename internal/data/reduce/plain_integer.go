package reduce

import "github.com/gompi/gompi/internal/data/dtype"

type integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

func foldIntegers[T integer](spec *Spec, dsts, srcs [][]byte) {
	var block [blockLen]T
	first := elements[T](srcs[0])
	for at := 0; at < len(first); at += blockLen {
		acc := block[:copy(block[:], first[at:])]
		for _, src := range srcs[1:] {
			combineIntegers(spec.Op, acc, elements[T](src)[at:])
		}
		if spec.divides() {
			divideIntegers(acc, spec.Divisor)
		}
		storeBlock(dsts, at, acc)
	}
}

func combineIntegers[T integer](op dtype.Op, acc, src []T) {
	src = src[:len(acc)]
	switch op {
	case dtype.BitAnd:
		for i, x := range src {
			acc[i] &= x
		}
	case dtype.BitOr:
		for i, x := range src {
			acc[i] |= x
		}
	case dtype.BitXor:
		for i, x := range src {
			acc[i] ^= x
		}
	default:
		combine(op, acc, src)
	}
}

// divideIntegers works in 64 bits because the divisor may not fit in T.
func divideIntegers[T integer](acc []T, divisor int) {
	for i, x := range acc {
		if signed := ^T(0) < 0; signed {
			acc[i] = T(int64(x) / int64(divisor))
		} else {
			acc[i] = T(uint64(x) / uint64(divisor))
		}
	}
}

func foldBools(op dtype.Op, dsts, srcs [][]byte) {
	op = logical(op)
	var block, operand [blockLen]uint8
	for at := 0; at < len(srcs[0]); at += blockLen {
		acc := truthValues(&block, srcs[0][at:])
		for _, src := range srcs[1:] {
			combineIntegers(op, acc, truthValues(&operand, src[at:]))
		}
		storeBlock(dsts, at, acc)
	}
}

// logical is the bitwise operator that op stands for on bools.
func logical(op dtype.Op) dtype.Op {
	switch op {
	case dtype.Sum, dtype.Max:
		return dtype.BitOr
	case dtype.Product, dtype.Min:
		return dtype.BitAnd
	default:
		return op
	}
}

func truthValues(block *[blockLen]uint8, src []byte) []uint8 {
	values := block[:min(blockLen, len(src))]
	for i := range values {
		values[i] = uint8((uint(src[i]) + 0xff) >> 8)
	}
	return values
}
