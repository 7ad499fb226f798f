package main

import (
	"math"
	"slices"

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
	precision *precision // It is nil for integers.
	nan       uint64     // This accumulator value narrows to the canonical NaN.
	codec
}

var floatFormats = []format{
	{"Float16", 2, single, math.MaxInt32, float16Codec{}},
	{"BFloat16", 2, single, 0x7fff0000, bfloat16Codec{}},
	{"Float32", 4, single, math.MaxInt32, nativeCodec{}},
	{"Float64", 8, double, math.MaxInt64, nativeCodec{}},
}

// codec moves units, which are what a single load fetches, between their packed form and accumulators.
type codec interface {
	// shape gives the bytes in a unit, the accumulators that it fills, and the units in the main loop.
	shape(l level) (bytes, parts, unroll int)
	prepare(e *emitter)
	// widen yields the parts of a unit: either packed itself or registers out of dsts.
	widen(e *emitter, packed operand.Op, dsts []reg.Register) []operand.Op
	// narrow packs accumulators in place, and returns the register of each unit.
	narrow(e *emitter, accs []reg.Register) []reg.Register
}

// nativeCodec is for elements that are their own accumulators.
type nativeCodec struct{}

func (nativeCodec) shape(l level) (bytes, parts, unroll int) { return l.width, 1, 4 }

func (nativeCodec) prepare(*emitter) {}

func (nativeCodec) widen(_ *emitter, packed operand.Op, _ []reg.Register) []operand.Op {
	return []operand.Op{packed}
}

func (nativeCodec) narrow(_ *emitter, accs []reg.Register) []reg.Register { return accs }

// float16Codec uses the processor's conversions.
type float16Codec struct{}

func (float16Codec) shape(l level) (bytes, parts, unroll int) { return l.width / 2, 1, 8 }

func (float16Codec) prepare(*emitter) {}

func (float16Codec) widen(e *emitter, packed operand.Op, dsts []reg.Register) []operand.Op {
	e.VCVTPH2PS(packed, dsts[0])
	return []operand.Op{dsts[0]}
}

func (float16Codec) narrow(e *emitter, accs []reg.Register) []reg.Register {
	const nearestEven = operand.U8(0)
	packed := make([]reg.Register, len(accs))
	for i, acc := range accs {
		packed[i] = resize(acc, e.width/2)
		e.VCVTPS2PH(nearestEven, acc, packed[i])
	}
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

func (bfloat16Codec) widen(e *emitter, packed operand.Op, dsts []reg.Register) []operand.Op {
	even, odd := dsts[0], dsts[1]
	e.into(packed, odd)
	e.VPSLLD(operand.U8(16), odd, even)
	e.VANDPS(e.constants["odd words"], odd, odd)
	return []operand.Op{even, odd}
}

// narrow gathers a unit's kept and dropped halves first, so that one rounding serves both parts. The kept half goes
// up if the dropped half, less one when the kept half is even, is at least 0x8000. Each stage waits for the one
// before, so two units go through the stages side by side.
func (bfloat16Codec) narrow(e *emitter, accs []reg.Register) []reg.Register {
	stages := []func(even, odd, kept reg.Register){
		func(even, _, kept reg.Register) { e.VPSRLD(operand.U8(16), even, kept) },
		func(_, odd, kept reg.Register) { e.mergeWords(odd, kept) },
		func(_, odd, _ reg.Register) { e.VPSLLD(operand.U8(16), odd, odd) },
		func(dropped, odd, _ reg.Register) { e.mergeWords(odd, dropped) },
		func(_, isEven, kept reg.Register) { e.VANDNPS(e.constants["last place"], kept, isEven) },
		func(dropped, isEven, _ reg.Register) { e.VPSUBUSW(isEven, dropped, dropped) },
		func(dropped, _, _ reg.Register) { e.VPSRLW(operand.U8(15), dropped, dropped) },
		func(carry, _, kept reg.Register) { e.VPADDW(kept, carry, carry) },
	}
	for units := range slices.Chunk(accs, 4) {
		for _, stage := range stages {
			stage(units[0], units[1], e.tmp)
			if len(units) > 2 {
				stage(units[2], units[3], e.tmp2)
			}
		}
	}
	var packed []reg.Register
	for unit := range slices.Chunk(accs, 2) {
		packed = append(packed, unit[0])
	}
	return packed
}
