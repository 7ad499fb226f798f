package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// emitStream writes a non-temporal copy of one or more whole cache lines to an aligned destination.
func emitStream(e *emitter) {
	function(e.Context, "stream"+e.name, "func(dst, src []byte)")
	dst := e.Load(e.Param("dst").Base(), e.GP64())
	src := e.Load(e.Param("src").Base(), e.GP64())
	left := e.Load(e.Param("dst").Len(), e.GP64())
	e.Label("line")
	for i := range cacheLine / e.width {
		e.VMOVUPS(operand.Mem{Base: src, Disp: i * e.width}, e.vector(i))
	}
	for i := range cacheLine / e.width {
		e.VMOVNTPS(e.vector(i), operand.Mem{Base: dst, Disp: i * e.width})
	}
	e.ADDQ(operand.U8(cacheLine), src)
	e.ADDQ(operand.U8(cacheLine), dst)
	e.SUBQ(operand.U8(cacheLine), left)
	e.JG(operand.LabelRef("line"))
	e.SFENCE()
	e.VZEROUPPER()
	e.RET()
}

// emitStringCopy writes a copy that is one string instruction.
func emitStringCopy(ctx *build.Context) {
	function(ctx, "copyString", "func(dst, src []byte)")
	ctx.Load(ctx.Param("dst").Base(), reg.RDI)
	ctx.Load(ctx.Param("src").Base(), reg.RSI)
	ctx.Load(ctx.Param("src").Len(), reg.RCX)
	ctx.Instruction(&ir.Instruction{Opcode: "REP; MOVSB"})
	ctx.RET()
}

func emitProcessorAccess(ctx *build.Context) {
	function(ctx, "identify", "func() (signature, features uint32)")
	ctx.MOVL(operand.U32(1), reg.EAX)
	ctx.XORL(reg.ECX, reg.ECX)
	ctx.CPUID()
	ctx.Store(reg.EAX, ctx.ReturnIndex(0))
	ctx.Store(reg.ECX, ctx.ReturnIndex(1))
	ctx.RET()

	function(ctx, "vendorPrefix", "func() uint32")
	ctx.XORL(reg.EAX, reg.EAX)
	ctx.CPUID()
	ctx.Store(reg.EBX, ctx.ReturnIndex(0))
	ctx.RET()

	function(ctx, "readMXCSR", "func() uint32")
	ctx.STMXCSR(operand.NewParamAddr("ret", 0))
	ctx.RET()

	function(ctx, "writeMXCSR", "func(value uint32)")
	ctx.LDMXCSR(operand.NewParamAddr("value", 0))
	ctx.RET()
}
