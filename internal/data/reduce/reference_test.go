package reduce

import (
	"encoding/binary"
	"math"

	"github.com/gompi/gompi/internal/data/dtype"
)

// The reference computes one element at a time, in float64 or uint64, and shares no code with the package.
// A float64 result rounded to float32 is the correctly rounded one for +, -, * and /, as 53 >= 2*24+2.

// referenceFormat defines a floating-point type by its fields.
type referenceFormat struct {
	exponentBits, mantissaBits int
	finiteOnly                 bool
}

var referenceFormats = map[dtype.Type]referenceFormat{
	dtype.Float8E4M3: {4, 3, true}, dtype.Float8E5M2: {5, 2, false},
	dtype.Float16: {5, 10, false}, dtype.BFloat16: {8, 7, false},
	dtype.Float32: {8, 23, false}, dtype.Complex64: {8, 23, false},
	dtype.Float64: {11, 52, false}, dtype.Complex128: {11, 52, false},
}

func (f referenceFormat) signBit() uint64 { return 1 << (f.exponentBits + f.mantissaBits) }

func (f referenceFormat) topExponent() uint64 { return (1<<f.exponentBits - 1) << f.mantissaBits }

func (f referenceFormat) minExponent() int { return 2 - 1<<(f.exponentBits-1) }

func (f referenceFormat) decode(bits uint64) float64 {
	magnitude := bits &^ f.signBit()
	var x float64
	switch {
	case magnitude == f.signBit()-1 || !f.finiteOnly && magnitude > f.topExponent():
		return math.NaN()
	case !f.finiteOnly && magnitude == f.topExponent():
		x = math.Inf(1)
	default:
		binade := max(magnitude>>f.mantissaBits, 1) - 1
		x = math.Ldexp(float64(magnitude-binade<<f.mantissaBits), f.minExponent()+int(binade)-f.mantissaBits)
	}
	if bits != magnitude {
		return -x
	}
	return x
}

func (f referenceFormat) encode(x float64) uint64 {
	nan, magnitude := f.signBit()-1, uint64(0)
	switch {
	case math.IsNaN(x):
		return nan
	case math.IsInf(x, 0):
		magnitude = nan
	case x != 0:
		exponent := max(math.Ilogb(x), f.minExponent())
		steps := math.RoundToEven(math.Ldexp(math.Abs(x), f.mantissaBits-exponent))
		magnitude = uint64(exponent-f.minExponent())<<f.mantissaBits + uint64(steps)
	}
	if !f.finiteOnly {
		magnitude = min(magnitude, f.topExponent())
	} else if magnitude >= nan {
		return nan
	}
	if math.Signbit(x) {
		return magnitude | f.signBit()
	}
	return magnitude
}

func componentSize(t dtype.Type) int {
	if t.Complex() {
		return t.Size() / 2
	}
	return t.Size()
}

func getBits(b []byte) uint64 {
	var word [8]byte
	copy(word[:], b)
	return binary.LittleEndian.Uint64(word[:])
}

func putBits(b []byte, bits uint64) {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], bits)
	copy(b, word[:])
}

func referenceFold(spec *Spec, srcs [][]byte) []byte {
	result, width := make([]byte, len(srcs[0])), componentSize(spec.Type)
	format, isFloat := referenceFormats[spec.Type]
	column := func(at int) []uint64 {
		values := make([]uint64, len(srcs))
		for i, src := range srcs {
			values[i] = getBits(src[at : at+width])
		}
		return values
	}
	for at := 0; at < len(result); at += width {
		switch out := result[at : at+width]; {
		case spec.Type.Complex() && spec.Op == dtype.Product:
			re, im := referenceComplexProduct(format, column(at), column(at+width))
			at += width
			putBits(out, re)
			putBits(result[at:at+width], im)
		case isFloat:
			putBits(out, referenceFloat(spec, format, column(at)))
		case spec.Type == dtype.Bool:
			putBits(out, referenceBool(spec.Op, column(at)))
		default:
			putBits(out, referenceInteger(spec, column(at)))
		}
	}
	return result
}

// round rounds to the format's accumulator type.
func (f referenceFormat) round(x float64) float64 {
	if f.mantissaBits > 23 {
		return float64(x) // forbids fusing
	}
	return float64(float32(x))
}

func referenceFloat(spec *Spec, f referenceFormat, values []uint64) uint64 {
	var acc float64
	for i, bits := range values {
		x := f.decode(bits)
		if partial := i < len(spec.Partial) && spec.Partial[i]; spec.Op == dtype.PremulSum && !partial {
			x = f.round(x * f.round(spec.Scale))
		}
		switch {
		case i == 0 || math.IsNaN(x):
			acc = x
		case spec.Op == dtype.Product:
			acc = f.round(acc * x)
		case spec.Op == dtype.Min:
			if x < acc || x == acc && math.Signbit(x) {
				acc = x
			}
		case spec.Op == dtype.Max:
			if x > acc || x == acc && !math.Signbit(x) {
				acc = x
			}
		default:
			acc = f.round(acc + x)
		}
	}
	if spec.Op == dtype.Avg && spec.Divisor > 1 {
		acc = f.round(acc / f.round(float64(spec.Divisor)))
	}
	return f.encode(acc)
}

func referenceComplexProduct(f referenceFormat, reals, imaginaries []uint64) (re, im uint64) {
	a, b := f.decode(reals[0]), f.decode(imaginaries[0])
	for i := 1; i < len(reals); i++ {
		c, d := f.decode(reals[i]), f.decode(imaginaries[i])
		a, b = f.round(f.round(a*c)-f.round(b*d)), f.round(f.round(a*d)+f.round(b*c))
	}
	return f.encode(a), f.encode(b)
}

func referenceBool(op dtype.Op, values []uint64) uint64 {
	var trues uint64
	for _, x := range values {
		trues += min(x, 1)
	}
	switch op {
	case dtype.BitXor:
		return trues % 2
	case dtype.Sum, dtype.Max, dtype.BitOr:
		return min(trues, 1)
	default:
		return trues / uint64(len(values))
	}
}

func referenceInteger(spec *Spec, values []uint64) uint64 {
	unused := 64 - 8*spec.Type.Size()
	signed := spec.Type.String()[0] == 'i'
	extend := func(x uint64) int64 { return int64(x<<unused) >> unused }
	acc := values[0]
	for _, x := range values[1:] {
		less := signed && extend(x) < extend(acc) || !signed && x < acc
		switch spec.Op {
		case dtype.Min, dtype.Max:
			if less == (spec.Op == dtype.Min) {
				acc = x
			}
		case dtype.Product:
			acc *= x
		case dtype.BitAnd:
			acc &= x
		case dtype.BitOr:
			acc |= x
		case dtype.BitXor:
			acc ^= x
		default:
			acc += x
		}
	}
	switch {
	case spec.Op != dtype.Avg || spec.Divisor <= 1:
		return acc
	case signed:
		return uint64(extend(acc) / int64(spec.Divisor))
	default:
		return acc << unused >> unused / uint64(spec.Divisor)
	}
}
