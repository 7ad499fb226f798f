package ofi

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gompi/gompi/internal/link/ofi/libfabric"
)

// note is a message on a link's TCP connection.
type note struct {
	Kind  uint8
	Value uint64
}

const (
	noteRequest = iota // Say when this many tiles have arrived.
	noteReceipt        // This many have.
	noteFailure        // The link has failed with this error of libfabric's.
)

// receipts is what the peer has confirmed. A completed send may still lie in a buffer of the
// provider's or the kernel's, where closing the endpoint would destroy it.
type receipts struct {
	tiles   uint64
	count   int
	awaited bool
}

// write never blocks, because at most one note of each kind is on its way. readNotes finds any error.
func (l *Link) write(kind uint8, value uint64) {
	_ = binary.Write(l.conn, binary.LittleEndian, note{kind, value})
}

func (l *Link) requestReceipt() {
	if !l.receipts.awaited {
		l.receipts.awaited = true
		l.write(noteRequest, l.out.tiles)
	}
}

// reportFailure tells the peer the cause, which only this rank's provider may know.
func (l *Link) reportFailure() {
	if cause, ok := errors.AsType[libfabric.Error](l.err); ok {
		l.write(noteFailure, uint64(cause))
	}
}

// delivered reports whether the peers have all tiles, and asks those that have yet to say so.
func (e *endpoint) delivered() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	delivered := true
	for _, l := range e.links {
		if l.err == nil && l.receipts.tiles < l.out.tiles {
			delivered = false
			l.requestReceipt()
		}
	}
	return delivered
}

// readNotes runs for as long as the connection lasts. Its end is the only sign that a peer has
// gone: libfabric would leave the receives pending and refuse the sends for ever.
func (l *Link) readNotes() {
	e := l.endpoint
	for {
		var n note
		err := binary.Read(l.conn, binary.LittleEndian, &n)
		if err == nil {
			err = l.takeNote(n)
		}
		if err != nil {
			for range len(e.buffers) { // This takes in what has arrived, however busy the other links are.
				if !e.pollAside() {
					break
				}
			}
			l.abandon(err)
			return
		}
	}
}

func (l *Link) takeNote(n note) error {
	e := l.endpoint
	switch n.Kind {
	case noteRequest:
		e.goroutines.Go(func() {
			e.pollUntil(func() bool { return l.err != nil || l.in.arrived() >= n.Value })
			l.write(noteReceipt, n.Value)
		})
	case noteReceipt:
		e.mu.Lock()
		defer e.mu.Unlock()
		l.receipts = receipts{tiles: n.Value, count: l.receipts.count + 1}
	case noteFailure:
		return fmt.Errorf("libfabric's provider %s failed on the peer: %s", e.device.Provider, libfabric.Error(n.Value).Error())
	default:
		return fmt.Errorf("the peer sent a note of the unknown kind %d", n.Kind)
	}
	return nil
}
