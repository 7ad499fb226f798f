package p2p

import (
	"github.com/gompi/gompi/internal/base/list"
	"github.com/gompi/gompi/internal/data/call"
)

// matchKey is what a receive asks for, in one word. It may ask for call.AnyRank and call.AnyTag.
func matchKey(source, vci, tag int) uint64 {
	return uint64(source-call.AnyRank)<<40 | uint64(vci)<<32 | uint64(uint32(tag))
}

func (t *Transfer) key() uint64 { return matchKey(t.Peer, t.VCI, t.Tag) }

func (t *Transfer) wildcard() bool { return t.Peer == call.AnyRank || t.Tag == call.AnyTag }

const keysPerMessage = 4

// keys gives those of the receives that would take m. Only the first has no wildcard.
func (m *message) keys() [keysPerMessage]uint64 {
	return [...]uint64{
		matchKey(m.source, m.vci, m.tag), matchKey(call.AnyRank, m.vci, m.tag),
		matchKey(m.source, m.vci, call.AnyTag), matchKey(call.AnyRank, m.vci, call.AnyTag),
	}
}

// postedReceives holds the receives that have no message yet. No method takes longer when there
// are many.
type postedReceives struct {
	byKey     list.Keyed[*Transfer]
	serial    uint64
	wildcards int // So many of them take any sender or any tag.
}

func (p *postedReceives) add(t *Transfer) {
	p.serial++
	t.serial = p.serial
	p.byKey.Push(t.key(), &t.posted, t)
	if t.wildcard() {
		p.wildcards++
	}
}

func (p *postedReceives) remove(t *Transfer) {
	p.byKey.Remove(t.key(), &t.posted)
	if t.wildcard() {
		p.wildcards--
	}
}

// oldestFor gives the receive that was posted first among those that would take m, or nil.
func (p *postedReceives) oldestFor(m *message) *Transfer {
	keys := m.keys()
	oldest := p.byKey.First(keys[0])
	if p.wildcards == 0 {
		return oldest
	}
	for _, key := range keys[1:] {
		if t := p.byKey.First(key); t != nil && (oldest == nil || t.serial < oldest.serial) {
			oldest = t
		}
	}
	return oldest
}

// earlyMessages holds the messages that have no receive yet, each under all its keys.
type earlyMessages struct {
	byKey list.Keyed[*message]
	all   list.List[*message]
}

func (e *earlyMessages) add(m *message) {
	e.all.Push(&m.early, m)
	for i, key := range m.keys() {
		e.byKey.Push(key, &m.earlyByKey[i], m)
	}
}

func (e *earlyMessages) remove(m *message) {
	e.all.Remove(&m.early)
	for i, key := range m.keys() {
		e.byKey.Remove(key, &m.earlyByKey[i])
	}
}

// oldestFor gives the message that arrived first among those that t would take, or nil.
func (e *earlyMessages) oldestFor(t *Transfer) *message { return e.byKey.First(t.key()) }
