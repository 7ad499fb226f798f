package reduce

import "math"

// minifloat describes a floating-point format that is narrower than float32.
type minifloat struct {
	width       uint32 // An element has this many bits.
	mantissa    uint32 // This many of them store the mantissa.
	bias        uint32
	maxFinite   uint32 // This encodes the largest finite value.
	hasInfinity bool   // Without it, the encoding after maxFinite is already NaN.

	values *[256]float32 // An 8-bit format has the value of each encoding here.
}

var (
	float16    = minifloat{width: 16, mantissa: 10, bias: 15, maxFinite: 0x7bff, hasInfinity: true}
	bfloat16   = minifloat{width: 16, mantissa: 7, bias: 127, maxFinite: 0x7f7f, hasInfinity: true}
	float8E5M2 = tabulate(minifloat{width: 8, mantissa: 2, bias: 15, maxFinite: 0x7b, hasInfinity: true})
	float8E4M3 = tabulate(minifloat{width: 8, mantissa: 3, bias: 7, maxFinite: 0x7e})
)

const (
	mantissa32 = 23
	bias32     = 127
	sign32     = 1 << 31
	infinity32 = 0xff << mantissa32
)

func tabulate(f minifloat) minifloat {
	var values [256]float32
	for bits := range values {
		widen(&f, values[bits:], []uint8{uint8(bits)})
	}
	f.values = &values
	return f
}

// layout gives the mantissa bits that float32 has in addition, the difference of the biases as a float32 exponent
// field, and the float32 whose last place is worth the format's smallest denormal. The low bits of that anchor plus
// a small number are the number's denormal encoding, rounded to nearest even by the addition.
func (f *minifloat) layout() (extra, rebias, anchor uint32) {
	extra = (mantissa32 - f.mantissa) & 31
	rebias = (bias32 - f.bias) << mantissa32
	return extra, rebias, rebias + (extra+1)<<mantissa32
}

// widen converts exactly.
func widen[Bits uint8 | uint16](f *minifloat, dst []float32, src []Bits) {
	dst = dst[:len(src)]
	if values := f.values; values != nil {
		for i, x := range src {
			dst[i] = values[uint8(x)]
		}
		return
	}
	extra, rebias, anchor := f.layout()
	signBit, minNormal := uint32(^Bits(0)>>1)+1, uint32(1)<<f.mantissa
	signShift := (32 - f.width) & 31
	for i, x := range src {
		var wide uint32
		switch magnitude := uint32(x) &^ signBit; {
		case magnitude < minNormal:
			wide = math.Float32bits(math.Float32frombits(anchor+magnitude) - math.Float32frombits(anchor))
		case magnitude <= f.maxFinite:
			wide = magnitude<<extra + rebias
		case magnitude == f.maxFinite+1 && f.hasInfinity:
			wide = infinity32
		default:
			wide = math.MaxInt32
		}
		dst[i] = math.Float32frombits(wide | uint32(x)<<signShift&sign32)
	}
}

// narrow rounds to nearest even and makes NaN canonical.
func narrow[Bits uint8 | uint16](f *minifloat, dst []Bits, src []float32) {
	extra, rebias, anchor := f.layout()
	belowHalf := uint32(1)<<extra>>1 - 1
	signShift := (32 - f.width) & 31
	dst = dst[:len(src)]
	for i, x := range src {
		sign, wide := math.Float32bits(x)&sign32, math.Float32bits(x)&^sign32
		magnitude := (wide - rebias + belowHalf + wide>>extra&1) >> extra
		denormal := math.Float32bits(math.Float32frombits(wide)+math.Float32frombits(anchor)) - anchor
		if wide < rebias+1<<mantissa32 { // This is a conditional move, since in fp8 data a branch would be unpredictable.
			magnitude = denormal
		}
		switch {
		case magnitude <= f.maxFinite:
			dst[i] = Bits(magnitude | sign>>signShift)
		case wide <= infinity32 && f.hasInfinity:
			dst[i] = Bits(f.maxFinite + 1 | sign>>signShift)
		default:
			dst[i] = ^Bits(0) >> 1
		}
	}
}
