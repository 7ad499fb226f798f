package pg

import (
	"math"
	"reflect"
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/nvidia/cuda"
)

// Type is an element type.
type Type uint8

// The element types. Operations that only move data take anything as Uint8: see Call.TypeName.
const (
	Bool       = Type(dtype.Bool)
	Int8       = Type(dtype.Int8)
	Uint8      = Type(dtype.Uint8)
	Int16      = Type(dtype.Int16)
	Uint16     = Type(dtype.Uint16)
	Int32      = Type(dtype.Int32)
	Uint32     = Type(dtype.Uint32)
	Int64      = Type(dtype.Int64)
	Uint64     = Type(dtype.Uint64)
	Float16    = Type(dtype.Float16)
	BFloat16   = Type(dtype.BFloat16)
	Float32    = Type(dtype.Float32)
	Float64    = Type(dtype.Float64)
	Complex64  = Type(dtype.Complex64)
	Complex128 = Type(dtype.Complex128)
	Float8E4M3 = Type(dtype.Float8E4M3)
	Float8E5M2 = Type(dtype.Float8E5M2)
)

// Size is the width of one element in bytes, or 0 for an unknown type.
func (t Type) Size() int { return dtype.Type(t).Size() }

func (t Type) String() string { return dtype.Type(t).String() }

// Element is a Go type that reductions understand. For 16- and 8-bit floats see Buffer.As.
type Element interface {
	~bool | ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 |
		~float32 | ~float64 | ~complex64 | ~complex128
}

// Buffer is typed memory on the host or on a CUDA device. The zero value is no buffer.
// A constructor's complaint about its arguments is returned by the call that uses the buffer.
type Buffer struct {
	mem buffer.Buffer
	err error
}

var kindTypes = [...]dtype.Type{
	reflect.Bool: dtype.Bool, reflect.Int: dtype.Int64, reflect.Uint: dtype.Uint64,
	reflect.Int8: dtype.Int8, reflect.Int16: dtype.Int16, reflect.Int32: dtype.Int32, reflect.Int64: dtype.Int64,
	reflect.Uint8: dtype.Uint8, reflect.Uint16: dtype.Uint16, reflect.Uint32: dtype.Uint32, reflect.Uint64: dtype.Uint64,
	reflect.Float32: dtype.Float32, reflect.Float64: dtype.Float64,
	reflect.Complex64: dtype.Complex64, reflect.Complex128: dtype.Complex128,
}

// Slice is the host memory of xs.
func Slice[T Element](xs []T) Buffer {
	return Buffer{mem: buffer.Host(unsafe.Pointer(unsafe.SliceData(xs)), len(xs), typeOf[T]())}
}

func typeOf[T Element]() dtype.Type { return kindTypes[reflect.TypeFor[T]().Kind()] }

// Device is count elements of CUDA memory at address. Each call checks it against the driver.
func Device(address uintptr, count int, t Type) Buffer {
	if err := checkExtent(address, count, t); err != nil {
		return Buffer{err: err}
	}
	return Buffer{mem: buffer.Device(address, count, dtype.Type(t))}
}

// Pointer is count elements at p, in memory that Go did not allocate. If the CUDA driver is
// loaded, it decides whether that is host or device memory.
func Pointer(p unsafe.Pointer, count int, t Type) Buffer {
	if cuda.IsDeviceMemory(uintptr(p)) {
		return Device(uintptr(p), count, t)
	}
	if err := checkExtent(uintptr(p), count, t); err != nil {
		return Buffer{err: err}
	}
	return Buffer{mem: buffer.Host(p, count, dtype.Type(t))}
}

func checkExtent(address uintptr, count int, t Type) error {
	switch {
	case t.Size() == 0:
		return fault.Argumentf("unknown element %v", t)
	case count < 0 || count > math.MaxInt>>8:
		return fault.Argumentf("a buffer cannot have %d elements", count)
	case address == 0 && count > 0:
		return fault.Argumentf("a buffer of %d elements has a null address", count)
	}
	return nil
}

// Join lays buffers of one type and one memory kind end to end without copying them. One call
// on the result does the work of many: this is the coalesced form of every operation.
func Join(parts ...Buffer) Buffer {
	if len(parts) == 0 {
		return Buffer{err: fault.Argumentf("Join needs at least one buffer")}
	}
	mems := make([]buffer.Buffer, len(parts))
	var host, device bool
	for i, part := range parts {
		switch {
		case part.err != nil:
			return part
		case !part.mem.Present():
			return Buffer{err: fault.Argumentf("part %d of a joined buffer is missing", i)}
		case part.Type() != parts[0].Type():
			return Buffer{err: fault.Argumentf("part %d of a joined buffer is %v but part 0 is %v", i, part.Type(), parts[0].Type())}
		case part.Len() > 0:
			device, host = device || part.mem.OnDevice(), host || !part.mem.OnDevice()
		}
		mems[i] = part.mem
	}
	if host && device {
		return Buffer{err: fault.Argumentf("a joined buffer has parts in both host and device memory")}
	}
	return Buffer{mem: buffer.Join(mems)}
}

// As reads the same memory as elements of t, for example a []uint16 as BFloat16.
func (b Buffer) As(t Type) Buffer {
	if b.err == nil && !b.mem.Retype(dtype.Type(t)) {
		b.err = fault.Argumentf("%d elements of %v are not a whole number of %v", b.Len(), b.Type(), t)
	}
	return b
}

// Len is the number of elements.
func (b Buffer) Len() int { return b.mem.Len() }

// Type is the element type.
func (b Buffer) Type() Type { return Type(b.mem.Type()) }
