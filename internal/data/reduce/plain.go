package reduce

import (
	"unsafe"

	"github.com/gompi/gompi/internal/data/dtype"
)

// blockLen is how many elements plain Go accumulates at a time. A block is read from every source before it is
// written to any destination, which is what lets a destination be a source.
const blockLen = 64

// foldPlain is the portable fold, and the definition that the vector kernels are tested against. It dispatches by
// switch because a call through a function value would move the caller's slices to the heap.
func foldPlain(spec *Spec, dsts, srcs [][]byte) {
	switch spec.Type {
	case dtype.Bool:
		foldBools(spec.Op, dsts, srcs)
	case dtype.Int8:
		foldIntegers[int8](spec, dsts, srcs)
	case dtype.Uint8:
		foldIntegers[uint8](spec, dsts, srcs)
	case dtype.Int16:
		foldIntegers[int16](spec, dsts, srcs)
	case dtype.Uint16:
		foldIntegers[uint16](spec, dsts, srcs)
	case dtype.Int32:
		foldIntegers[int32](spec, dsts, srcs)
	case dtype.Uint32:
		foldIntegers[uint32](spec, dsts, srcs)
	case dtype.Int64:
		foldIntegers[int64](spec, dsts, srcs)
	case dtype.Uint64:
		foldIntegers[uint64](spec, dsts, srcs)
	case dtype.Float8E4M3:
		foldMinifloats[uint8](&float8E4M3, spec, dsts, srcs)
	case dtype.Float8E5M2:
		foldMinifloats[uint8](&float8E5M2, spec, dsts, srcs)
	case dtype.Float16:
		foldMinifloats[uint16](&float16, spec, dsts, srcs)
	case dtype.BFloat16:
		foldMinifloats[uint16](&bfloat16, spec, dsts, srcs)
	case dtype.Float32, dtype.Complex64:
		foldFloats(canonicalNaN32, spec, dsts, srcs)
	case dtype.Float64, dtype.Complex128:
		foldFloats(canonicalNaN64, spec, dsts, srcs)
	}
}

// elements views bytes as numbers. Both amd64 and arm64 load and store them at any alignment.
func elements[T integer | float](b []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b))/unsafe.Sizeof(element))
}

func storeBlock[T integer | float](dsts [][]byte, at int, block []T) {
	for _, dst := range dsts {
		copy(elements[T](dst)[at:], block)
	}
}

// combine applies an arithmetic operator. Go's min and max propagate NaN and order -0 below +0.
func combine[T integer | float](op dtype.Op, acc, src []T) {
	src = src[:len(acc)]
	switch op {
	case dtype.Product:
		for i, x := range src {
			acc[i] *= x
		}
	case dtype.Min:
		for i, x := range src {
			acc[i] = min(acc[i], x)
		}
	case dtype.Max:
		for i, x := range src {
			acc[i] = max(acc[i], x)
		}
	default:
		for i, x := range src {
			acc[i] += x
		}
	}
}
