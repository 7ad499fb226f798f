package backend

import (
	"time"

	"github.com/gompi/gompi/internal/exec/p2p"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/observe/record"
)

// monitored is the communicator as its health monitor sees it. It implements health.Group.
type monitored struct{ c *communicator }

func (m monitored) Halt(err error) { m.c.driver.halt(err) }

func (m monitored) Record(depth int) record.Rank { return m.c.record(depth) }

func (m monitored) Timeout() time.Duration { return m.c.currentTimeout() }

func (m monitored) OverdueTransfer(now time.Time) (description string) {
	m.c.transfers.with(func(e *p2p.Engine) {
		if t := e.Overdue(now, m.Timeout()); t != nil {
			description = t.String()
		}
	})
	return description
}

func (m monitored) PeerClosed(rank int) { m.c.transfers.with(func(e *p2p.Engine) { e.Depart(rank) }) }

func (m monitored) NeighboursClosed() { m.c.transfers.with((*p2p.Engine).ConnectAll) }

func (m monitored) Tick() (idle bool) {
	if m.c.trace != nil {
		m.c.trace.Flush()
	}
	// A replayed CUDA graph can wait without any thread of gompi's hearing of it.
	return m.c.driver.tick() && m.c.device.gpu.Load() == nil
}

func (m monitored) Sockets(peer int, through uint8, visit func(fd int)) {
	for _, l := range m.c.driver.lanes {
		if transport, ok := l.links.Transport.(link.OverTCP); ok {
			transport.Sockets(peer, func(flow, fd int) {
				if m.c.node.Interface(m.c.members[peer], uint8(flow)) == through {
					visit(fd)
				}
			})
		}
	}
}
