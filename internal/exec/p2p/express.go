package p2p

import (
	"math"
	"unsafe"

	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/planning/plan"
)

// Express does a small send or receive with a rank of this host at once, where nothing else is in
// flight and a receive's message is the next to come, within spins polls. Otherwise it does
// nothing, and leaves any complaint about the arguments to the general path.
func (e *Engine) Express(c *call.Plain, vci, spins int) (bytes int, done bool) {
	if c.Kind != plan.Send && c.Kind != plan.Recv || e.Pending > 0 || uint(c.Rank) >= uint(len(e.peers)) || uint(c.Tag) > math.MaxInt32 {
		return 0, false
	}
	p, with := e.peers[c.Rank], e.links.Local(c.Rank)
	if with == nil || p.gone != nil {
		return 0, false
	}
	if c.Kind == plan.Send {
		if c.InBytes < 0 || c.InBytes > min(leastTile, e.tile) || c.InBytes+messageCost > p.credit {
			return 0, false
		}
		h := link.Header{Kind: frameEager, ID: p.lastID + 1, Key: uint64(c.Tag), Total: uint64(c.InBytes), Type: uint8(c.Type), VCI: uint8(vci)}
		if done = with.Send(&h, unsafe.Slice((*byte)(c.In), c.InBytes)); done {
			p.lastID++
			p.credit -= c.InBytes + messageCost
		}
		return c.InBytes, done
	}
	if !e.early.byKey.Empty() {
		return 0, false
	}
	h := with.AwaitHead(spins)
	if h == nil || h.Kind != frameEager || h.Slot != 0 || h.Total != uint64(h.Size) || int(h.Size) > c.OutBytes ||
		h.Key != uint64(c.Tag) || h.Type != uint8(c.Type) || int(h.VCI) != vci {
		return 0, false
	}
	bytes = int(h.Size)
	with.ReadInto(unsafe.Slice((*byte)(c.Out), bytes))
	with.Release()
	if e.returnCredit(p, bytes); p.replies.Len() > 0 {
		e.write(p)
	}
	return bytes, true
}
