// Package dtype names element types and reduction operators, and says which go together.
//
// The numeric values are shared with gompi.h and the CUDA kernels and never change.
package dtype

import "fmt"

// Type is an element type.
type Type uint8

// The element types. The zero value is no type.
const (
	Bool Type = iota + 1
	Int8
	Uint8
	Int16
	Uint16
	Int32
	Uint32
	Int64
	Uint64
	Float16
	BFloat16
	Float32
	Float64
	Complex64
	Complex128
	Float8E4M3 // This is the "fn" variant, which has no infinities.
	Float8E5M2
	typeCount
)

var types = [typeCount]struct {
	name string
	size int
}{
	Bool: {"bool", 1}, Int8: {"int8", 1}, Uint8: {"uint8", 1},
	Int16: {"int16", 2}, Uint16: {"uint16", 2}, Int32: {"int32", 4}, Uint32: {"uint32", 4},
	Int64: {"int64", 8}, Uint64: {"uint64", 8},
	Float16: {"float16", 2}, BFloat16: {"bfloat16", 2}, Float32: {"float32", 4}, Float64: {"float64", 8},
	Complex64: {"complex64", 8}, Complex128: {"complex128", 16},
	Float8E4M3: {"float8_e4m3", 1}, Float8E5M2: {"float8_e5m2", 1},
}

// Types lists every element type.
func Types() []Type {
	all := make([]Type, 0, typeCount)
	for t := Bool; t < typeCount; t++ {
		all = append(all, t)
	}
	return all
}

// Valid reports whether t is a known type.
func (t Type) Valid() bool { return t >= Bool && t < typeCount }

// Size is the width of one element in bytes, or 0 for an unknown type.
func (t Type) Size() int {
	if t >= typeCount {
		return 0
	}
	return types[t].size
}

func (t Type) String() string {
	if !t.Valid() {
		return fmt.Sprintf("type(%d)", uint8(t))
	}
	return types[t].name
}

// Integer reports whether t is a signed or unsigned integer.
func (t Type) Integer() bool { return t >= Int8 && t <= Uint64 }

// Complex reports whether t is a complex type.
func (t Type) Complex() bool { return t == Complex64 || t == Complex128 }

// Op is a reduction operator.
type Op uint8

// The operators. The zero value is no operator.
const (
	Sum Op = iota + 1
	Product
	Min
	Max
	Avg
	PremulSum
	BitAnd
	BitOr
	BitXor
	opCount
)

var opNames = [opCount]string{
	Sum: "SUM", Product: "PRODUCT", Min: "MIN", Max: "MAX", Avg: "AVG",
	PremulSum: "PREMUL_SUM", BitAnd: "BAND", BitOr: "BOR", BitXor: "BXOR",
}

// Ops lists every operator.
func Ops() []Op {
	all := make([]Op, 0, opCount)
	for op := Sum; op < opCount; op++ {
		all = append(all, op)
	}
	return all
}

// Valid reports whether op is a known operator.
func (op Op) Valid() bool { return op >= Sum && op < opCount }

func (op Op) String() string {
	if !op.Valid() {
		return fmt.Sprintf("operator(%d)", uint8(op))
	}
	return opNames[op]
}

// Supports reports whether op is defined on t.
func (op Op) Supports(t Type) bool {
	switch op {
	case Sum, Product:
		return t.Valid()
	case Min, Max:
		return t.Valid() && !t.Complex()
	case Avg:
		return t.Valid() && t != Bool
	case PremulSum:
		return t.Valid() && t != Bool && !t.Integer()
	case BitAnd, BitOr, BitXor:
		return t == Bool || t.Integer()
	}
	return false
}
