package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// convertElements is how many elements a pass of a conversion handles.
const convertElements = 8

// emitConversions writes the loops between the 16-bit floats and fp32. They run on data that is in
// the first-level cache, where AVX2 is enough. Narrowing expects every NaN to be canonical.
func emitConversions(newEmitter func() *emitter) {
	const nearestEven = operand.U8(0)
	emitConversion(newEmitter(), "widenFloat16", 2, 4, nil, func(e *emitter, from, to operand.Mem, x reg.Register) {
		e.VCVTPH2PS(from, x)
		e.VMOVUPS(x, to)
	})
	emitConversion(newEmitter(), "narrowFloat16", 4, 2, nil, func(e *emitter, from, to operand.Mem, x reg.Register) {
		e.VMOVUPS(from, x)
		e.VCVTPS2PH(nearestEven, x, to)
	})
	emitConversion(newEmitter(), "widenBFloat16", 2, 4, nil, func(e *emitter, from, to operand.Mem, x reg.Register) {
		e.VPMOVZXWD(from, x)
		e.VPSLLD(operand.U8(16), x, x)
		e.VMOVUPS(x, to)
	})
	prepare := func(e *emitter) {
		e.broadcast(0x7fff0000, 4, e.reserve("NaN"))
		e.broadcast(0x7fff, 4, e.reserve("below half"))
		e.broadcast(1, 4, e.reserve("last place"))
	}
	emitConversion(newEmitter(), "narrowBFloat16", 4, 2, prepare, func(e *emitter, from, to operand.Mem, x reg.Register) {
		e.VPMINSD(from, e.constants["NaN"], x) // Rounding would carry the canonical NaN into the sign.
		e.VPSRLD(operand.U8(16), x, e.tmp)
		e.VPAND(e.constants["last place"], e.tmp, e.tmp)
		e.VPADDD(e.constants["below half"], x, x)
		e.VPADDD(e.tmp, x, x)
		e.VPSRLD(operand.U8(16), x, x)
		e.VEXTRACTI128(operand.U8(1), x, resize(e.tmp, 16))
		e.VPACKUSDW(resize(e.tmp, 16), resize(x, 16), resize(x, 16))
		e.VMOVUPS(resize(x, 16), to)
	})
}

// emitConversion lays out one loop. Its count must be a positive multiple of convertElements.
func emitConversion(e *emitter, name string, fromSize, toSize uint8, prepare func(*emitter), pass func(e *emitter, from, to operand.Mem, x reg.Register)) {
	function(e.Context, name, "func(dst, src *byte, count int)")
	dst, src, count := e.Load(e.Param("dst"), e.GP64()), e.Load(e.Param("src"), e.GP64()), e.Load(e.Param("count"), e.GP64())
	if prepare != nil {
		prepare(e)
	}
	at := e.GP64()
	e.XORQ(at, at)
	e.Label("pass")
	pass(e, operand.Mem{Base: src, Index: at, Scale: fromSize}, operand.Mem{Base: dst, Index: at, Scale: toSize}, e.vector(0))
	e.ADDQ(operand.U8(convertElements), at)
	e.CMPQ(at, count)
	e.JL(operand.LabelRef("pass"))
	e.VZEROUPPER()
	e.RET()
}
