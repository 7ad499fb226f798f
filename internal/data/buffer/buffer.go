// Package buffer describes a caller's memory together with its kind.
//
// Host code gets bytes from host buffers only: a device buffer yields addresses, which Go cannot
// dereference. That is what keeps the CPU away from device pointers.
package buffer

import (
	"sort"
	"unsafe"

	"github.com/gompi/gompi/internal/data/dtype"
)

// Buffer is elements of one type in one or more pieces of host or device memory.
// The zero value is no buffer.
type Buffer struct {
	first  piece
	joined *[]piece // It lists all pieces if there are several.
	bytes  int
	typ    dtype.Type
	device bool
}

type piece struct {
	host       unsafe.Pointer
	device     uintptr
	start, end int // These are offsets within the joined buffer.
}

// Host is count elements of host memory.
func Host(base unsafe.Pointer, count int, t dtype.Type) Buffer {
	bytes := count * t.Size()
	return Buffer{first: piece{host: base, end: bytes}, bytes: bytes, typ: t}
}

// Device is count elements of CUDA memory.
func Device(base uintptr, count int, t dtype.Type) Buffer {
	bytes := count * t.Size()
	return Buffer{first: piece{device: base, end: bytes}, bytes: bytes, typ: t, device: true}
}

// Join lays buffers of one type and one memory kind end to end.
func Join(parts []Buffer) Buffer {
	whole := Buffer{typ: parts[0].typ}
	var pieces []piece
	for i := range parts {
		for k := range parts[i].Pieces() {
			p := *parts[i].piece(k)
			size := p.end - p.start
			whole.device = parts[i].device
			p.start, p.end = whole.bytes, whole.bytes+size
			pieces = append(pieces, p)
			whole.bytes += size
		}
	}
	if len(pieces) > 0 {
		whole.first = pieces[0]
	}
	if len(pieces) > 1 {
		whole.joined = &pieces
	}
	return whole
}

// Retype changes the element type, unless some piece is not a whole number of the new elements.
func (b *Buffer) Retype(t dtype.Type) bool {
	if !t.Valid() {
		return false
	}
	for i := range b.Pieces() {
		if _, bytes := b.Piece(i); bytes%t.Size() != 0 {
			return false
		}
	}
	b.typ = t
	return true
}

// Present reports whether b is a buffer at all, empty or not.
func (b *Buffer) Present() bool { return b.typ != 0 }

// Type is the element type.
func (b *Buffer) Type() dtype.Type { return b.typ }

// Bytes is the length in bytes.
func (b *Buffer) Bytes() int { return b.bytes }

// Len is the length in elements.
func (b *Buffer) Len() int {
	if b.bytes == 0 {
		return 0
	}
	return b.bytes / b.typ.Size()
}

// OnDevice reports whether b is CUDA memory.
func (b *Buffer) OnDevice() bool { return b.device }

// Contiguous gives the start of a host buffer in one piece, or of no buffer.
func (b *Buffer) Contiguous() (start unsafe.Pointer, ok bool) {
	return b.first.host, !b.device && b.joined == nil
}

// Pieces is the number of contiguous, non-empty pieces.
func (b *Buffer) Pieces() int {
	if b.joined != nil {
		return len(*b.joined)
	}
	return min(b.bytes, 1)
}

// Piece gives the address and length of piece i, of either memory kind.
func (b *Buffer) Piece(i int) (address uintptr, bytes int) {
	p := b.piece(i)
	return p.address(), p.end - p.start
}

// Address gives the address of the byte at offset, and how many of the next limit bytes follow it.
func (b *Buffer) Address(offset, limit int) (address uintptr, bytes int) {
	p := b.find(offset)
	return p.address() + uintptr(offset-p.start), min(limit, p.end-offset)
}

// View gives the bytes from offset on, up to limit or the end of their piece. It panics on a
// device buffer.
func (b *Buffer) View(offset, limit int) []byte {
	if limit == 0 {
		return nil
	}
	if b.device {
		panic("gompi: host access to a device buffer")
	}
	p := b.find(offset)
	return unsafe.Slice((*byte)(p.host), p.end-p.start)[offset-p.start : min(offset+limit, p.end)-p.start]
}

// CopyFrom writes src into a host buffer at offset.
func (b *Buffer) CopyFrom(offset int, src []byte) {
	for done := 0; done < len(src); {
		done += copy(b.View(offset+done, len(src)-done), src[done:])
	}
}

// CopyTo fills dst from a host buffer at offset.
func (b *Buffer) CopyTo(dst []byte, offset int) {
	for done := 0; done < len(dst); {
		done += copy(dst[done:], b.View(offset+done, len(dst)-done))
	}
}

func (b *Buffer) piece(i int) *piece {
	if b.joined == nil {
		return &b.first
	}
	return &(*b.joined)[i]
}

func (b *Buffer) find(offset int) *piece {
	if b.joined == nil {
		return &b.first
	}
	pieces := *b.joined
	return &pieces[sort.Search(len(pieces)-1, func(i int) bool { return pieces[i].end > offset })]
}

func (p *piece) address() uintptr { return uintptr(p.host) + p.device }
