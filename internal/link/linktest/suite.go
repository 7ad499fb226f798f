// Package linktest has the conformance suite that every link must pass, a fake network for the
// tests of the executors, and the means to link ranks within one test.
package linktest

import (
	"bytes"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/linkset"
)

// patience only keeps a broken link from hanging the test.
const patience = 2 * time.Minute

// Run checks the link between ranks 0 and 1 of a job of two.
func Run(t *testing.T, job Job) {
	cases := map[string]func(*pair){
		"tiles arrive whole and in order, in both directions at once": (*pair).exchange,
		"a link that nobody reads takes a bounded amount":             (*pair).fillAndDrain,
		"a sleep ends when a tile comes or there is room for one":     (*pair).sleep,
	}
	if job.Hosts[0] != job.Hosts[1] {
		cases["what was delivered before a close can be read"] = (*pair).closeAfterSending
	}
	for name, check := range cases {
		t.Run(name, func(t *testing.T) {
			p := &pair{T: t, sets: job.Connect(t), largest: link.MaxTile, deadline: time.Now().Add(patience)}
			if job.Hosts[0] == job.Hosts[1] {
				p.largest = 256 << 10
			}
			check(p)
		})
	}
}

// pair is two ranks, and the number of tiles that each has sent and received.
type pair struct {
	*testing.T
	sets           []*linkset.Set
	largest        int
	deadline       time.Time
	sent, received [2]int
	outgoing, into [2][]byte
}

// tile gives the header and the payload of a rank's tile number n.
func (p *pair) tile(rank, n int) (link.Header, []byte) {
	sizes := []int{0, 1, 472, 473, 2048, 2049, p.largest, 16 << 10, 8, 128 << 10, 128<<10 - 1, p.largest - 3}
	payload := make([]byte, sizes[n%len(sizes)])
	const period = 251 // A prime, so that no stripe or page hides a wrong offset.
	for i := range min(len(payload), period) {
		payload[i] = byte(i + 7*n + 100*rank)
	}
	for filled := period; filled < len(payload); filled *= 2 {
		copy(payload[filled:], payload[:filled])
	}
	return link.Header{ID: uint32(n), Key: ^uint64(n), Total: uint64(n) << 33, Kind: 1, Type: 2, VCI: 3, Slot: uint8(rank)}, payload
}

// send tries to send a rank's next tile, and then overwrites the payload as a caller may.
func (p *pair) send(rank int) bool {
	h, payload := p.tile(rank, p.sent[rank])
	if p.outgoing[rank] == nil {
		p.outgoing[rank] = payload
	}
	if !p.sets[rank].Link(1-rank).Send(&h, p.outgoing[rank]) {
		return false
	}
	clear(p.outgoing[rank])
	p.outgoing[rank] = nil
	p.sent[rank]++
	return true
}

// receive tries to read and check a rank's next tile, in each of the allowed ways by turns.
func (p *pair) receive(rank int) bool {
	from, n := p.sets[rank].Link(1-rank), p.received[rank]
	h := from.Head()
	if h == nil {
		return false
	}
	want, payload := p.tile(1-rank, n)
	if want.Size = uint32(len(payload)); *h != want {
		p.Fatalf("tile %d has the header %+v, want %+v", n, *h, want)
	}
	var got []byte
	var complete bool
	if way := n % 5; way < 2 {
		got, complete = from.Body()
	} else {
		if p.into[rank] == nil {
			if p.into[rank] = make([]byte, len(payload)); way == 2 {
				from.Body()
			}
		}
		got, complete = p.into[rank], from.ReadInto(p.into[rank])
	}
	if !complete {
		return false
	}
	if !bytes.Equal(got, payload) {
		p.Fatalf("the payload of tile %d, of %d bytes, has changed", n, len(payload))
	}
	from.Release()
	p.into[rank] = nil
	p.received[rank]++
	return true
}

// until polls the given ranks' transports until done.
func (p *pair) until(what string, done func() bool, ranks ...int) {
	p.Helper()
	for !done() {
		for _, rank := range ranks {
			p.sets[rank].Poll()
		}
		if time.Now().After(p.deadline) {
			p.Fatalf("gave up waiting for %s, with %v sent and %v received", what, p.sent, p.received)
		}
	}
}

func (p *pair) exchange() {
	const tiles = 120
	p.until("the exchange", func() bool {
		for rank := range 2 {
			for p.sent[rank] < tiles && p.send(rank) {
			}
			p.receive(rank)
			must(p.T, p.sets[rank].Err(1-rank))
		}
		return p.received == [2]int{tiles, tiles}
	}, 0, 1)
	p.until("the flush", func() bool { return p.sets[0].Flushed() && p.sets[1].Flushed() }, 0, 1)
}

// fill sends from rank 0 until the link takes no more.
func (p *pair) fill() {
	const most = 2000 // These would be 200 MiB.
	refusals := 0
	p.until("a full link", func() bool {
		if refusals++; p.send(0) {
			refusals = 0
		}
		if p.sent[0] > most {
			p.Fatal("the link takes tiles without limit")
		}
		return refusals > 100 && p.sent[0] > 0
	}, 0, 1)
}

func (p *pair) fillAndDrain() {
	p.fill()
	tiles := p.sent[0] + 1 // The link may have sent a part of the one that it refused.
	p.until("the tiles", func() bool {
		if p.sent[0] < tiles {
			p.send(0)
		}
		p.receive(1)
		return p.received[1] == tiles
	}, 0, 1)
}

// sleep runs a transfer in which a rank is driven only if its watch would have woken it.
func (p *pair) sleep() {
	const tiles = 100
	try := [2]func() bool{
		func() bool { return p.sent[0] < tiles && p.send(0) },
		func() bool { return p.receive(1) },
	}
	var watches [2]*link.Watch
	p.until("a wake-up", func() bool {
		for rank, set := range p.sets {
			if w := watches[rank]; w != nil && w.Timeout == time.Hour {
				if ready, _ := unix.Poll(w.Fds, 0); ready <= 0 {
					continue
				}
			}
			for set.Poll() || try[rank]() {
			}
			watches[rank] = &link.Watch{Timeout: time.Hour}
			if set.Watch(watches[rank]); set.Transport == nil {
				watches[rank].Add(int(set.Local(rank).Bell()), unix.POLLIN)
				set.Local(rank).Bell().Silence()
			} else {
				set.Remote(1-rank).Watch(watches[rank], rank == 1)
			}
			if set.Poll() || try[rank]() { // The progress thread looks once more before it sleeps.
				watches[rank] = nil
			}
		}
		return p.received[1] == tiles
	})
}

func (p *pair) closeAfterSending() {
	const tiles = 5
	p.until("delivery", func() bool {
		if p.sent[0] < tiles {
			p.send(0)
		} else if p.sets[0].Flushed() && p.sets[0].Delivered() {
			return true
		}
		if p.received[1] < tiles-1 {
			p.receive(1)
		}
		return false
	}, 0, 1)
	must(p.T, p.sets[0].Close())
	p.until("the tiles", func() bool { p.receive(1); return p.received[1] == tiles }, 1)
	p.until("the close to show", func() bool {
		if p.sets[1].Link(0).Head() != nil {
			p.Fatal("a tile came that nobody sent")
		}
		return p.sets[1].Err(0) != nil
	}, 1)
}
