package ofi

import (
	"errors"
	"fmt"

	"github.com/gompi/gompi/internal/base/fifo"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/ofi/libfabric"
)

// A peer may begin a tile while the cost of those that are unreleased is below its window. The
// links of an endpoint share allWindows, within the bounds for one.
const (
	allWindows  = 16 << 20
	mostWindow  = 4 << 20
	leastWindow = 16 << 10
	mostSpares  = 8
)

func cost(payloadBytes int) uint64 { return uint64(payloadBytes) + 4*envelopeBytes }

func (e *endpoint) window() uint64 {
	return uint64(min(max(allWindows/len(e.links), leastWindow), mostWindow))
}

// receiver is the receiving half of a Link.
type receiver struct {
	tiles             fifo.Queue[arrival] // Sorted by number, with gaps for those still on their way.
	released          uint64
	consumed, granted uint64 // The cost of the released tiles, and the limit that the peer was told.
	// head is the message that Head has shown. Only the lane's thread uses it, and needs no mutex.
	head []byte
}

type arrival struct {
	number  uint64
	message []byte
	buffer  *buffer // It is nil if the message has been moved to unregistered memory.
}

func (r *receiver) ready() bool { return r.tiles.Len() > 0 && r.tiles.First().number == r.released }

func (r *receiver) arrived() uint64 { return r.released + uint64(r.tiles.Len()) }

// postReceives reports whether the provider took all that it was offered.
func (e *endpoint) postReceives() bool {
	for class := range shapes {
		for free := &e.receivePools[class]; e.posted[class] < shapes[class].posted && len(*free) > 0; e.posted[class]++ {
			b := free.take()
			if err := e.fabric.Receive(b.operation, b.memory, e.cookie+uint64(class)); err != nil {
				if free.put(b); !errors.Is(err, libfabric.ErrAgain) {
					e.fail(e.failure("receive", err))
				}
				return false
			}
			b.receiving = true
		}
	}
	return true
}

func (e *endpoint) finishReceive(b *buffer, length int) {
	e.posted[b.class]--
	b.receiving = false
	message, free := envelopeOf(b.memory), &e.receivePools[b.class]
	l := e.links[int(message.source)]
	if l == nil || length != envelopeBytes+int(message.header.Size) || message.isTile != 0 && message.number < l.in.released {
		e.fail(fmt.Errorf("libfabric's provider %s delivered a message of %d bytes that no peer can have sent", e.device.Provider, length))
		return
	}
	if l.out.limit = max(l.out.limit, message.limit); message.isTile == 0 {
		free.put(b)
		return
	}
	tile := arrival{message.number, b.memory[:length], b}
	// Tiles that nobody reads yet must not take the last buffers, which a tile that is needed first may lack.
	if e.posted[b.class]+len(*free) < shapes[b.class].posted/2 {
		tile.message, tile.buffer = append(e.spare(length), tile.message...), nil
		free.put(b)
	}
	l.in.tiles.Push(tile)
	tiles := l.in.tiles.Items()
	for i := len(tiles) - 1; i > 0 && tiles[i-1].number > tile.number; i-- {
		tiles[i-1], tiles[i] = tile, tiles[i-1]
	}
}

// spare gives empty memory with room for a message, and not much more.
func (e *endpoint) spare(length int) []byte {
	if last := len(e.spares) - 1; last >= 0 {
		memory := e.spares[last]
		if e.spares = e.spares[:last]; cap(memory) >= length && cap(memory) <= 2*length {
			return memory[:0]
		}
	}
	return make([]byte, 0, length)
}

// Head implements link.Link.
func (l *Link) Head() *link.Header {
	r := &l.in
	if r.head == nil {
		l.endpoint.mu.Lock()
		defer l.endpoint.mu.Unlock()
		if !r.ready() {
			return nil
		}
		r.head = r.tiles.First().message
	}
	return &envelopeOf(r.head).header
}

// Body implements link.Link.
func (l *Link) Body() ([]byte, bool) { return l.in.head[envelopeBytes:], true }

// ReadInto implements link.Link.
func (l *Link) ReadInto(dst []byte) bool {
	copy(dst, l.in.head[envelopeBytes:])
	return true
}

// Release implements link.Link.
func (l *Link) Release() {
	e, r := l.endpoint, &l.in
	e.mu.Lock()
	defer e.mu.Unlock()
	tile := r.tiles.Pop()
	if tile.buffer != nil {
		e.receivePools[tile.buffer.class].put(tile.buffer)
	} else if len(e.spares) < mostSpares {
		e.spares = append(e.spares, tile.message)
	}
	r.head, r.released, r.consumed = nil, r.released+1, r.consumed+cost(len(tile.message)-envelopeBytes)
	// Tiles in the other direction carry credit too, and often make this message needless.
	if r.granted <= r.consumed+e.window()/2 {
		l.sendCredit()
	}
}
