package p2p

import (
	"github.com/gompi/gompi/internal/base/list"
	"github.com/gompi/gompi/internal/data/call"
)

// matchKey is what a receive asks for, in one word. source may be call.AnyRank.
func matchKey(source, vci, tag int) uint64 {
	return uint64(source-call.AnyRank)<<40 | uint64(vci)<<32 | uint64(tag)
}

func (t *Transfer) key() uint64 { return matchKey(t.Peer, t.VCI, t.Tag) }

// keys gives those of the receives that would take m.
func (m *message) keys() [2]uint64 {
	return [...]uint64{matchKey(m.source, m.vci, m.tag), matchKey(call.AnyRank, m.vci, m.tag)}
}

// postedReceives holds the receives that have no message yet. No method takes longer when there
// are many.
type postedReceives struct {
	byKey   list.Keyed[*Transfer]
	serial  uint64
	anyRank int // How many of them take any sender.
}

func (p *postedReceives) add(t *Transfer) {
	p.serial++
	t.serial = p.serial
	p.byKey.Push(t.key(), &t.posted, t)
}

func (p *postedReceives) remove(t *Transfer) { p.byKey.Remove(t.key(), &t.posted) }

// oldestFor gives the receive that was posted first among those that would take m, or nil.
func (p *postedReceives) oldestFor(m *message) *Transfer {
	keys := m.keys()
	oldest := p.byKey.First(keys[0])
	if p.anyRank > 0 {
		if t := p.byKey.First(keys[1]); t != nil && (oldest == nil || t.serial < oldest.serial) {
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
