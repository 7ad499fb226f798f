package tcp

import (
	"encoding/binary"
	"fmt"

	"github.com/gompi/gompi/internal/link"
)

// A frame is a little-endian header and its payload. The header's second word holds the size in
// its low three bytes, and in its high byte how many flows carry the payload.
const (
	headerBytes = 32
	frameMagic  = 0x32746d67 // "gmt2"
)

func putHeader(b *[headerBytes]byte, h *link.Header, size, stripes int) {
	binary.LittleEndian.PutUint32(b[0:], frameMagic)
	binary.LittleEndian.PutUint32(b[4:], uint32(size|stripes<<24))
	binary.LittleEndian.PutUint64(b[8:], h.Key)
	binary.LittleEndian.PutUint64(b[16:], h.Total)
	binary.LittleEndian.PutUint32(b[24:], h.ID)
	b[28], b[29], b[30], b[31] = h.Kind, h.Type, h.VCI, h.Slot
}

func parseHeader(h *link.Header, b *[headerBytes]byte) (stripes int, err error) {
	if magic := binary.LittleEndian.Uint32(b[0:]); magic != frameMagic {
		return 0, fmt.Errorf("a frame begins with %#08x, not with gompi's mark", magic)
	}
	*h = link.Header{
		Size: binary.LittleEndian.Uint32(b[4:]) & (1<<24 - 1), Key: binary.LittleEndian.Uint64(b[8:]),
		Total: binary.LittleEndian.Uint64(b[16:]), ID: binary.LittleEndian.Uint32(b[24:]),
		Kind: b[28], Type: b[29], VCI: b[30], Slot: b[31],
	}
	stripes = int(b[7])
	switch {
	case h.Size > link.MaxTile:
		return 0, fmt.Errorf("a frame of %d bytes is beyond the limit of %d", h.Size, link.MaxTile)
	case stripes < 1 || stripes > mostFlows || stripes > 1 && h.Size < stripedBytes:
		return 0, fmt.Errorf("a frame of %d bytes claims to come over %d flows", h.Size, stripes)
	}
	return stripes, nil
}
