package ofi

import (
	"errors"
	"slices"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/ofi/libfabric"
)

// sender is the sending half of a Link.
type sender struct {
	tiles        uint64 // How many Send has taken.
	spent, limit uint64 // Their cost, and the cost up to which the peer allows more.
	held         [classes]int
	unflushed    int
	blocked      bool // The last Send returned false.
	crediting    bool // A message with only credit is in flight.
	owed         bool // The link is in the endpoint's list of that name.
}

// Send implements link.Link. It takes a tile whole or not at all.
func (l *Link) Send(h *link.Header, payload []byte) bool {
	e, s, class := l.endpoint, &l.out, classOf(len(payload))
	e.mu.Lock()
	defer e.mu.Unlock()
	// A peer that is slow to receive must leave buffers for the others.
	if s.blocked = s.spent >= s.limit || len(e.sendPools[class]) == 0 || s.held[class] >= shapes[class].buffers/2; s.blocked {
		return false
	}
	// Like a socket, the link takes tiles for a peer that has left until its window is full.
	if s.spent += cost(len(payload)); l.err != nil {
		return true
	}
	b := e.sendPools[class].take()
	copy(b.memory[envelopeBytes:], payload)
	message := envelopeOf(b.memory)
	message.isTile, message.number, message.header = 1, s.tiles, *h
	message.header.Size = uint32(len(payload))
	s.tiles++
	s.unflushed++
	e.unflushed.Add(1)
	l.transmit(b, len(payload))
	// A send often completes at once. Left unflushed, it would wake the progress thread for nothing.
	e.pollLocked()
	return true
}

// sendCredit tells the peer its limit, or has a later poll do so. It reports whether that is done.
func (l *Link) sendCredit() bool {
	e, s := l.endpoint, &l.out
	if l.err != nil {
		return true
	}
	if s.crediting || len(e.sendPools[small]) == 0 {
		if !s.owed {
			s.owed, e.owed = true, append(e.owed, l)
		}
		return false
	}
	b := e.sendPools[small].take()
	*envelopeOf(b.memory), s.crediting = envelope{}, true
	l.transmit(b, 0)
	return true
}

func (l *Link) transmit(b *buffer, payloadBytes int) {
	e, message := l.endpoint, envelopeOf(b.memory)
	l.in.granted = max(l.in.granted, l.in.consumed+e.window())
	message.source, message.limit = uint32(e.Rank), l.in.granted
	b.to, b.length = l, envelopeBytes+payloadBytes
	if l.out.held[b.class]++; !e.post(b) {
		e.refused = append(e.refused, b)
	}
}

// post reports whether a send needs no further try.
func (e *endpoint) post(b *buffer) bool {
	l := b.to
	if l.err == nil {
		err := e.fabric.Send(b.operation, b.memory[:b.length], l.address, l.cookie+uint64(b.class))
		if err == nil || errors.Is(err, libfabric.ErrAgain) {
			return err == nil
		}
		l.fail(e.failure("send", err))
	}
	e.finishSend(b, 0)
	return true
}

// retrySends reports whether any send that had to wait has gone.
func (e *endpoint) retrySends() bool {
	waiting := len(e.refused) + len(e.owed)
	if waiting == 0 {
		return false
	}
	e.refused = slices.DeleteFunc(e.refused, e.post)
	e.owed = slices.DeleteFunc(e.owed, func(l *Link) bool {
		l.out.owed = !l.sendCredit()
		return !l.out.owed
	})
	return len(e.refused)+len(e.owed) < waiting
}

func (e *endpoint) finishSend(b *buffer, result int32) {
	l := b.to
	if result < 0 {
		l.fail(e.failure("send", libfabric.Error(-result)))
	}
	if envelopeOf(b.memory).isTile == 0 {
		l.out.crediting = false
	} else if l.out.unflushed--; l.err == nil {
		e.unflushed.Add(-1)
	}
	l.out.held[b.class]--
	b.to = nil
	e.sendPools[b.class].put(b)
}
