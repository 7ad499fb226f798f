package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A woven loop takes a cache line from each of four pages in turn. Intel's prefetcher follows each page by itself and
// starts anew at every boundary, so this keeps more lines in flight from memory or from another core.
const (
	cacheLine  = 64
	page       = 4096
	wovenPages = 4
)

// weave runs pass over bytes, a multiple of four pages that may be zero, and moves pointers past them. pass handles
// four cache lines, and learns from place where each of their bytes lies.
func (e *emitter) weave(label string, bytes reg.Register, pointers []reg.Register, pass func(place func(int) int)) {
	left, lines := e.GP64(), e.GP32()
	advance := func(by int) {
		for _, pointer := range pointers {
			e.ADDQ(operand.U32(by), pointer)
		}
	}
	e.MOVQ(bytes, left)
	e.TESTQ(left, left)
	e.JE(operand.LabelRef(label + "_done"))
	e.Label(label + "_pages")
	e.MOVL(operand.U32(page/cacheLine), lines)
	e.Label(label + "_lines")
	pass(func(at int) int { return at/cacheLine*page + at%cacheLine })
	advance(cacheLine)
	e.DECL(lines)
	e.JNE(operand.LabelRef(label + "_lines"))
	advance((wovenPages - 1) * page)
	e.SUBQ(operand.U32(wovenPages*page), left)
	e.JNE(operand.LabelRef(label + "_pages"))
	e.Label(label + "_done")
}

// emitWovenCopy writes an AVX-512 copy of a multiple of four pages.
func emitWovenCopy(ctx *build.Context, name string, streams bool) {
	e := newEmitter(ctx, avx512)
	function(ctx, name, "func(dst, src []byte)")
	dst := e.Load(e.Param("dst").Base(), e.GP64())
	src := e.Load(e.Param("src").Base(), e.GP64())
	store := e.VMOVUPS
	if streams {
		store = func(ops ...operand.Op) { e.VMOVNTPS(ops[0], ops[1]) }
	}
	e.weave("copy", e.Load(e.Param("dst").Len(), e.GP64()), []reg.Register{dst, src}, func(place func(int) int) {
		for i := range wovenPages {
			e.VMOVUPS(operand.Mem{Base: src, Disp: place(i * cacheLine)}, e.vector(i))
		}
		for i := range wovenPages {
			store(e.vector(i), operand.Mem{Base: dst, Disp: place(i * cacheLine)})
		}
	})
	if streams {
		e.SFENCE()
	}
	e.VZEROUPPER()
	e.RET()
}
