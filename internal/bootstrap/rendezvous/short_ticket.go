package rendezvous

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"net/netip"

	"github.com/gompi/gompi/internal/bootstrap/auth"
)

// A short ticket is gompi2 and then, in base 64, the secret, the port, and each address after its
// length. Its ID is derived from the secret. That leaves room for 11 addresses of IPv4, or 3 of IPv6.
const (
	shortTicketPrefix = "gompi2"
	shortTicketLength = 127
)

var shortEncoding = base64.RawURLEncoding

func (t ticket) derivedID() auth.ID {
	digest := sha256.Sum256(append([]byte("the ID of a ticket "), t.secret[:]...))
	return auth.ID(digest[:len(t.id)])
}

// shortString leaves out host names, and the addresses for which there is no room.
func (t ticket) shortString() string {
	packed := binary.BigEndian.AppendUint16(t.secret[:], uint16(t.port))
	room := shortEncoding.DecodedLen(shortTicketLength - len(shortTicketPrefix))
	for _, host := range t.hosts {
		addr, err := netip.ParseAddr(host)
		if bytes := addr.AsSlice(); err == nil && len(packed)+1+len(bytes) <= room {
			packed = append(append(packed, byte(len(bytes))), bytes...)
		}
	}
	return shortTicketPrefix + shortEncoding.EncodeToString(packed)
}

// parseShortTicket takes what follows the prefix.
func parseShortTicket(text string) (t ticket, ok bool) {
	packed, err := shortEncoding.DecodeString(text)
	if err != nil || len(packed) < len(t.secret)+2 {
		return ticket{}, false
	}
	packed = packed[copy(t.secret[:], packed):]
	t.short, t.id, t.port = true, t.derivedID(), int(binary.BigEndian.Uint16(packed))
	for packed = packed[2:]; len(packed) > 0; {
		end := 1 + int(packed[0])
		if end > len(packed) {
			return ticket{}, false
		}
		addr, ok := netip.AddrFromSlice(packed[1:end])
		if !ok {
			return ticket{}, false
		}
		t.hosts, packed = append(t.hosts, addr.String()), packed[end:]
	}
	return t, true
}
