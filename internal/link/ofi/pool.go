package ofi

import (
	"unsafe"

	"github.com/gompi/gompi/internal/link"
)

// envelope begins every message. A message without a tile only carries credit.
type envelope struct {
	source uint32
	isTile uint32
	number uint64 // The tile's place among those of its link.
	// limit is the cost up to which the receiver of this message may begin tiles, counted from the first.
	limit  uint64
	header link.Header
}

// envelopeBytes keeps a payload aligned to a cache line.
const envelopeBytes = 64

var _ [envelopeBytes - unsafe.Sizeof(envelope{})]byte

func envelopeOf(message []byte) *envelope { return (*envelope)(unsafe.Pointer(&message[0])) }

// Buffers come in two classes, each with a tag of its own, so that small messages take no large buffer.
const (
	small = iota
	large
	classes

	smallBytes = envelopeBytes + 16<<10
	largeBytes = envelopeBytes + link.MaxTile
)

// shapes gives each class's size, its buffers for each direction, and how many of them wait for a message.
var shapes = [classes]struct{ bytes, buffers, posted int }{
	small: {smallBytes, 64, 32},
	large: {largeBytes, 8, 4},
}

func classOf(payloadBytes int) int {
	if envelopeBytes+payloadBytes <= smallBytes {
		return small
	}
	return large
}

// buffer is registered memory for one message.
type buffer struct {
	operation int
	class     int
	memory    []byte
	receiving bool // The provider has it for a receive.
	// A buffer that is being sent has a destination, and a message at the start of its memory.
	to     *Link
	length int
}

// pool is the free buffers of one class and direction. It is a stack, so that the buffer which is
// used next is still in the cache.
type pool []*buffer

func (p *pool) put(b *buffer) { *p = append(*p, b) }

func (p *pool) take() *buffer {
	b := (*p)[len(*p)-1]
	*p = (*p)[:len(*p)-1]
	return b
}

// poolSizes gives the number and the bytes of all of an endpoint's buffers.
func poolSizes() (buffers, bytes int) {
	for _, shape := range shapes {
		buffers, bytes = buffers+2*shape.buffers, bytes+2*shape.buffers*shape.bytes
	}
	return buffers, bytes
}

// fillPools cuts the registered memory into buffers.
func (e *endpoint) fillPools() {
	memory := e.fabric.Memory
	for class, shape := range shapes {
		for _, p := range []*pool{&e.sendPools[class], &e.receivePools[class]} {
			for range shape.buffers {
				b := &buffer{operation: len(e.buffers), class: class, memory: memory[:shape.bytes:shape.bytes]}
				e.buffers, memory = append(e.buffers, b), memory[shape.bytes:]
				p.put(b)
			}
		}
	}
}
