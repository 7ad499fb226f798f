// Package link is what the links between ranks have in common.
//
// A link carries tiles in order, each under a header. No method blocks: one that cannot finish
// returns false and is called again with the same arguments. A link belongs to one lane (a VCI,
// or the send/recv lane), and only the thread that drives that lane uses it.
package link

// MaxTile is the largest payload that any link carries or accepts.
const MaxTile = 512 << 10

// Header describes a tile. Links give no meaning to any field but Size.
type Header struct {
	Size  uint32 // bytes of payload; set by the link
	ID    uint32
	Key   uint64
	Total uint64
	Kind  uint8
	Type  uint8
	VCI   uint8
	Slot  uint8
}

// Link is both directions between two ranks.
type Link interface {
	// Head gives the header of the oldest unreleased tile, or nil if there is none yet.
	Head() *Header
	// Body gives that tile's payload, which is valid until the next call on the link.
	Body() ([]byte, bool)
	// ReadInto is Body for a payload that is wanted at dst, and saves a copy where it can.
	ReadInto(dst []byte) bool
	// Release discards a tile whose payload has been read.
	Release()
	// Send takes a tile. The payload must stay as it is until Flush returns true.
	Send(h *Header, payload []byte) bool
	// Flush reports whether all that Send took has left the caller's memory.
	Flush() bool
	// Err is why the link will carry nothing more, or nil.
	Err() error
}
