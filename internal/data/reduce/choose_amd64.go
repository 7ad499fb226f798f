package reduce

import "github.com/gompi/gompi/internal/data/dtype"

// typeKernels are the kernels of one element type. Whatever has none is folded in plain Go: fp8, complex products
// and integer averages.
type typeKernels struct {
	byOp        [dtype.BitXor + 1]kernel // AVG's is the one that divides
	sumMultiply kernel
	sumPair     kernel
}

var kernelTable = [dtype.Float8E5M2 + 1]typeKernels{
	dtype.Bool: {byOp: [...]kernel{
		dtype.Sum: orBool, dtype.Max: orBool, dtype.BitOr: orBool,
		dtype.Product: andBool, dtype.Min: andBool, dtype.BitAnd: andBool, dtype.BitXor: xorBool,
	}},
	dtype.Int8:   integerKernels(sumInt8, productInt8, minInt8, maxInt8),
	dtype.Uint8:  integerKernels(sumInt8, productInt8, minUint8, maxUint8),
	dtype.Int16:  integerKernels(sumInt16, productInt16, minInt16, maxInt16),
	dtype.Uint16: integerKernels(sumInt16, productInt16, minUint16, maxUint16),
	dtype.Int32:  integerKernels(sumInt32, productInt32, minInt32, maxInt32),
	dtype.Uint32: integerKernels(sumInt32, productInt32, minUint32, maxUint32),
	dtype.Int64:  integerKernels(sumInt64, productInt64, minInt64, maxInt64),
	dtype.Uint64: integerKernels(sumInt64, productInt64, minUint64, maxUint64),
	dtype.Float16: floatKernels(sumFloat16, productFloat16, minFloat16, maxFloat16,
		premulSumFloat16, sumDivideFloat16, sumMultiplyFloat16, sumPairFloat16),
	dtype.BFloat16: floatKernels(sumBFloat16, productBFloat16, minBFloat16, maxBFloat16,
		premulSumBFloat16, sumDivideBFloat16, sumMultiplyBFloat16, sumPairBFloat16),
	dtype.Float32: floatKernels(sumFloat32, productFloat32, minFloat32, maxFloat32,
		premulSumFloat32, sumDivideFloat32, sumMultiplyFloat32, sumPairFloat32),
	dtype.Float64: floatKernels(sumFloat64, productFloat64, minFloat64, maxFloat64,
		premulSumFloat64, sumDivideFloat64, sumMultiplyFloat64, sumPairFloat64),
	dtype.Complex64: floatKernels(sumFloat32, noKernel, noKernel, noKernel,
		premulSumFloat32, sumDivideFloat32, sumMultiplyFloat32, sumPairFloat32),
	dtype.Complex128: floatKernels(sumFloat64, noKernel, noKernel, noKernel,
		premulSumFloat64, sumDivideFloat64, sumMultiplyFloat64, sumPairFloat64),
}

func integerKernels(sum, product, least, greatest kernel) typeKernels {
	return typeKernels{byOp: [...]kernel{
		dtype.Sum: sum, dtype.Product: product, dtype.Min: least, dtype.Max: greatest,
		dtype.BitAnd: andBits, dtype.BitOr: orBits, dtype.BitXor: xorBits,
	}}
}

func floatKernels(sum, product, least, greatest, premulSum, sumDivide, sumMultiply, sumPair kernel) typeKernels {
	return typeKernels{sumMultiply: sumMultiply, sumPair: sumPair, byOp: [dtype.BitXor + 1]kernel{
		dtype.Sum: sum, dtype.Product: product, dtype.Min: least, dtype.Max: greatest,
		dtype.PremulSum: premulSum, dtype.Avg: sumDivide,
	}}
}

func chooseKernel(spec *Spec) (k kernel, factor float64) {
	kernels := &kernelTable[spec.Type]
	switch {
	case spec.Op != dtype.Avg:
		return kernels.byOp[spec.Op], spec.Scale
	case !spec.divides():
		return kernels.byOp[dtype.Sum], 0
	case spec.Divisor&(spec.Divisor-1) == 0:
		// The reciprocal of a power of two is exact, so the faster multiplication gives the bits of the division.
		return kernels.sumMultiply, 1 / float64(spec.Divisor)
	default:
		return kernels.byOp[dtype.Avg], float64(spec.Divisor)
	}
}
