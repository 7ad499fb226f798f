package shm

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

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
	for range ownHandoffs + len(l[0].slots) {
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

func TestAnAnswerGoesBackInTheMemoryThatWasJustRead(t *testing.T) {
	l, large := lanes(t, 2), make([]byte, 1000)
	l[0].Link(1).Send(&link.Header{}, large)
	question, _ := l[1].Link(0).Body()
	l[1].Link(0).Release()
	l[1].Link(0).Send(&link.Header{}, large)
	if answer, _ := l[0].Link(1).Body(); &answer[0] != &question[0] {
		t.Fatal("the answer is in other memory")
	}
}

func TestOverwriteHandsOnAHandoffButNeverASlot(t *testing.T) {
	l, large := lanes(t, 3), make([]byte, 1000)
	source, reader := l[1].Link(0), []*Link{l[1].Link(2)}
	for turn := range ownHandoffs + 1 {
		l[0].Link(1).Send(&link.Header{}, large)
		body, _ := source.Body()
		tile, _ := l[1].Claim(reader, len(large))
		tile = l[1].Overwrite(source, tile)
		if overwrites := &tile[0] == &body[0]; overwrites != (turn < ownHandoffs) {
			t.Fatalf("in turn %d, overwriting is %v", turn, overwrites)
		}
		tile[0] = byte(turn + 1)
		l[1].Publish(reader, &link.Header{}, tile)
		source.Release()
		pass(t, l[1].Link(1), l[1].Link(1), large) // which must not use what was handed on
		if body, _ = l[2].Link(1).Body(); body[0] != byte(turn+1) {
			t.Fatalf("in turn %d, the reader got %d", turn, body[0])
		}
		l[2].Link(1).Release()
	}
}

func TestUnreadTilesSurviveAnyOtherTraffic(t *testing.T) {
	const ranks = 3
	l, random := lanes(t, ranks), rand.New(rand.NewPCG(1, 2))
	var unread [ranks][ranks][][]byte
	for turn := range 20_000 {
		from, to := random.IntN(ranks), random.IntN(ranks)
		queue := &unread[from][to]
		if random.IntN(2) == 0 {
			payload := bytes.Repeat([]byte{byte(turn), byte(turn >> 8)}, random.IntN(2*inlineBytes))
			if l[from].Link(to).Send(&link.Header{}, payload) {
				*queue = append(*queue, payload)
			}
		} else if len(*queue) > 0 {
			if body, _ := l[to].Link(from).Body(); !bytes.Equal(body, (*queue)[0]) {
				t.Fatalf("in turn %d, a tile from rank %d to rank %d has changed", turn, from, to)
			}
			l[to].Link(from).Release()
			*queue = (*queue)[1:]
		}
	}
}

// The progress thread may ask to be rung, find work on another lane, and come back without having slept.
func TestOnlySleepsSoonAfterTheRequestAreShort(t *testing.T) {
	l := lanes(t, 2)[0]
	synctest.Test(t, func(t *testing.T) {
		for _, want := range []time.Duration{firstSleep, firstSleep, time.Hour} {
			w := link.Watch{Timeout: time.Hour}
			if l.Sleep(&w); w.Timeout != want {
				t.Fatalf("the sleep is %v, want %v", w.Timeout, want)
			}
			time.Sleep(firstSleep / 2)
		}
	})
}
