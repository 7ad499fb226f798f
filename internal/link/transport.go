package link

import (
	"context"
	"net"
	"time"

	"github.com/gompi/gompi/internal/planning/plan"
)

// Network is a way to reach other hosts, such as TCP. Package networks lists them.
type Network struct {
	Name string
	// Prices are what the cost model assumes of the network's links.
	Prices plan.Prices
	// Open makes the transport of one lane, while the group is being made. It reports what would
	// keep the network from working, but should take descriptors and memory only in Connect,
	// since most lanes are never used.
	Open func(Options) (Transport, error)
}

// Options are what a transport knows of its rank and lane.
type Options struct {
	Rank, Size, Lane int
	// Heartbeat is how long a silent host is believed to be alive.
	Heartbeat time.Duration
	// Interfaces is the number of network interfaces over which Dial spreads the flows.
	Interfaces int
	// Dial asks for a further connection to a peer that already has a link. Flows are numbered
	// from 1. If the connection can be made, it arrives in Connect on both ranks.
	Dial func(peer, flow int)
}

// KeepAlive is for a link's connection, which it ends if a firewall has forgotten that. It outlasts an
// outage of a heartbeat, and the losses of a busy line.
func KeepAlive(heartbeat time.Duration) net.KeepAliveConfig {
	period := max(heartbeat/10, time.Second)
	return net.KeepAliveConfig{Enable: true, Idle: 2 * period, Interval: period, Count: 11}
}

// Transport makes one lane's links to other hosts, and owns them.
//
// Connect may be called from any goroutine at any time before Close. The other methods belong to
// the thread that drives the lane, and do not block.
type Transport interface {
	// Connect takes over an authenticated connection to a peer, on which the peer's transport calls
	// Connect too. The link may use it for its data, or only to exchange addresses. Flow 0 comes
	// once for each peer and gives the link. A later flow joins that link, and gives nil.
	Connect(ctx context.Context, peer, flow int, conn net.Conn) (Remote, error)
	// Poll does the work that no call on a link would, such as finishing sends. It reports whether
	// anything happened.
	Poll() bool
	// Flushed reports whether all that the links took will reach the peers without another Poll.
	// What a failed link took does not count.
	Flushed() bool
	// Delivered reports whether Close would lose nothing that was sent.
	Delivered() bool
	// Watch ends a sleep when Poll might do something.
	Watch(w *Watch)
	// Close releases the transport and all its links.
	Close() error
}

// OverTCP is a Transport whose data goes over the kernel's TCP sockets. On a busy line, they are
// the best sign that a peer is still there.
type OverTCP interface {
	// Sockets visits the socket of each flow to a peer. Any goroutine may call it before Close.
	Sockets(peer int, visit func(flow, fd int))
}
