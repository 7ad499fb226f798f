package p2p

import "github.com/gompi/gompi/internal/link"

// Between hosts, asking leave to send a large message costs a round trip. So a large receive
// invites its sender in advance. An invitation is credit for one eager message with its tag, of up
// to its length. Matching does not rely on it: if the receive is withdrawn meanwhile, the message
// is kept like any other that came early.
type invitation struct {
	key   uint64 // The matchKey of the VCI and the tag.
	bytes int    // It is 0 if there is no invitation.
}

// invite follows the posting of a receive that no message has matched.
func (e *Engine) invite(t *Transfer) {
	if t.Out.Bytes() <= eagerBytes || t.onDevice || e.posted.wildcards > 0 || e.posted.byKey.First(t.key()) != t {
		return
	}
	if p := e.peers[t.Peer]; !p.local && p.link != nil && p.gone == nil {
		p.largestInvitation = max(p.largestInvitation, t.Out.Bytes())
		p.replies.Push(link.Header{Kind: frameInvite, ID: p.lastStart, Key: matchKey(0, t.VCI, t.Tag), Total: uint64(t.Out.Bytes())})
		e.write(p)
	}
}

// invited keeps an invitation, unless it has crossed a message that may take its receive.
func (p *peer) invited(h *link.Header) {
	if h.ID == p.lastID {
		p.invitation = invitation{h.Key, int(h.Total)}
	}
}

// answers reports whether t is the message that i was meant for.
func (i invitation) answers(t *Transfer) bool {
	return i.bytes > 0 && i.key == matchKey(0, t.VCI, t.Tag)
}
