package shm

import (
	"sync/atomic"
	"unsafe"

	"github.com/gompi/gompi/internal/base/cpu"
	"github.com/gompi/gompi/internal/data/reduce"
	"github.com/gompi/gompi/internal/link"
)

const (
	// inline stands for a slot number when the payload is in the mailbox entry.
	inline      = 1<<16 - 1
	inlineBytes = entryBytes - 8 - int(unsafe.Sizeof(link.Header{}))
)

// entry puts the header and the first bytes of a small payload in one cache line.
type entry struct {
	stamp   atomic.Uint64
	header  link.Header
	payload [inlineBytes]byte
}

func (e *entry) slot() int { return int(e.stamp.Load() & inline) }

// stamp holds a tile's number and its slot, after whose numbers come those of the host's handoff slots.
// It is never zero, as fresh memory is.
func stamp(count uint32, slot int) uint64 { return uint64(count)<<32 | 1<<16 | uint64(slot) }

type mailbox [mailboxDepth]entry

func (m *mailbox) at(count uint32) *entry { return &m[count%mailboxDepth] }

// Link is both directions between two ranks of a host. Counts wrap.
type Link struct {
	lane          *Lane
	theirs        []byte
	header        *laneHeader
	inbox, outbox *mailbox
	// Acks are stored less origin, so that fresh memory means that nothing was released.
	ack, theirAck *atomic.Uint32
	origin        uint32
	sent, acked   uint32 // acked is theirAck as last seen, which saves a cache miss for each tile.
	read          uint32
	tookHandoff   bool
	bell          Bell
	alone         [1]*Link
}

var _ link.Link = (*Link)(nil)

// DevicePage is a page in which the peer tells the ranks of its host about its GPU.
func (k *Link) DevicePage() []byte { return k.header.devicePage[:] }

// DeviceStaging is the peer's memory for GPUs that have no peer access. It has no pages yet.
func (k *Link) DeviceStaging() []byte { return k.theirs[k.lane.geometry.deviceAt():] }

// Bell wakes the peer's progress thread, even if it expects nothing on this lane.
func (k *Link) Bell() Bell { return k.bell }

// Unread reports whether the peer has yet to release some tile.
func (k *Link) Unread() bool { return !k.released(k.sent) }

func (k *Link) released(count uint32) bool {
	if int32(k.acked-count) < 0 {
		k.acked = k.theirAck.Load() + k.origin
	}
	return int32(k.acked-count) >= 0
}

func (k *Link) wake() {
	if k.header.asleep.Load() != 0 && k.header.asleep.CompareAndSwap(1, 0) {
		k.bell.Ring()
	}
}

// Head implements link.Link.
func (k *Link) Head() *link.Header {
	e := k.inbox.at(k.read)
	if e.stamp.Load()|inline != stamp(k.read+1, inline) {
		return nil
	}
	return &e.header
}

// AwaitHead is Head, tried again up to spins times.
func (k *Link) AwaitHead(spins int) *link.Header {
	for ; ; spins-- {
		if h := k.Head(); h != nil || spins <= 0 {
			return h
		}
		cpu.Pause()
	}
}

// Body implements link.Link.
func (k *Link) Body() ([]byte, bool) {
	e := k.inbox.at(k.read)
	switch slot, slots := e.slot(), len(k.lane.slots); {
	case slot == inline:
		return e.payload[:e.header.Size], true
	case slot < slots:
		return k.theirs[k.lane.geometry.slotAt(slot):][:e.header.Size], true
	default:
		handoff := &k.lane.handoffs.all[slot-slots]
		return handoff.part[handoff.at:][:e.header.Size], true
	}
}

// ReadInto implements link.Link.
func (k *Link) ReadInto(dst []byte) bool {
	body, _ := k.Body()
	reduce.Copy(dst, body)
	return true
}

// takeHandoff makes the handoff slot of the oldest unreleased tile this rank's, if it has one to take.
func (k *Link) takeHandoff() bool {
	slot, slots := k.inbox.at(k.read).slot(), len(k.lane.slots)
	if k.tookHandoff || slot == inline || slot < slots {
		return false
	}
	k.lane.handoffs.keep(slot - slots)
	k.tookHandoff = true
	return true
}

// Release implements link.Link.
func (k *Link) Release() {
	k.takeHandoff()
	k.read, k.tookHandoff = k.read+1, false
	cpu.Release32(k.ack, k.read-k.origin)
	k.wake()
}

// Send implements link.Link. It leaves half of the slots to other readers, since this one may
// not be reading.
func (k *Link) Send(h *link.Header, payload []byte) bool {
	if len(payload) > inlineBytes && !k.released(k.sent-uint32(len(k.lane.slots)/2)+1) {
		return false
	}
	tile, ok := k.lane.Claim(k.alone[:], len(payload))
	if ok {
		reduce.Copy(tile, payload)
		k.lane.Publish(k.alone[:], h, tile)
	}
	return ok
}

// Err implements link.Link.
func (k *Link) Err() error { return k.lane.err }
