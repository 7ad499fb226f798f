package shm

import (
	"bytes"
	"math"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/link"
)

// lanes opens one lane for each of some ranks, all in this process.
func lanes(t *testing.T, ranks int) []*Lane {
	g := NewGeometry(ranks, ranks, 1)
	segments, all := make([]*Segment, ranks), make([]*Lane, ranks)
	for rank := range segments {
		segment, memfd, err := Create(&g)
		if err != nil {
			t.Fatal(err)
		}
		_ = unix.Close(memfd)
		segments[rank] = segment
		t.Cleanup(segment.Close)
	}
	for rank := range all {
		var err error
		if all[rank], err = OpenLane(&g, segments, rank, 0); err != nil {
			t.Fatal(err)
		}
	}
	return all
}

func pass(t *testing.T, from, to *Link, payload []byte) {
	t.Helper()
	if !from.Send(&link.Header{Key: 7}, payload) {
		t.Fatal("the link has no room")
	}
	if h := to.Head(); h == nil || h.Key != 7 {
		t.Fatalf("the header is %v", h)
	}
	if body, _ := to.Body(); !bytes.Equal(body, payload) {
		t.Fatal("the payload has changed")
	}
	to.Release()
}

func TestSlotsAreFreeAfterBillionsOfSmallTiles(t *testing.T) {
	l := lanes(t, 2)
	from, to, large := l[0].Link(1), l[1].Link(0), bytes.Repeat([]byte("0123456"), 1000)
	for range len(l[0].slots) {
		pass(t, from, to, large)
	}
	const skipped = math.MaxInt32 + 100
	from.sent, from.acked, to.read = from.sent+skipped, from.sent+skipped, to.read+skipped
	pass(t, from, to, []byte{1})
	pass(t, from, to, large)
}

func TestAReaderThatIsAwayLeavesSlotsToOthers(t *testing.T) {
	l, large := lanes(t, 3), make([]byte, 1000)
	sent := 0
	for l[0].Link(1).Send(&link.Header{}, large) {
		sent++
	}
	if sent == 0 {
		t.Fatal("nothing could be sent")
	}
	pass(t, l[0].Link(2), l[2].Link(0), large)
}
