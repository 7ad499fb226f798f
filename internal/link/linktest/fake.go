package linktest

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/planning/plan"
)

const fakeName = "fake"

// Fake gives a network within one process that uses every freedom that a link has. Its calls
// fail at random, its sends finish late and out of order, and its links hold the given number of
// tiles. One goroutine must drive all its ranks, so it repeats itself for a seed.
func Fake(seed uint64, buffers int) link.Network {
	hub := &hub{random: rand.New(rand.NewPCG(seed, 0)), buffers: buffers, pipes: map[[3]int]*pipe{}} //nolint:forbidigo // Tests want numbers that repeat.
	return link.Network{
		Name:   fakeName,
		Prices: plan.Prices{Hop: 20_000, Tile: 2_500, Byte: 1.0 / 3, Window: 16 << 20},
		Open:   func(o link.Options) (link.Transport, error) { return &fakeTransport{hub: hub, Options: o}, nil },
	}
}

type hub struct {
	random  interface{ IntN(int) int }
	buffers int

	mu    sync.Mutex       // Both ends of a link connect at once.
	pipes map[[3]int]*pipe // By lane, sender and receiver.
}

func (h *hub) hesitates() bool { return h.random.IntN(3) == 0 }

func (h *hub) pipe(lane, from, to int) *pipe {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := [3]int{lane, from, to}
	if h.pipes[key] == nil {
		h.pipes[key] = new(pipe)
	}
	return h.pipes[key]
}

// pipe is one direction of a link.
type pipe struct {
	tiles  []*tile // In the order of Send.
	closed bool
}

type tile struct {
	header        link.Header
	payload       []byte
	arrived, read bool
}

type fakeTransport struct {
	*hub
	link.Options
	links    []*fakeLink
	inFlight []*tile
}

func (t *fakeTransport) Connect(_ context.Context, peer, _ int, _ net.Conn) (link.Remote, error) {
	l := &fakeLink{fakeTransport: t, peer: peer, out: t.pipe(t.Lane, t.Rank, peer), in: t.pipe(t.Lane, peer, t.Rank)}
	t.links = append(t.links, l)
	return l, nil
}

func (t *fakeTransport) Poll() bool {
	if len(t.inFlight) == 0 || t.hesitates() {
		return false
	}
	i := t.random.IntN(len(t.inFlight))
	t.inFlight[i].arrived = true
	t.inFlight = slices.Delete(t.inFlight, i, i+1)
	return true
}

func (t *fakeTransport) Flushed() bool       { return len(t.inFlight) == 0 }
func (t *fakeTransport) Delivered() bool     { return t.Flushed() }
func (t *fakeTransport) Watch(w *link.Watch) { w.Within(0) }

func (t *fakeTransport) Close() error {
	for _, l := range t.links {
		l.out.closed = true
		delete(t.pipes, [3]int{t.Lane, t.Rank, l.peer}) // The next job on this network starts afresh.
	}
	return nil
}

type fakeLink struct {
	*fakeTransport
	peer    int
	in, out *pipe
	sending *tile  // Send has copied the first half of this tile.
	reading []byte // ReadInto has filled the first half of this memory.
}

func (l *fakeLink) Watch(w *link.Watch, _ bool) { w.Within(0) }

func (l *fakeLink) Head() *link.Header {
	if len(l.in.tiles) == 0 || !l.in.tiles[0].arrived {
		return nil
	}
	return &l.in.tiles[0].header
}

func (l *fakeLink) Body() ([]byte, bool) {
	if l.reading != nil {
		panic("linktest: Body follows ReadInto")
	}
	t := l.in.tiles[0]
	t.read = t.read || !l.hesitates()
	return t.payload, t.read
}

func (l *fakeLink) ReadInto(dst []byte) bool {
	t := l.in.tiles[0]
	if len(dst) != len(t.payload) || len(l.reading) > 0 && &l.reading[0] != &dst[0] {
		panic("linktest: ReadInto is given other memory for the same tile")
	}
	half := len(dst) / 2
	if l.reading == nil {
		l.reading = dst
		copy(dst[:half], t.payload)
	}
	if t.read = t.read || !l.hesitates(); t.read {
		copy(dst[half:], t.payload[half:])
	}
	return t.read
}

func (l *fakeLink) Release() {
	t := l.in.tiles[0]
	if !t.read && len(t.payload) > 0 {
		panic("linktest: a tile is released unread")
	}
	clear(t.payload)
	l.in.tiles, l.reading = l.in.tiles[1:], nil
}

func (l *fakeLink) Send(h *link.Header, payload []byte) bool {
	header, half := *h, len(payload)/2
	header.Size = uint32(len(payload))
	if l.sending == nil {
		l.sending = &tile{header: header, payload: slices.Clone(payload[:half])}
	} else if l.sending.header != header {
		panic("linktest: Send is given another tile before it has taken the last")
	}
	if len(l.out.tiles) >= l.buffers || l.hesitates() {
		return false
	}
	l.sending.payload = append(l.sending.payload, payload[half:]...)
	l.out.tiles, l.inFlight, l.sending = append(l.out.tiles, l.sending), append(l.inFlight, l.sending), nil
	return true
}

func (l *fakeLink) Err() error {
	if l.in.closed && l.Head() == nil {
		return io.EOF
	}
	return nil
}
