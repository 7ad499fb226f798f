package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// pair lays out the commonest fold, the sum of two float sources into one or two destinations, in whole unrolled
// passes from byte 0. The 16-bit formats are bound by instructions, not memory, so it has no inner loop and does not repair NaNs.
// It adds its results into tallies instead, and sets args.mayHaveNaN if those end as NaN.
type pair struct {
	*emitter
	format
	at, last reg.Register
	srcs     [2]reg.Register
	tallies  []reg.Register // There are two, to halve the chain of dependent additions.
}

func (f format) pairName() string { return "sumPair" + f.name }

func emitPair(e *emitter, f format) {
	function(e.Context, f.pairName()+e.name, "func(args *kernelArgs)")
	p := &pair{emitter: e, format: f, at: e.GP64(), last: e.GP64()}
	args := e.Load(e.Param("args"), e.GP64())
	bytes, _, unroll := f.shape(e.level)
	e.MOVQ(field(args, "woven"), p.at)
	e.MOVQ(field(args, "end"), p.last)
	e.SUBQ(operand.U32(bytes*unroll), p.last)
	p.srcs = [2]reg.Register{p.data(args, "srcs", 0), p.data(args, "srcs", 1)}
	dst := p.data(args, "dsts", 0)
	f.prepare(e)
	p.tallies = []reg.Register{e.reserve("tally 0"), e.reserve("tally 1")}
	for _, tally := range p.tallies {
		e.broadcast(f.precision.one, f.precision.size, tally) // Near 0 the sums would be denormal, and slow.
	}
	if f.codec == (float16Codec{}) {
		e.broadcast(single.one, single.size, e.reserve("one"))
	}

	e.CMPQ(lengthOf(args, "dsts"), operand.U8(1))
	e.JNE(operand.LabelRef("two_destinations"))
	p.loop("one_pass", dst)
	e.JMP(operand.LabelRef("summed"))
	e.Label("two_destinations")
	p.loop("two_pass", dst, p.data(args, "dsts", 1))
	e.Label("summed")

	e.jumpUnlessNaN(f.precision, p.tallies, "done")
	e.MOVB(operand.U8(1), field(args, "mayHaveNaN"))
	e.Label("done")
	e.MOVQ(p.at, field(args, "start"))
	e.VZEROUPPER()
	e.RET()
}

// data loads the pointer of one slice in a field.
func (p *pair) data(args reg.Register, name string, index int) reg.Register {
	pointer := p.GP64()
	p.MOVQ(field(args, name), pointer)
	p.MOVQ(operand.Mem{Base: pointer, Disp: index * sliceHeaderSize}, pointer)
	return pointer
}

// loop weaves the first args.woven bytes, and takes the rest in order.
func (p *pair) loop(label string, dsts ...reg.Register) {
	bytes, _, unroll := p.shape(p.level)
	pointers := append([]reg.Register{p.srcs[0], p.srcs[1]}, dsts...)
	if p.level == avx512 {
		p.weave(label+"_woven", p.at, pointers, func(place func(int) int) { p.pass(place, dsts) })
		p.CMPQ(p.at, p.last)
		p.JG(operand.LabelRef("summed"))
	}
	p.Label(label)
	p.pass(func(at int) int { return at }, dsts)
	for _, r := range append(pointers, p.at) {
		p.ADDQ(operand.U32(bytes*unroll), r)
	}
	p.CMPQ(p.at, p.last)
	p.JLE(operand.LabelRef(label))
}

func (p *pair) pass(place func(int) int, dsts []reg.Register) {
	bytes, parts, unroll := p.shape(p.level)
	unitOf := func(data reg.Register, unit int) operand.Mem {
		return operand.Mem{Base: data, Disp: place(unit * bytes)}
	}
	accs := p.accumulators(unroll * parts)
	for unit := range unroll {
		for i, x := range p.widen(p.emitter, unitOf(p.srcs[0], unit), accs[unit*parts:]) {
			p.into(x, accs[unit*parts+i])
		}
	}
	for unit := range unroll {
		for i, x := range p.widen(p.emitter, unitOf(p.srcs[1], unit), p.operands) {
			p.add(x, accs[unit*parts+i])
		}
	}
	p.tally(accs)
	for unit, packed := range p.narrow(p.emitter, accs) {
		for _, dst := range dsts {
			p.VMOVUPS(packed, unitOf(dst, unit))
		}
	}
}

// add sums fp16 as x*1 + acc, which has the same bits, because AMD's adders are busy with the conversions.
func (p *pair) add(x operand.Op, acc reg.Register) {
	if p.codec == (float16Codec{}) {
		p.VFMADD231PS(x, p.constants["one"], acc)
		return
	}
	p.precision.add(p.Context, x, acc, acc)
}

// tally takes two accumulators per instruction where instructions are scarce. Overflow can give a false alarm.
func (p *pair) tally(accs []reg.Register) {
	for i, acc := range accs {
		switch {
		case p.codec == (nativeCodec{}):
			p.precision.add(p.Context, acc, p.tallies[i%2], p.tallies[i%2])
		case i%2 == 1:
			p.VFMADD231PS(accs[i-1], acc, p.tallies[i/2%2])
		}
	}
}
