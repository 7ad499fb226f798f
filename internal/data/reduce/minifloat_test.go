package reduce

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gompi/gompi/internal/data/dtype"
)

func TestEveryConversion(t *testing.T) {
	checkConversions[uint8](t, dtype.Float8E4M3, &float8E4M3)
	checkConversions[uint8](t, dtype.Float8E5M2, &float8E5M2)
	checkConversions[uint16](t, dtype.Float16, &float16)
	checkConversions[uint16](t, dtype.BFloat16, &bfloat16)
}

// checkConversions widens every encoding, and narrows the float32 values round it and round the tie above it.
func checkConversions[Bits uint8 | uint16](t *testing.T, typ dtype.Type, format *minifloat) {
	t.Helper()
	reference := referenceFormats[typ]
	for bits := range uint64(^Bits(0)) + 1 {
		var wide [1]float32
		widen(format, wide[:], []Bits{Bits(bits)})
		got, value := float64(wide[0]), reference.decode(bits)
		if math.Float64bits(got) != math.Float64bits(value) && (!math.IsNaN(got) || !math.IsNaN(value)) {
			t.Fatalf("%v %#x widens to %v, want %v", typ, bits, got, value)
		}
		halfStep := math.Ldexp(0.5, max(math.Ilogb(value), reference.minExponent())-reference.mantissaBits)
		for _, centre := range []float64{value, value + math.Copysign(halfStep, value), value * 1e3, value / 1e3} {
			for offset := range uint32(3) {
				x := math.Float32frombits(math.Float32bits(float32(centre)) + offset - 1)
				var packed [1]Bits
				narrow(format, packed[:], []float32{x})
				if want := reference.encode(float64(x)); uint64(packed[0]) != want {
					t.Fatalf("%v narrows to %v %#x, want %#x", x, typ, packed[0], want)
				}
			}
		}
	}
}

// The scales put results exactly on, just under and just over the ties, for even and odd neighbours.
func TestFoldEvery16BitValue(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 9))
	src := make([]byte, 2<<16)
	for bits := range 1 << 16 {
		putBits(src[2*bits:][:2], uint64(bits))
	}
	for _, typ := range []dtype.Type{dtype.Float16, dtype.BFloat16} {
		for _, scale := range []float64{1, 0.5, 1.5, 1.5 - 0x1p-23, 1.5 + 0x1p-23, 0.1} {
			spec := Spec{Type: typ, Op: dtype.PremulSum, Scale: scale}
			checkFold(t, random, &spec, [][]byte{src}, referenceFold(&spec, [][]byte{src}))
		}
		// Two sources have a kernel of their own. Values a few binades apart have sums that need rounding.
		for _, distance := range []int{1, 389, 3001, 1 << 15} {
			spec, srcs := Spec{Type: typ, Op: dtype.Sum}, [][]byte{src, slices.Concat(src[2*distance:], src[:2*distance])}
			checkFold(t, random, &spec, srcs, referenceFold(&spec, srcs))
		}
	}
}

func TestFoldEveryPairOf8BitValues(t *testing.T) {
	random := rand.New(rand.NewPCG(10, 11))
	srcs := [][]byte{make([]byte, 1<<16), make([]byte, 1<<16)}
	for i := range 1 << 16 {
		srcs[0][i], srcs[1][i] = byte(i), byte(i>>8)
	}
	for _, typ := range []dtype.Type{dtype.Float8E4M3, dtype.Float8E5M2, dtype.Int8} {
		for _, op := range []dtype.Op{dtype.Sum, dtype.Product} {
			spec := Spec{Type: typ, Op: op}
			checkFold(t, random, &spec, srcs, referenceFold(&spec, srcs))
		}
	}
}
