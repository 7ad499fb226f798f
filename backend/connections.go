package backend

import (
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/exec/p2p"
	"github.com/gompi/gompi/internal/health"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/linkset"
	"github.com/gompi/gompi/internal/observe/record"
)

// connections asks for a group's connections and hands out those that are made: control channels
// to the health monitor, and the others to the lanes' transports. It is a control.Handler.
type connections struct {
	c          *communicator
	connector  *control.Connector
	neighbours []int
	// complete is closed once every neighbour has a control channel.
	complete chan struct{}

	mu      sync.Mutex
	missing []int // The neighbours that have none yet.
}

func newConnections(c *communicator) *connections {
	cs := &connections{c: c, complete: make(chan struct{}), neighbours: control.Neighbours(c.hosts, c.rank)}
	cs.missing = slices.Clone(cs.neighbours)
	cs.connector = control.NewConnector(c.node, c.id, c.members, cs)
	if len(cs.missing) == 0 {
		close(cs.complete)
	}
	return cs
}

// start begins to accept connections, and to connect to the neighbours.
func (cs *connections) start() {
	cs.connector.Listen()
	for _, peer := range cs.missingNeighbours() {
		cs.connector.Connect(peer, mesh.Purpose{Kind: control.ForChannel})
	}
}

func (cs *connections) missingNeighbours() []int {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return slices.Clone(cs.missing)
}

// newLinks makes a lane's set of links, which connects to a peer on first need.
func (cs *connections) newLinks(lane int) *linkset.Set {
	return linkset.New(cs.c.rank, cs.c.localIndex, func(peer int) { cs.dial(lane, peer, 0) })
}

func (cs *connections) dial(lane, peer, flow int) {
	cs.connector.Connect(peer, mesh.Purpose{Kind: control.ForData, Lane: uint16(lane), Flow: uint8(flow)})
}

// openTransport gives a lane its way to other hosts, before any peer can connect.
func (cs *connections) openTransport(l *lane) (err error) {
	c := cs.c
	l.links.Transport, err = c.network.Open(link.Options{
		Rank: c.rank, Size: c.size, Lane: l.index, Heartbeat: c.cfg.Heartbeat, Interfaces: len(c.cfg.Interfaces),
		Dial: func(peer, flow int) { cs.dial(l.index, peer, flow) },
	})
	if err != nil {
		return fault.New(fault.Class(err), "rank %d cannot use %s: %s", c.rank, c.network.Name, fault.Text(err))
	}
	return nil
}

// Record implements control.Handler.
func (cs *connections) Record() record.Rank { return cs.c.record(health.HistoryDepth) }

// Connected implements control.Handler.
func (cs *connections) Connected(peer int, purpose mesh.Purpose, conn net.Conn) {
	var err error
	if purpose.Kind == control.ForChannel {
		err = cs.addNeighbour(peer, control.NewChannel(conn))
	} else if purpose.Kind == control.ForWatch {
		cs.c.health.AddWatch(peer, purpose.Flow, control.NewChannel(conn))
	} else if l := cs.laneFor(peer, purpose); l != nil {
		err = cs.addLink(peer, int(purpose.Flow), l, conn)
	} else {
		_ = conn.Close()
	}
	if err != nil {
		cs.c.health.Raise(err)
	}
}

// laneFor gives the lane that a data connection is for, or nil if the peer has no business there.
func (cs *connections) laneFor(peer int, purpose mesh.Purpose) *lane {
	if lanes := cs.c.driver.lanes; int(purpose.Lane) < len(lanes) && cs.c.localIndex[peer] < 0 {
		return lanes[purpose.Lane]
	}
	return nil
}

// Refused implements control.Handler.
func (cs *connections) Refused(peer int, purpose mesh.Purpose, err error) {
	c := cs.c
	if purpose.Kind == control.ForWatch {
		if errors.Is(err, mesh.ErrUnreachable) {
			c.health.CutOff(peer)
		} else if errors.Is(err, fault.ErrSystem) { // Without its watch, a cut of the link would go unnoticed.
			c.health.Raise(err)
		}
	} else if purpose.Flow > 0 {
		c.log.Info("a link has fewer flows than it could use", "peer", peer, "cause", err)
	} else if purpose.Kind == control.ForChannel || !errors.Is(err, fault.ErrPeerLost) {
		c.health.Raise(err)
	} else if l := cs.laneFor(peer, purpose); l != nil {
		// A rank that died or aborted refuses like one that closed, so news of that goes first.
		if l == &c.transfers.lane {
			if cause, survives := c.health.AwaitCauseOfLoss(); survives && cause == nil {
				c.transfers.with(func(e *p2p.Engine) { e.Absent(peer, err) })
			}
		}
		l.links.Refused(peer, err) // This matters only if a call needs the link.
		c.driver.bell.Ring()
	}
}

func (cs *connections) addNeighbour(peer int, channel *control.Channel) (err error) {
	c := cs.c
	if c.localIndex[peer] >= 0 {
		err = c.memory.exchange(c.tasks.Context(), peer, channel)
	}
	if errors.Is(err, fault.ErrPeerLost) {
		_ = channel.Close()
		return err
	}
	// After a failure of this rank's own the channel stays, to say why. Its end would mean a death.
	if c.health.AddNeighbour(peer, channel); err != nil {
		return err
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if i := slices.Index(cs.missing, peer); i >= 0 {
		if cs.missing = slices.Delete(cs.missing, i, i+1); len(cs.missing) == 0 {
			close(cs.complete)
		}
	}
	return nil
}

func (cs *connections) addLink(peer, flow int, l *lane, conn net.Conn) error {
	c := cs.c
	roundTrip := link.RoundTrip(conn)
	remote, err := l.links.Transport.Connect(c.tasks.Context(), peer, flow, conn)
	if err != nil {
		return fault.New(fault.Class(err), "rank %d cannot set up its %s link to rank %d: %s", c.rank, c.network.Name, peer, fault.Text(err))
	}
	cs.watch(peer, flow)
	if flow == 0 {
		l.links.Connected(peer, remote, roundTrip)
	}
	c.log.Info("connected", "network", c.network.Name, "peer", peer, "lane", l.index, "flow", flow)
	c.driver.bell.Ring()
	return nil
}

// watch makes sure that some channel goes the way of a flow, and so shows a cut of it on any transport.
func (cs *connections) watch(peer, flow int) {
	through := cs.c.node.Interface(cs.c.members[peer], uint8(flow))
	if through > 0 || !slices.Contains(cs.neighbours, peer) {
		cs.connector.Connect(peer, mesh.Purpose{Kind: control.ForWatch, Flow: through})
	}
}
