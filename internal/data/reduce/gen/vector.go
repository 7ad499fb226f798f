package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type level struct {
	name  string
	width int // A vector has this many bytes.
}

var (
	avx2   = level{"AVX2", 32}
	avx512 = level{"AVX512", 64}
	levels = []level{avx2, avx512}
)

// Vector registers are assigned by hand, so that none is above 15: AVX2 cannot name those, and VZEROUPPER does not
// clear them. Accumulators come first, then scratch registers, then constants.
const (
	firstScratch  = 8
	firstConstant = 12
	registerCount = 16
)

const unordered = operand.U8(3) // This comparison holds if either side is NaN.

// emitter writes one function. Operands are in Go's order, which is the reverse of Intel's: the destination is last.
// Logic and moves use the PS forms for any data, since only those have the same name at both widths.
type emitter struct {
	*build.Context
	level
	operands  []reg.Register // These hold the parts of the unit that is being folded in.
	tmp, tmp2 reg.Register
	constants map[string]reg.Register
}

func newEmitter(ctx *build.Context, l level) *emitter {
	e := &emitter{Context: ctx, level: l, constants: map[string]reg.Register{}}
	e.operands = []reg.Register{e.vector(firstScratch), e.vector(firstScratch + 1)}
	e.tmp, e.tmp2 = e.vector(firstScratch+2), e.vector(firstScratch+3)
	return e
}

func (e *emitter) vector(index int) reg.Register {
	if index >= registerCount {
		panic("out of vector registers")
	}
	return resize(reg.Vector.Lookup(reg.Index(index), reg.S128), e.width)
}

func (e *emitter) accumulators(count int) []reg.Register {
	accs := make([]reg.Register, count)
	for i := range accs {
		accs[i] = e.vector(i)
	}
	return accs
}

// resize is the view of r that is the given number of bytes wide.
func resize(r reg.Register, width int) reg.Register {
	return reg.LookupID(r.ID(), map[int]reg.Spec{16: reg.S128, 32: reg.S256, 64: reg.S512}[width])
}

// reserve sets a register aside for the whole function.
func (e *emitter) reserve(name string) reg.Register {
	e.constants[name] = e.vector(firstConstant + len(e.constants))
	return e.constants[name]
}

// broadcast fills dst with copies of a value that is size bytes wide.
func (e *emitter) broadcast(value uint64, size int, dst reg.Register) {
	for ; size < 8; size *= 2 {
		value |= value << (8 * size)
	}
	bits := e.GP64()
	e.MOVQ(operand.U64(value), bits)
	e.VMOVQ(bits, resize(dst, 16))
	e.VPBROADCASTQ(resize(dst, 16), dst)
}

// into makes sure that the value is in dst.
func (e *emitter) into(value operand.Op, dst reg.Register) {
	if value != operand.Op(dst) {
		e.VMOVUPS(value, dst)
	}
}

// prepareMergeWords precedes any mergeWords.
func (e *emitter) prepareMergeWords() {
	if e.level == avx512 {
		bits := e.GP32()
		e.MOVL(operand.U32(0xaaaaaaaa), bits)
		e.KMOVD(bits, reg.K3)
	}
}

// mergeWords replaces the odd 16-bit words of dst with those of odd.
func (e *emitter) mergeWords(odd, dst reg.Register) {
	if e.level == avx512 {
		e.VMOVDQU16(odd, reg.K3, dst)
		return
	}
	e.VPBLENDW(operand.U8(0xaa), odd, dst, dst)
}

// jumpUnlessNaN jumps if no lane of any accumulator is NaN. One comparison looks at two accumulators.
func (e *emitter) jumpUnlessNaN(p *precision, accs []reg.Register, target operand.LabelRef) {
	found, more, or := e.tmp, e.tmp2, func(a, b reg.Register) { e.VORPS(a, b, b) }
	if e.level == avx512 {
		found, more, or = reg.K1, reg.K2, func(a, b reg.Register) { e.KORW(a, b, b) }
	}
	p.compare(e.Context, unordered, accs[min(1, len(accs)-1)], accs[0], found)
	for i := 2; i < len(accs); i += 2 {
		p.compare(e.Context, unordered, accs[i+1], accs[i], more)
		or(more, found)
	}
	if e.level == avx512 {
		e.KORTESTW(found, found)
	} else {
		e.VTESTPS(found, found)
	}
	e.JZ(target)
}

// replaceNaN copies replacement into the lanes of acc that are NaN.
func (e *emitter) replaceNaN(p *precision, replacement, acc reg.Register) {
	if e.level == avx512 {
		p.compare(e.Context, unordered, acc, acc, reg.K1)
		p.move(e.Context, replacement, reg.K1, acc)
		return
	}
	p.compare(e.Context, unordered, acc, acc, e.tmp)
	e.VBLENDVPS(e.tmp, replacement, acc, acc)
}

// inRegister yields x in a register, loading it if it is memory.
func (e *emitter) inRegister(x operand.Op) reg.Register {
	if r, ok := x.(reg.Register); ok {
		return r
	}
	e.VMOVUPS(x, e.operands[0])
	return e.operands[0]
}

// minInt64 and maxInt64 are one instruction in AVX-512, and a comparison and a blend in AVX2.
func minInt64(e *emitter, x operand.Op, acc reg.Register) {
	if e.level == avx512 {
		e.VPMINSQ(x, acc, acc)
		return
	}
	y := e.inRegister(x)
	e.VPCMPGTQ(y, acc, e.tmp)
	e.VBLENDVPD(e.tmp, y, acc, acc)
}

func maxInt64(e *emitter, x operand.Op, acc reg.Register) {
	if e.level == avx512 {
		e.VPMAXSQ(x, acc, acc)
		return
	}
	y := e.inRegister(x)
	e.VPCMPGTQ(acc, y, e.tmp)
	e.VBLENDVPD(e.tmp, y, acc, acc)
}
