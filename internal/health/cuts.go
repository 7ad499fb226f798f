package health

import (
	"fmt"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/control"
)

// watch has a cut of the way that a channel takes fail the group.
func (m *Monitor) watch(rank int, flow uint8, channel *control.Channel) {
	channel.Watch(control.Watch{
		Node: m.cfg.Node, Member: m.cfg.Members[rank], Flow: flow, Heartbeat: m.cfg.Heartbeat,
		Sockets: func(visit func(fd int)) { m.cfg.Group.Sockets(rank, flow, visit) },
		Cut:     func() { m.CutOff(rank) },
	})
}

// AddWatch takes over a channel that only shows whether the way of a data link is cut. Its end
// means nothing, since a rank's neighbours tell of its death.
func (m *Monitor) AddWatch(rank int, flow uint8, channel *control.Channel) {
	m.watch(rank, flow, channel)
	m.neighbours.update(func() { m.neighbours.watches = append(m.neighbours.watches, channel) })
	channel.Start(func(*control.Message) {}, func(error) {})
}

// CutOff fails the group because a rank has been silent for the heartbeat.
func (m *Monitor) CutOff(rank int) {
	var closed bool
	m.neighbours.update(func() {
		n := m.neighbours.byRank[rank]
		closed = n != nil && n.closed
	})
	if !closed {
		silence := max(m.cfg.Heartbeat, 2*time.Second).Round(time.Second)
		m.lose(rank, fmt.Sprintf("has been cut off from rank %d for %v: its host is down or the network is", m.cfg.Rank, silence), true)
	}
}

// TakeSuspects lists the ranks that this one has itself found cut off since the last call.
func (m *Monitor) TakeSuspects() (ranks []int) {
	m.neighbours.update(func() { ranks, m.neighbours.suspects = m.neighbours.suspects, nil })
	return ranks
}
