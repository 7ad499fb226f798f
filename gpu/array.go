package gpu

import (
	"errors"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/nvidia/cuda"
)

// Element is a type that an Array can hold. Keep 16- and 8-bit floats as uint16 and uint8.
type Element interface {
	~bool | ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 |
		~float32 | ~float64 | ~complex64 | ~complex128
}

// Array is elements in a GPU's memory. The garbage collector does not release it: call Free.
type Array[T Element] struct {
	device  *cuda.Device
	address uintptr
	count   int
	freed   atomic.Bool
}

// Alloc makes an array of count zeros on d.
func Alloc[T Element](d *Device, count int) (*Array[T], error) {
	size := int(unsafe.Sizeof(*new(T)))
	switch {
	case d == nil || d.cuda == nil:
		return nil, fault.Argumentf("the device is missing: get one from Open")
	case count < 0 || count > math.MaxInt/size:
		return nil, fault.Argumentf("an array cannot have %d elements", count)
	case count == 0:
		return &Array[T]{device: d.cuda}, nil
	}
	address, err := d.cuda.Alloc(count * size)
	if err != nil {
		return nil, err
	}
	if err := d.cuda.Zero(address, count*size); err != nil {
		return nil, errors.Join(err, d.cuda.Free(address))
	}
	return &Array[T]{device: d.cuda, address: address, count: count}, nil
}

// Address is the device address of the first element, or 0 for an empty or freed array.
func (a *Array[T]) Address() uintptr {
	if a.freed.Load() {
		return 0
	}
	return a.address
}

// Len is the number of elements.
func (a *Array[T]) Len() int { return a.count }

// Upload copies src to the start of a, after what is already enqueued on s, and waits until it is done.
func (a *Array[T]) Upload(s *Stream, src []T) error {
	if err := a.checkCopy(s, len(src)); err != nil || len(src) == 0 {
		return err
	}
	return a.device.Upload(s.handle, a.address, bytesOf(src))
}

// Download fills dst from the start of a, after what is already enqueued on s, and waits until it is done.
func (a *Array[T]) Download(s *Stream, dst []T) error {
	if err := a.checkCopy(s, len(dst)); err != nil || len(dst) == 0 {
		return err
	}
	return a.device.Download(s.handle, bytesOf(dst), a.address)
}

// Free releases a, after waiting for all of the GPU's streams. Freeing again does nothing.
func (a *Array[T]) Free() error {
	if a.freed.Swap(true) || a.address == 0 {
		return nil
	}
	return a.device.Free(a.address)
}

func (a *Array[T]) checkCopy(s *Stream, count int) error {
	switch err := s.check(); {
	case err != nil:
		return err
	case a.device == nil:
		return fault.Argumentf("the array is missing: get one from Alloc")
	case a.freed.Load():
		return fault.Argumentf("the array was freed")
	case s.device != a.device:
		return fault.Argumentf("the array is on CUDA device %d but the stream is on device %d", a.device.Ordinal, s.device.Ordinal)
	case count > a.count:
		return fault.Argumentf("cannot copy %d elements with an array of %d", count, a.count)
	}
	return nil
}

func bytesOf[T Element](xs []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&xs[0])), len(xs)*int(unsafe.Sizeof(xs[0])))
}
