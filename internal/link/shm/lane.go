package shm

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gompi/gompi/internal/base/cpu"
	"github.com/gompi/gompi/internal/link"
)

// cycleBytes is how much a writer goes through before it comes back to its first slot. A slot is
// fastest to write once it has left its reader's own cache but is still in the shared one.
const cycleBytes = 1 << 20

type laneHeader struct {
	asleep     atomic.Uint32
	_          [page - 4]byte
	devicePage [page]byte
}

// Lane is one rank's links to all ranks of its host, itself included, on one lane.
type Lane struct {
	geometry *Geometry
	mem      []byte // This is this rank's part of the lane.
	header   *laneHeader
	links    []Link
	slots    []slot
	handoffs handoffs
	next     int       // Claim tries this slot first.
	claimed  int       // The last Claim took the slot with this number, or inline.
	asked    time.Time // Sleep last had to ask the neighbours to ring at this time.
	err      error
}

// room is the memory for one tile, within some rank's part of the lane.
type room struct {
	part      []byte
	at        int
	populated int // This rank knows this many bytes to have pages.
}

// slot remembers the counts that its readers must reach before it is free.
type slot struct {
	room
	readers []reading
}

type reading struct {
	link  *Link
	count uint32
}

// OpenLane takes the memory for one lane's mailboxes. segments has one entry for each rank of
// the host, and self is this rank's index in it.
func OpenLane(g *Geometry, segments []*Segment, self, index int) (*Lane, error) {
	part := func(rank int) []byte { return segments[rank].mem[index*g.laneBytes():][:g.laneBytes()] }
	l := &Lane{geometry: g, mem: part(self), links: make([]Link, g.Ranks), slots: make([]slot, g.Slots)}
	if err := populate(l.mem, 0, g.slotsAt()); err != nil {
		return nil, err
	}
	l.header = (*laneHeader)(unsafe.Pointer(&l.mem[0]))
	for i := range l.slots {
		l.slots[i].room = room{part: l.mem, at: g.slotAt(i)}
	}
	l.handoffs.held = make([]int, 0, g.Ranks*ownHandoffs)
	for rank := range l.links {
		theirs, inbox := part(rank), g.mailboxesAt()+self*mailboxBytes
		if err := populate(theirs, 0, g.mailboxesAt()); err != nil {
			return nil, err
		}
		if err := populate(theirs, inbox, inbox+mailboxBytes); err != nil {
			return nil, err
		}
		l.links[rank] = Link{
			lane: l, theirs: theirs, bell: segments[rank].Bell,
			header:   (*laneHeader)(unsafe.Pointer(&theirs[0])),
			inbox:    (*mailbox)(unsafe.Pointer(&theirs[inbox])),
			outbox:   (*mailbox)(unsafe.Pointer(&l.mem[g.mailboxesAt()+rank*mailboxBytes])),
			ack:      (*atomic.Uint32)(unsafe.Pointer(&theirs[acksAt+self*cacheLine])),
			theirAck: (*atomic.Uint32)(unsafe.Pointer(&l.mem[acksAt+rank*cacheLine])),
			origin:   g.FirstCount, sent: g.FirstCount, acked: g.FirstCount, read: g.FirstCount,
		}
		l.links[rank].alone[0] = &l.links[rank]
		l.handoffs.add(g, theirs, rank == self)
	}
	return l, nil
}

// Link is the link to the rank at this index of the host.
func (l *Lane) Link(index int) *Link { return &l.links[index] }

// Err is why Claim will never succeed, or nil.
func (l *Lane) Err() error { return l.err }

// Sleep asks the neighbours to ring this rank's bell at their next tile or release. The caller
// must look at the links once more before it sleeps.
//
// Neighbours spare themselves a fence, so one that publishes in this very instant may miss the
// request while the caller misses its tile. A sleep soon after the request is therefore a short one.
func (l *Lane) Sleep(w *link.Watch) {
	now := time.Now()
	if l.header.asleep.Swap(1) == 0 {
		l.asked = now
	}
	if now.Sub(l.asked) < firstSleep {
		w.Within(firstSleep)
	}
}

const firstSleep = time.Millisecond

// Claim finds room for one tile to all of readers, to be filled and then passed on by Publish.
func (l *Lane) Claim(readers []*Link, size int) ([]byte, bool) {
	for _, reader := range readers {
		if !reader.released(reader.sent - mailboxDepth + 1) {
			return nil, false
		}
	}
	if size <= inlineBytes {
		l.claimed = inline
		return readers[0].outbox.at(readers[0].sent).payload[:size], true
	}
	if len(readers) == 1 && len(l.handoffs.held) > 0 {
		return l.claimHandoff(size)
	}
	for range l.slots {
		if l.slots[l.next].free() {
			return l.claimSlot(size)
		}
		l.advance()
	}
	return nil, false
}

// AwaitClaim is Claim, tried again up to spins times.
func (l *Lane) AwaitClaim(readers []*Link, size, spins int) ([]byte, bool) {
	for ; ; spins-- {
		if tile, ok := l.Claim(readers, size); ok || spins <= 0 || l.err != nil {
			return tile, ok
		}
		cpu.Pause()
	}
}

// Overwrite moves the last Claim, which had one reader, to the tile of the same size
// at the head of source, if that lies in a handoff slot. It gives the tile to fill. Publish must follow.
func (l *Lane) Overwrite(source *Link, claimed []byte) []byte {
	if !source.takeHandoff() {
		return claimed
	}
	l.claimed = len(l.slots) + l.handoffs.latest()
	body, _ := source.Body()
	return body
}

func (l *Lane) advance() {
	if l.next++; l.next == len(l.slots) {
		l.next = 0
	}
}

func (l *Lane) claimSlot(size int) ([]byte, bool) {
	l.claimed = l.next
	return l.fit(&l.slots[l.next].room, size)
}

func (l *Lane) claimHandoff(size int) ([]byte, bool) {
	latest := l.handoffs.latest()
	l.claimed = len(l.slots) + latest
	return l.fit(&l.handoffs.all[latest], size)
}

func (l *Lane) fit(r *room, size int) ([]byte, bool) {
	if size > r.populated {
		if l.err = populate(r.part, r.at, r.at+size); l.err != nil {
			return nil, false
		}
		r.populated = size
	}
	return r.part[r.at:][:size], true
}

func (s *slot) free() bool {
	for last := len(s.readers) - 1; last >= 0; last-- {
		// A count from long ago would compare wrongly. Its mailbox entry has been reused, so it is free.
		if r := s.readers[last]; r.link.sent-r.count < mailboxDepth && !r.link.released(r.count) {
			return false
		}
		s.readers = s.readers[:last]
	}
	return true
}

// Publish hands the tile of the last Claim to its readers.
func (l *Lane) Publish(readers []*Link, h *link.Header, tile []byte) {
	for i, reader := range readers {
		e := reader.outbox.at(reader.sent)
		reader.sent++
		if l.claimed < len(l.slots) {
			s := &l.slots[l.claimed]
			s.readers = append(s.readers, reading{reader, reader.sent})
		} else if l.claimed == inline && i > 0 {
			copy(e.payload[:], tile)
		}
		// Field by field: one wide load of fields just written would wait for the stores above.
		to := &e.header
		to.Size, to.ID, to.Key, to.Total = uint32(len(tile)), h.ID, h.Key, h.Total
		to.Kind, to.Type, to.VCI, to.Slot = h.Kind, h.Type, h.VCI, h.Slot
		cpu.Release64(&e.stamp, stamp(reader.sent, l.claimed))
		reader.wake()
	}
	if l.claimed < len(l.slots) {
		if l.advance(); l.next*len(tile) >= cycleBytes {
			l.next = 0
		}
	} else if l.claimed != inline {
		l.handoffs.giveLatest()
	}
}
