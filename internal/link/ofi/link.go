package ofi

import (
	"net"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/ofi/libfabric"
)

// Link is both directions between two ranks. Its endpoint's mutex guards it.
type Link struct {
	endpoint *endpoint
	peer     int
	conn     net.Conn
	address  libfabric.Address
	cookie   uint64 // The peer's.
	in       receiver
	out      sender
	receipts receipts
	err      error
}

var _ link.Remote = (*Link)(nil)

func (e *endpoint) addLink(peer int, conn *net.TCPConn) *Link {
	_ = conn.SetKeepAliveConfig(link.KeepAlive(e.Heartbeat))
	l := &Link{endpoint: e, peer: peer, conn: forksafe.Conn(conn)}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.links[peer] = l; e.err != nil {
		l.fail(e.err)
	}
	return l
}

// Err implements link.Link. A failure counts only once it holds something up, since what a peer
// sent before it left can still be read.
func (l *Link) Err() error {
	l.endpoint.mu.Lock()
	defer l.endpoint.mu.Unlock()
	if l.in.ready() && !l.out.blocked {
		return nil
	}
	return l.err
}

// Watch implements link.Remote. All that a link can wait for comes through its transport.
func (l *Link) Watch(*link.Watch, bool) {}

// fail ends the link, and by closing the connection ends it for the peer too.
func (l *Link) fail(err error) {
	if l.err != nil {
		return
	}
	l.err = err
	l.endpoint.unflushed.Add(-int32(l.out.unflushed))
	l.reportFailure()
	_ = l.conn.Close()
	l.endpoint.ring()
}

// abandon is fail for a caller that does not hold the mutex.
func (l *Link) abandon(err error) {
	l.endpoint.mu.Lock()
	defer l.endpoint.mu.Unlock()
	l.fail(err)
}
