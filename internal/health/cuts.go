package health

import (
	"fmt"
	"slices"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/membership"
)

// watch has a cut of the way that a channel takes fail the group.
func (m *Monitor) watch(rank int, flow uint8, channel *control.Channel) {
	channel.Watch(control.Watch{
		Node: m.cfg.Node, Member: m.cfg.Members[rank], Flow: flow, Heartbeat: m.cfg.Heartbeat,
		Sockets: func(visit func(fd int)) { m.cfg.Group.Sockets(rank, flow, visit) },
		Cut:     func() { m.CutOff(rank) },
	})
	if m.cfg.Node.Member(m.cfg.Members[rank]).Host != m.cfg.Node.Member(m.cfg.Node.Rank()).Host {
		m.neighbours.update(func() { m.neighbours.ways = append(m.neighbours.ways, watched{rank, flow, channel}) })
	}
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

// leastStarvation is how long a busy line may keep one connection from getting anything through.
const leastStarvation = 10 * time.Second

// checkConnections fails the group if one data connection gets no answers, although the way to its
// peer works. Keep-alives do not find that while data waits to be sent. It is for a group whose
// calls have stalled, so that its own traffic is not the cause, and an idle group pays nothing.
func (w *watchdog) checkConnections(now time.Time) {
	limit := max(w.cfg.Heartbeat, leastStarvation) - membership.NoticeTime - Grace
	var channels []watched
	w.neighbours.update(func() { channels = slices.Clone(w.neighbours.ways) })
	for _, way := range channels {
		// After an outage, TCP may wait as long again before it next tries.
		if now.Sub(way.channel.LastDoubt()) < 2*limit {
			continue
		}
		w.cfg.Group.Sockets(way.rank, way.through, func(fd int) {
			if control.Unanswered(fd) >= limit {
				err := fault.New(fault.ErrPeerLost, "rank %d lost its connection to rank %d: it has carried nothing for %v, though the host answers; look for a firewall",
					w.cfg.Rank, way.rank, limit.Round(time.Second))
				w.cfg.Tasks.Go(func() { w.Fail(err) }) // Raise would wait for the news of a death, past the heartbeat.
			}
		})
	}
}

// watched is a channel, and the way that it shows the state of.
type watched struct {
	rank    int
	through uint8
	channel *control.Channel
}
