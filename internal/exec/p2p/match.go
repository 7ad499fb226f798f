package p2p

import (
	"slices"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/list"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/planning/plan"
)

// spareMessages bounds the memory that recycled messages keep.
const spareMessages = 32

// message is a send as its receiver knows it.
type message struct {
	source, vci, tag int
	id, typeDigest   uint32
	typ              dtype.Type
	total, arrived   int
	eager, invited   bool
	synchronous      bool
	buffered         bool // The payload is kept in data, since no receive could take it as it came.
	data             []byte
	receive          *Transfer

	early      list.Node[*message]
	earlyByKey [keysPerMessage]list.Node[*message]
}

// acceptsType lets plain bytes, on either side, stand for anything.
func (t *Transfer) acceptsType(m *message) bool {
	digest := t.TypeDigest()
	return m.typ == t.Type && m.typeDigest == digest || m.typ == dtype.Uint8 && m.typeDigest == 0 || t.Type == dtype.Uint8 && digest == 0
}

// elements names the type of m, as far as its receiver can.
func (m *message) elements(receive *Transfer) string {
	if m.typeDigest == 0 {
		return m.typ.String()
	} else if !receive.acceptsType(m) {
		return "bytes of another type"
	}
	return "bytes"
}

func (e *Engine) postReceive(t *Transfer) {
	if call.IsClaim(t.Tag) {
		e.match(t, e.claimed.take(t.Tag))
		return
	}
	m := e.early.oldestFor(t)
	switch {
	case m == nil:
		e.queueOf(t).add(t)
		e.countPosted(t, 1)
		e.invite(t)
	case t.Kind == plan.Probe:
		e.answer(t, m)
	case t.Kind == plan.MatchedProbe:
		e.early.remove(m)
		e.answer(t, m)
	default:
		e.early.remove(m)
		e.match(t, m)
	}
}

func (e *Engine) queueOf(t *Transfer) *postedReceives {
	if t.Kind == plan.Probe {
		return &e.probes
	}
	return &e.posted
}

func (e *Engine) unpost(t *Transfer) {
	e.queueOf(t).remove(t)
	e.countPosted(t, -1)
}

func (e *Engine) countPosted(t *Transfer, change int) {
	if t.Peer == call.AnyRank {
		e.anyRank += change
	} else {
		e.peer(t.Peer).receives += change
	}
}

// start takes in the first frame of a message.
func (e *Engine) start(p *peer, h *link.Header) bool {
	eager, invited, longest := h.Kind == frameEager, h.Slot&flagInvited != 0, eagerBytes
	if invited {
		longest = p.largestInvitation
	}
	if int64(h.Total) < 0 || eager && int(h.Total) > longest || uint64(h.Size) > h.Total || !dtype.Type(h.Type).Valid() {
		return e.protocolError(p, h)
	}
	payload, ok := p.link.Body()
	if !ok {
		return false
	}
	m := take(&e.spareMessages)
	*m = message{
		source: p.rank, vci: int(h.VCI), tag: int(uint32(h.Key)), id: h.ID, typ: dtype.Type(h.Type), typeDigest: uint32(h.Key >> 32),
		total: int(h.Total), arrived: len(payload), eager: eager, invited: invited, data: m.data[:0],
		synchronous: h.Slot&flagSynchronous != 0,
	}
	if p.lastStart = m.id; m.arrived < m.total {
		p.incoming[m.id] = m
	}
	t := e.posted.oldestFor(m)
	if t != nil && t.Kind == plan.MatchedProbe {
		t = nil // The message is kept like one that came early.
	} else if t != nil {
		e.unpost(t)
	}
	m.buffered = eager && (t == nil || t.onDevice || m.arrived > 0 || m.total == 0)
	if t != nil && eager && !t.onDevice && m.arrived == m.total {
		kept := m.data
		m.data = payload // It is delivered before the link moves on, so it needs no copy.
		e.match(t, m)
		m.data = kept
		return e.err == nil
	}
	if m.buffered {
		m.data = slices.Grow(m.data, m.total)[:m.total]
		copy(m.data, payload)
	}
	switch {
	case t != nil:
		e.match(t, m)
	case e.closing:
		e.refuse(m)
	default:
		if cap(m.data) > 2*len(m.data)+messageCost {
			m.data = append([]byte(nil), m.data...) // Credit does not cover a recycled buffer's spare room.
		}
		e.keep(m)
	}
	return e.err == nil
}

func (e *Engine) match(t *Transfer, m *message) {
	t.message, t.total, m.receive = m, m.total, t
	t.Result.Source, t.Result.Tag, t.Result.Count = m.source, m.tag, m.total/t.Type.Size()
	if m.total > t.Out.Bytes() || !t.acceptsType(m) {
		e.fail(fault.New(fault.ErrMismatch, "rank %d sent %d %s with tag %d, which does not fit rank %d's %s",
			m.source, m.total/m.typ.Size(), m.elements(t), m.tag, e.links.Rank, t))
	}
	if m.arrived < m.total {
		e.peers[m.source].cleared++
	}
	if e.err != nil || !e.proceed(t) {
		e.matched.Push(t)
	}
}

func (e *Engine) refuse(m *message) {
	if !m.eager || m.synchronous {
		e.peers[m.source].replies.Push(link.Header{Kind: frameRefuse, ID: m.id})
	}
}

// discard returns a received message's memory, and in time its credit.
func (e *Engine) discard(m *message) {
	if m.invited {
		m.data = nil // It may be too large to keep for the next message.
	} else if m.eager {
		e.returnCredit(e.peers[m.source], m.total)
	}
	if m.receive = nil; len(e.spareMessages) < spareMessages {
		e.spareMessages = append(e.spareMessages, m)
	}
}

func (e *Engine) returnCredit(p *peer, bytes int) {
	if p.owed += bytes + messageCost; p.owed >= e.credit/2 {
		p.replies.Push(link.Header{Kind: frameCredit, Total: uint64(p.owed)})
		p.owed = 0
	}
}

// dropReceives ends the unmatched receives for which reason gives an error. A stream may already
// count on the data of one into device memory, so there the error is the whole group's.
func (e *Engine) dropReceives(reason func(*Transfer) error) {
	for t := range e.unfinished.All() {
		if !t.posted.Listed() {
			continue
		}
		if err := reason(t); err != nil && t.onDevice {
			e.fail(err)
			return
		} else if err != nil {
			e.Withdraw(t, err)
		}
	}
}

// Withdraw ends a probe or a receive into host memory with err, unless a message has matched it.
func (e *Engine) Withdraw(t *Transfer, err error) (withdrawn bool) {
	if withdrawn = t.posted.Listed() && !t.onDevice; withdrawn {
		e.unpost(t)
		e.finish(t, err)
	}
	return withdrawn
}
