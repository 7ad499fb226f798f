package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type instruction func(*build.Context, ...operand.Op)

// precision is a floating-point accumulator type.
type precision struct {
	size                                         int
	one                                          uint64
	factorField                                  string
	add, mul, div, min, compare, move, broadcast instruction
}

var (
	single = &precision{
		size: 4, one: uint64(math.Float32bits(1)), factorField: "factor32",
		add: (*build.Context).VADDPS, mul: (*build.Context).VMULPS, div: (*build.Context).VDIVPS,
		min: (*build.Context).VMINPS, compare: (*build.Context).VCMPPS, move: (*build.Context).VMOVAPS,
		broadcast: (*build.Context).VBROADCASTSS,
	}
	double = &precision{
		size: 8, one: math.Float64bits(1), factorField: "factor64",
		add: (*build.Context).VADDPD, mul: (*build.Context).VMULPD, div: (*build.Context).VDIVPD,
		min: (*build.Context).VMINPD, compare: (*build.Context).VCMPPD, move: (*build.Context).VMOVAPD,
		broadcast: (*build.Context).VBROADCASTSD,
	}
)

// format is an element type in memory.
type format struct {
	name      string
	size      int
	precision *precision // nil for integers
	nan       uint64     // the accumulator value that narrows to the canonical NaN
	codec
}

var floatFormats = []format{
	{"Float16", 2, single, math.MaxInt32, float16Codec{}},
	{"BFloat16", 2, single, 0x7fff0000, bfloat16Codec{}},
	{"Float32", 4, single, math.MaxInt32, nativeCodec{}},
	{"Float64", 8, double, math.MaxInt64, nativeCodec{}},
}

// codec moves one unit, which is what a single load fetches, between its packed form and accumulators.
type codec interface {
	// shape gives the bytes in a unit, the accumulators that it fills, and the units in the main loop.
	shape(l level) (bytes, parts, unroll int)
	prepare(e *emitter)
	// widen yields one part of a unit: either packed itself or dst.
	widen(e *emitter, packed operand.Op, part int, dst reg.Register) operand.Op
	// narrow packs a unit's accumulators, and returns the one that holds the result.
	narrow(e *emitter, parts []reg.Register) reg.Register
}

// nativeCodec is for elements that are their own accumulators.
type nativeCodec struct{}

func (nativeCodec) shape(l level) (bytes, parts, unroll int) { return l.width, 1, 4 }

func (nativeCodec) prepare(*emitter) {}

func (nativeCodec) widen(_ *emitter, packed operand.Op, _ int, _ reg.Register) operand.Op {
	return packed
}

func (nativeCodec) narrow(_ *emitter, parts []reg.Register) reg.Register { return parts[0] }

// float16Codec uses the processor's conversions.
type float16Codec struct{}

func (float16Codec) shape(l level) (bytes, parts, unroll int) { return l.width / 2, 1, 8 }

func (float16Codec) prepare(*emitter) {}

func (float16Codec) widen(e *emitter, packed operand.Op, _ int, dst reg.Register) operand.Op {
	e.VCVTPH2PS(packed, dst)
	return dst
}

func (float16Codec) narrow(e *emitter, parts []reg.Register) reg.Register {
	const nearestEven = operand.U8(0)
	packed := resize(parts[0], e.width/2)
	e.VCVTPS2PH(nearestEven, parts[0], packed)
	return packed
}

// bfloat16Codec keeps the even and the odd elements in an accumulator each, so that no data crosses a 32-bit lane.
type bfloat16Codec struct{}

func (bfloat16Codec) shape(l level) (bytes, parts, unroll int) { return l.width, 2, 4 }

func (bfloat16Codec) prepare(e *emitter) {
	e.broadcast(0xffff0000, 4, e.reserve("odd words"))
	e.broadcast(1, 2, e.reserve("last place"))
	e.prepareMergeWords()
}

func (bfloat16Codec) widen(e *emitter, packed operand.Op, part int, dst reg.Register) operand.Op {
	if part == 1 {
		e.VANDPS(packed, e.constants["odd words"], dst)
		return dst
	}
	e.into(packed, dst)
	e.VPSLLD(operand.U8(16), dst, dst)
	return dst
}

// narrow gathers the kept and the dropped halves first, so that one rounding serves both parts. The kept half goes up
// if the dropped half, less one when the kept half is even, is at least 0x8000.
func (bfloat16Codec) narrow(e *emitter, parts []reg.Register) reg.Register {
	even, odd, kept := parts[0], parts[1], e.tmp
	e.VPSRLD(operand.U8(16), even, kept)
	e.mergeWords(odd, kept)
	e.VPSLLD(operand.U8(16), odd, odd)
	e.mergeWords(odd, even)
	dropped, isEven := even, odd
	e.VANDNPS(e.constants["last place"], kept, isEven)
	e.VPSUBUSW(isEven, dropped, dropped)
	e.VPSRLW(operand.U8(15), dropped, dropped)
	e.VPADDW(kept, dropped, dropped)
	return dropped
}
