package health

import (
	"fmt"
	"slices"

	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/control"
)

// AddNeighbour takes over the control channel to a rank, and begins to read it.
func (m *Monitor) AddNeighbour(rank int, channel *control.Channel) {
	n := &neighbour{rank: rank, channel: channel}
	m.watch(rank, 0, channel)
	m.neighbours.add(n, func(message *control.Message) { m.receive(n, message) }, func(err error) { m.channelEnded(n, err) })
}

// Lost lists the ranks that are known to be dead, or whose channels were reset.
func (m *Monitor) Lost() (ranks []int) {
	m.neighbours.update(func() { ranks = slices.Clone(m.neighbours.lost) })
	return ranks
}

func (m *Monitor) receive(from *neighbour, message *control.Message) {
	ns := &m.neighbours
	defer m.Wake()
	switch {
	case message.Failure != nil:
		ns.update(func() {
			ns.lost = slices.Compact(slices.Sorted(slices.Values(append(ns.lost, message.Failure.Lost...))))
		})
		m.Fail(message.Failure.Err())
	case message.Closing != nil:
		ns.update(func() { from.closing = message.Closing })
		if err := m.compare(from.rank, message.Closing); err != nil {
			m.Fail(err)
		}
	case message.Closed:
		ns.update(func() { from.closed = true })
	}
	for _, p := range message.Progress {
		if p.VCI < 0 || p.VCI >= len(m.cfg.VCIs) {
			continue
		}
		if mine, ok := m.cfg.VCIs[p.VCI].LookUp(p.Seq); ok && mine.Hash != p.Hash {
			m.Raise(Disagreement{Peer: from.rank, VCI: p.VCI, Seq: p.Seq})
		}
	}
}

// channelEnded takes the end of a channel without a goodbye for a death, unless TLS ended it.
func (m *Monitor) channelEnded(n *neighbour, cause error) {
	how := "died, or exited without closing the group"
	if auth.Altered(cause) {
		how = fmt.Sprintf("cannot be reached safely: %v (%v)", auth.ErrAltered, cause)
	}
	var orderly bool
	if m.neighbours.update(func() { orderly = n.closed }); !orderly {
		m.lose(n.rank, how, false)
	}
}
