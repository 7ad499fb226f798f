package conformance

import (
	"errors"
	"testing"
	"time"

	"github.com/gompi/gompi/pg"
)

func message(from, to, index, bytes int) []byte {
	return randomData(pg.Uint8, bytes, uint64(index), uint64(from<<16|to), false)
}

func waitAll(t *testing.T, works []*pg.Work) {
	t.Helper()
	for _, w := range works {
		must(t, w.Wait(t.Context()))
	}
}

// checkWindow has every rank send a window of messages to both adjacent ranks before it receives
// any. The tags are received in reverse, and the messages of one tag in order.
func checkWindow(t *testing.T, g *pg.Group, m *memory, window, bytes, pieces int) {
	t.Helper()
	rank, size := g.Rank(), g.Size()
	var calls []pg.Call
	var fill []func(want []byte)
	for direction, step := range []int{1, size - 1} {
		for i := range window {
			to := (rank + step) % size
			in := m.place(message(rank, to, direction*window+i, bytes), 1, i%3, pieces)
			calls = append(calls, pg.Call{Kind: pg.KindSend, In: in.buffer(pg.Uint8), Peer: to, Tag: 2*(i%2) + direction})
		}
	}
	for direction, step := range []int{size - 1, 1} {
		for parity := 1; parity >= 0; parity-- {
			for i := parity; i < window; i += 2 {
				from, out := (rank+step)%size, m.place(make([]byte, bytes+i%2), 1, i%5, pieces)
				calls = append(calls, pg.Call{Kind: pg.KindRecv, Out: out.buffer(pg.Uint8), Peer: from, Tag: 2*parity + direction})
				fill = append(fill, func(want []byte) { out.write(want, message(from, rank, direction*window+i, bytes)) })
			}
		}
	}
	want := m.commit()
	var works []*pg.Work
	for _, c := range calls {
		c.Stream = m.stream
		w, err := g.Start(c)
		must(t, err)
		works = append(works, w)
	}
	for _, f := range fill {
		f(want)
	}
	for _, w := range works {
		must(t, w.Order(m.stream))
	}
	if m.device == nil || bytes == 0 {
		waitAll(t, works)
	}
	m.verify(want, []int{window, bytes, pieces})
	waitAll(t, works)
	if last := works[len(works)-1]; last.Count() != bytes || last.Source() != (rank+1)%size {
		t.Fatalf("the last receive got %d bytes from rank %d", last.Count(), last.Source())
	}
}

// checkAnyRank has rank 0 take one blocking send from each other rank, in whatever order.
func checkAnyRank(t *testing.T, g *pg.Group, m *memory, bytes int) {
	if g.Rank() != 0 {
		in := m.place(message(g.Rank(), 0, 0, bytes), 1, 0, 1)
		want := m.commit()
		must(t, g.Do(t.Context(), pg.Call{Kind: pg.KindSend, In: in.buffer(pg.Uint8), Tag: 9, Stream: m.stream}))
		m.verify(want, "send")
	}
	seen := map[int]bool{0: true}
	for g.Rank() == 0 && len(seen) < g.Size() {
		out := m.place(make([]byte, bytes), 1, 0, 1)
		want := m.commit()
		w, err := g.Start(pg.Call{Kind: pg.KindRecv, Out: out.buffer(pg.Uint8), Peer: pg.AnyRank, Tag: 9, Stream: m.stream})
		must(t, err)
		must(t, w.Wait(t.Context()))
		if seen[w.Source()] {
			t.Fatalf("rank %d's message came twice", w.Source())
		}
		seen[w.Source()] = true
		out.write(want, message(w.Source(), 0, 0, bytes))
		m.verify(want, "receive from any rank")
	}
	must(t, pg.Barrier(t.Context(), g))
}

// checkProbes has every rank find the length and the tag of a synchronous message before it receives it.
func checkProbes(t *testing.T, g *pg.Group, m *memory, bytes int) {
	to, from := (g.Rank()+1)%g.Size(), (g.Rank()+g.Size()-1)%g.Size()
	in, out := m.place(message(g.Rank(), to, 0, bytes), 1, 0, 1), m.place(make([]byte, bytes), 1, 0, 1)
	want := m.commit()
	send, err := g.Start(pg.Call{Kind: pg.KindSyncSend, In: in.buffer(pg.Uint8), Peer: to, Tag: 20 + g.Rank(), Stream: m.stream})
	must(t, err)
	var probe *pg.Work
	for _, kind := range []pg.Kind{pg.KindProbe, pg.KindMatchedProbe} {
		probe, err = g.Try(pg.Call{Kind: kind, Peer: pg.AnyRank, Tag: pg.AnyTag}, time.Millisecond)
		must(t, err)
		if must(t, probe.Wait(t.Context())); probe.Source() != from || probe.Tag() != 20+from || probe.Count() != bytes {
			t.Fatalf("the %v found %d bytes from rank %d with tag %d", kind, probe.Count(), probe.Source(), probe.Tag())
		}
	}
	if again, err := g.Try(pg.Call{Kind: pg.KindProbe, Peer: pg.AnyRank, Tag: pg.AnyTag}, 0); again != nil || err != nil || send.Poll() {
		t.Fatalf("before the receive, another probe gave %v and %v, and the send has finished: %v", again, err, send.Poll())
	}
	must(t, pg.Barrier(t.Context(), g))
	receive := pg.Call{Kind: pg.KindRecv, Out: out.buffer(pg.Uint8), Peer: from, Tag: probe.Claim(), Stream: m.stream}
	must(t, g.Do(t.Context(), receive))
	must(t, send.Wait(t.Context()))
	if err := g.Do(t.Context(), receive); !errors.Is(err, pg.ErrArgument) {
		t.Fatalf("a second receive with the claim gave %v", err)
	}
	out.write(want, message(from, g.Rank(), 0, bytes))
	m.verify(want, "receive with a claim")
	must(t, pg.Barrier(t.Context(), g))
}

func checkTransfers(t *testing.T, g *pg.Group, m *memory, sizes []int) {
	for i, bytes := range sizes {
		checkWindow(t, g, m, 4, bytes, 1+i%2*2)
	}
	checkAnyRank(t, g, m, 5)
	checkAnyRank(t, g, m, sizes[len(sizes)-1])
	checkProbes(t, g, m, sizes[0])
	checkProbes(t, g, m, sizes[len(sizes)-1])
}
