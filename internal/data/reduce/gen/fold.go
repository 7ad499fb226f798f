package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const sliceHeaderSize = 24

// fold lays out one kernel. Each pass of a loop reads a stretch of every source into the accumulators and then writes
// it to every destination. AVX-512 has only the unrolled loop, and leaves args.start at the rest, for AVX2.
type fold struct {
	*emitter
	kernel
	args, at, end                reg.Register
	srcs, srcsEnd, dsts, dstsEnd reg.Register // These point into the arrays of slice headers.
}

// loop is one size of pass.
type loop struct {
	name   string
	units  int
	stride int // A unit has this many bytes. In the loops for the last few it is less than the format's.
}

func (l loop) label(place string) operand.LabelRef { return operand.LabelRef(l.name + "_" + place) }

func field(args reg.Register, name string) operand.Mem {
	return operand.Mem{Base: args, Symbol: operand.Symbol{Name: "kernelArgs_" + name}}
}

// lengthOf is the length of a field that is a slice.
func lengthOf(args reg.Register, name string) operand.Mem { return field(args, name).Offset(8) }

func emitFold(e *emitter, k kernel) {
	function(e.Context, k.name()+e.name, "func(args *kernelArgs)")
	f := &fold{emitter: e, kernel: k, at: e.GP64(), end: e.GP64()}
	f.args = e.Load(e.Param("args"), e.GP64())
	f.srcs, f.srcsEnd = f.headers("srcs")
	f.dsts, f.dstsEnd = f.headers("dsts")
	e.MOVQ(field(f.args, "start"), f.at)
	e.MOVQ(field(f.args, "end"), f.end)
	k.format.prepare(e)
	if k.operator.prepare != nil {
		k.operator.prepare(e, f.args)
	}

	bytes, _, unroll := k.format.shape(e.level)
	f.loop(loop{"unrolled", unroll, bytes})
	if e.level == avx2 {
		f.loop(loop{"vector", 1, bytes})
		f.loop(loop{"quadword", 1, 8})
		if k.format.size < 8 {
			f.loop(loop{"element", 1, k.format.size})
		}
	}
	e.MOVQ(f.at, field(f.args, "start"))
	e.VZEROUPPER()
	e.RET()
}

func (f *fold) headers(name string) (first, end reg.Register) {
	first, end = f.GP64(), f.GP64()
	f.MOVQ(field(f.args, name), first)
	f.IMUL3Q(operand.U8(sliceHeaderSize), lengthOf(f.args, name), end)
	f.ADDQ(first, end)
	return first, end
}

func (f *fold) place(label operand.LabelRef) { f.Label(string(label)) }

func (f *fold) loop(l loop) {
	_, parts, _ := f.format.shape(f.level)
	accs := f.accumulators(l.units * parts)
	pass, last := l.units*l.stride, f.GP64()
	f.LEAQ(operand.Mem{Base: f.end, Disp: -pass}, last)
	f.CMPQ(f.at, last)
	f.JG(l.label("done"))
	f.place(l.label("pass"))
	f.readSources(l, accs)
	f.finish(l, accs)
	f.writeDestinations(l, f.format.narrow(f.emitter, accs))
	f.ADDQ(operand.U32(pass), f.at)
	f.CMPQ(f.at, last)
	f.JLE(l.label("pass"))
	f.place(l.label("done"))
}

func (f *fold) readSources(l loop, accs []reg.Register) {
	header, index := f.GP64(), f.GP64()
	f.MOVQ(f.srcs, header)
	if f.operator.weighted {
		f.XORQ(index, index)
		f.chooseWeight(index, l.label("first_weighted"))
	}
	f.readSource(l, header, accs, true)
	f.JE(l.label("folded"))
	f.place(l.label("source"))
	if f.operator.weighted {
		f.INCQ(index)
		f.chooseWeight(index, l.label("weighted"))
	}
	f.readSource(l, header, accs, false)
	f.JNE(l.label("source"))
	f.place(l.label("folded"))
}

// chooseWeight picks 1 for a partial source, which multiplication leaves as it is.
func (f *fold) chooseWeight(index reg.Register, done operand.LabelRef) {
	partial := f.GP64()
	f.VMOVAPS(f.constants["factor"], f.tmp2)
	f.CMPQ(index, lengthOf(f.args, "partial"))
	f.JGE(done)
	f.MOVQ(field(f.args, "partial"), partial)
	f.CMPB(operand.Mem{Base: partial, Index: index, Scale: 1}, operand.U8(0))
	f.JE(done)
	f.VMOVAPS(f.constants["one"], f.tmp2)
	f.place(done)
}

// readSource folds in one source, moves header on, and compares it with the end.
func (f *fold) readSource(l loop, header reg.Register, accs []reg.Register, first bool) {
	data, parts := f.GP64(), len(accs)/l.units
	f.MOVQ(operand.Mem{Base: header}, data)
	f.ADDQ(f.at, data) // Intel splits vector instructions that have an indexed operand
	for unit := range l.units {
		unitAccs, dsts := accs[unit*parts:], f.operands
		if first {
			dsts = unitAccs
		}
		for i, x := range f.format.widen(f.emitter, f.load(l, operand.Mem{Base: data, Disp: unit * l.stride}), dsts) {
			if f.operator.enter != nil {
				f.operator.enter(f.emitter, x, dsts[i])
				x = dsts[i]
			}
			if first {
				f.into(x, unitAccs[i])
			} else {
				f.operator.combine(f.emitter, x, unitAccs[i])
			}
		}
	}
	f.ADDQ(operand.U8(sliceHeaderSize), header)
	f.CMPQ(header, f.srcsEnd)
}

// finish keeps the repair of NaNs off the usual path, on which it would cost as much as the sum.
func (f *fold) finish(l loop, accs []reg.Register) {
	if f.operator.leave != nil {
		for _, acc := range accs {
			f.operator.leave(f.emitter, acc, acc)
		}
	}
	if p := f.format.precision; p != nil {
		f.jumpUnlessNaN(p, accs, l.label("canonical"))
		f.broadcast(f.format.nan, p.size, f.operands[0])
		for _, acc := range accs {
			f.replaceNaN(p, f.operands[0], acc)
		}
		f.place(l.label("canonical"))
	}
}

func (f *fold) writeDestinations(l loop, packed []reg.Register) {
	header, data := f.GP64(), f.GP64()
	f.MOVQ(f.dsts, header)
	f.place(l.label("destination"))
	f.MOVQ(operand.Mem{Base: header}, data)
	for unit, value := range packed {
		f.store(l, value, operand.Mem{Base: data, Index: f.at, Scale: 1, Disp: unit * l.stride})
	}
	f.ADDQ(operand.U8(sliceHeaderSize), header)
	f.CMPQ(header, f.dstsEnd)
	f.JNE(l.label("destination"))
}

// load yields a unit. A short one is padded with zeros.
func (f *fold) load(l loop, from operand.Mem) operand.Op {
	bytes, _, _ := f.format.shape(f.level)
	low, narrow := resize(f.operands[0], 16), f.GP32()
	switch l.stride {
	case bytes:
		return from
	case 1:
		f.MOVBLZX(from, narrow)
		f.VMOVD(narrow, low)
	case 2:
		f.MOVWLZX(from, narrow)
		f.VMOVD(narrow, low)
	case 4:
		f.VMOVD(from, low)
	case 8:
		f.VMOVQ(from, low)
	}
	return resize(f.operands[0], bytes)
}

func (f *fold) store(l loop, value reg.Register, to operand.Mem) {
	switch low := resize(value, 16); l.stride {
	case 1:
		f.VPEXTRB(operand.U8(0), low, to)
	case 2:
		f.VPEXTRW(operand.U8(0), low, to)
	case 4:
		f.VMOVD(low, to)
	case 8:
		f.VMOVQ(low, to)
	default:
		f.VMOVUPS(value, to)
	}
}
