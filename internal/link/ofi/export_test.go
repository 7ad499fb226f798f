//go:build cgo

package ofi

import (
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/ofi/libfabric"
)

// AllWindows is what the peers of one endpoint may send ahead, together.
const AllWindows = allWindows

// EndpointOf gives what a link receives on, and the tag of its small messages.
func EndpointOf(l link.Remote) (*libfabric.Device, *libfabric.Endpoint, uint64) {
	e := l.(*Link).endpoint
	return e.device, e.fabric, e.cookie
}

// FirstTile writes an empty first tile from a rank into memory, and gives that message.
func FirstTile(memory []byte, source int, h link.Header) []byte {
	*envelopeOf(memory) = envelope{source: uint32(source), isTile: 1, header: h}
	return memory[:envelopeBytes]
}
