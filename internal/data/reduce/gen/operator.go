package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A step sets dst from x, and perhaps from dst. x may be memory, or dst itself. A step may overwrite tmp and tmp2.
type step func(e *emitter, x operand.Op, dst reg.Register)

// operator computes leave(combine(enter(s0), enter(s1), ...)). Only combine is required.
type operator struct {
	verb                  string
	prepare               func(e *emitter, args reg.Register)
	enter, combine, leave step
	weighted              bool // While a source is read, tmp2 holds 1 if it is partial, else "factor".
}

type kernel struct {
	operator operator
	format   format
}

func (k kernel) name() string { return k.operator.verb + k.format.name }

func kernels() []kernel {
	var all []kernel
	add := func(f format, operators ...operator) {
		for _, o := range operators {
			all = append(all, kernel{o, f})
		}
	}
	for _, f := range floatFormats {
		add(f, floatOperators(f.precision)...)
	}
	for _, w := range integerWidths {
		signed := format{name: fmt.Sprint("Int", 8*w.size), size: w.size, codec: nativeCodec{}}
		unsigned := format{name: fmt.Sprint("Uint", 8*w.size), size: w.size, codec: nativeCodec{}}
		add(signed, w.sum, w.product, w.min, w.max)
		add(unsigned, w.unsignedMin, w.unsignedMax)
	}
	add(format{name: "Bits", size: 1, codec: nativeCodec{}}, native("and", (*build.Context).VANDPS),
		native("or", (*build.Context).VORPS), native("xor", (*build.Context).VXORPS))
	add(format{name: "Bool", size: 1, codec: nativeCodec{}}, boolOperators()...)
	return all
}

// native is an operator that is one instruction.
func native(verb string, in instruction) operator {
	return operator{verb: verb, combine: func(e *emitter, x operand.Op, acc reg.Register) { in(e.Context, x, acc, acc) }}
}

// withConstant is the step that applies a commutative instruction to x and a constant.
func withConstant(in instruction, name string) step {
	return func(e *emitter, x operand.Op, dst reg.Register) { in(e.Context, x, e.constants[name], dst) }
}

// signFlipped applies o to values with their top bits inverted. That turns a minimum of floats into a maximum, and a
// signed order into an unsigned one.
func signFlipped(verb string, size int, o operator) operator {
	flip := withConstant((*build.Context).VXORPS, "sign")
	return operator{
		verb: verb, enter: flip, combine: o.combine, leave: flip,
		prepare: func(e *emitter, _ reg.Register) { e.broadcast(1<<(8*size-1), size, e.reserve("sign")) },
	}
}

func floatOperators(p *precision) []operator {
	sum := native("sum", p.add)
	loadFactor := func(e *emitter, args reg.Register) {
		p.broadcast(e.Context, field(args, p.factorField), e.reserve("factor"))
	}
	// The instruction returns its second operand on a NaN or on two zeros. The OR of both orders has the NaN, or -0.
	minimum := operator{verb: "min", combine: func(e *emitter, x operand.Op, acc reg.Register) {
		y := e.inRegister(x)
		p.min(e.Context, y, acc, e.tmp)
		p.min(e.Context, acc, y, acc)
		e.VORPS(e.tmp, acc, acc)
	}}
	divide := func(e *emitter, _ operand.Op, acc reg.Register) { p.div(e.Context, e.constants["factor"], acc, acc) }
	return []operator{
		sum, native("product", p.mul), minimum, signFlipped("max", p.size, minimum),
		{verb: "sumDivide", prepare: loadFactor, combine: sum.combine, leave: divide},
		{verb: "sumMultiply", prepare: loadFactor, combine: sum.combine, leave: withConstant(p.mul, "factor")},
		{
			verb: "premulSum", weighted: true, combine: sum.combine,
			enter: func(e *emitter, x operand.Op, dst reg.Register) { p.mul(e.Context, x, e.tmp2, dst) },
			prepare: func(e *emitter, args reg.Register) {
				loadFactor(e, args)
				e.broadcast(p.one, p.size, e.reserve("one"))
			},
		},
	}
}

var integerWidths = []struct {
	size                                             int
	sum, product, min, max, unsignedMin, unsignedMax operator
}{
	{
		1, native("sum", (*build.Context).VPADDB), productInt8,
		native("min", (*build.Context).VPMINSB), native("max", (*build.Context).VPMAXSB),
		native("min", (*build.Context).VPMINUB), native("max", (*build.Context).VPMAXUB),
	},
	{
		2, native("sum", (*build.Context).VPADDW), native("product", (*build.Context).VPMULLW),
		native("min", (*build.Context).VPMINSW), native("max", (*build.Context).VPMAXSW),
		native("min", (*build.Context).VPMINUW), native("max", (*build.Context).VPMAXUW),
	},
	{
		4, native("sum", (*build.Context).VPADDD), native("product", (*build.Context).VPMULLD),
		native("min", (*build.Context).VPMINSD), native("max", (*build.Context).VPMAXSD),
		native("min", (*build.Context).VPMINUD), native("max", (*build.Context).VPMAXUD),
	},
	{
		8, native("sum", (*build.Context).VPADDQ), productInt64,
		operator{verb: "min", combine: minInt64}, operator{verb: "max", combine: maxInt64},
		signFlipped("min", 8, operator{combine: minInt64}), signFlipped("max", 8, operator{combine: maxInt64}),
	},
}

// productInt8 multiplies words twice: once for their low bytes and once for their high bytes.
var productInt8 = operator{
	verb:    "product",
	prepare: func(e *emitter, _ reg.Register) { e.broadcast(0xff00, 2, e.reserve("high bytes")) },
	combine: func(e *emitter, x operand.Op, acc reg.Register) {
		high := e.constants["high bytes"]
		e.VANDPS(x, high, e.tmp)
		e.VPSRLW(operand.U8(8), acc, e.tmp2)
		e.VPMULLW(e.tmp2, e.tmp, e.tmp)
		e.VPMULLW(x, acc, acc)
		e.VANDNPS(acc, high, acc)
		e.VORPS(e.tmp, acc, acc)
	},
}

// productInt64 is long multiplication in 32-bit digits.
var productInt64 = operator{verb: "product", combine: func(e *emitter, x operand.Op, acc reg.Register) {
	y := e.inRegister(x)
	e.VPSRLQ(operand.U8(32), y, e.tmp)
	e.VPSRLQ(operand.U8(32), acc, e.tmp2)
	e.VPMULUDQ(acc, e.tmp, e.tmp)
	e.VPMULUDQ(y, e.tmp2, e.tmp2)
	e.VPADDQ(e.tmp2, e.tmp, e.tmp)
	e.VPSLLQ(operand.U8(32), e.tmp, e.tmp)
	e.VPMULUDQ(y, acc, acc)
	e.VPADDQ(e.tmp, acc, acc)
}}

// boolOperators take the unsigned minimum with 1 as the truth value of a byte.
func boolOperators() []operator {
	prepare := func(e *emitter, _ reg.Register) { e.broadcast(1, 1, e.reserve("true")) }
	truth := withConstant((*build.Context).VPMINUB, "true")
	and, or, xor := native("and", (*build.Context).VPMINUB), native("or", (*build.Context).VORPS),
		native("xor", (*build.Context).VXORPS)
	and.prepare, and.leave = prepare, truth
	or.prepare, or.leave = prepare, truth
	xor.prepare, xor.enter = prepare, truth
	return []operator{and, or, xor}
}
