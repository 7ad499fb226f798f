// Package control is a group's connections, and what its ranks tell each other beside data.
//
// Each rank keeps a channel to a few neighbours: all ranks of its host, and those at distances of
// 1, 2, 4, ... round the ring of ranks. A failure floods over the channels, so it reaches everyone
// in a few hops whoever has died. The end of a channel without a goodbye is a death.
package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/tasks"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/observe/record"
)

// The purposes of a connection.
const (
	ForChannel = iota + 1
	ForData
	forRecord
	// ForWatch is a channel that only shows whether the way of a data link is cut.
	ForWatch
)

// The answers to an attempt to connect.
const (
	crossed = iota // The peer is connecting too, and its attempt wins.
	taken
	gone // The peer has left the group. The reason follows.
)

var errNotTaken = errors.New("it hung up")

// Handler is told what came of the attempts to connect. It is called on the Connector's goroutines.
type Handler interface {
	// Connected hands over the one connection with a peer for a purpose, whoever asked for it.
	Connected(peer int, purpose mesh.Purpose, conn net.Conn)
	// Refused says why Connect gave up.
	Refused(peer int, purpose mesh.Purpose, err error)
	// Record answers a peer's Ask.
	Record() record.Rank
}

// Connector makes a group's connections. Peers are ranks of the group.
type Connector struct {
	node     *mesh.Node
	group    mesh.GroupID
	members  []int // Each rank's number in the job.
	rankOf   map[int]int
	handler  Handler
	ctx      context.Context // It ends at Close.
	stop     func()
	attempts *tasks.Group

	mu         sync.Mutex
	claimed    map[key]chan struct{} // Closed once this rank has accepted the peer's attempt.
	givenUp    map[key]bool          // This rank's attempt has failed, so it accepts the peer's.
	connecting map[int]int           // The attempts under way with each peer, in either direction.
}

// key names the one connection with a peer for a purpose.
type key struct {
	peer    int
	purpose mesh.Purpose
}

// NewConnector makes a connector that accepts nothing until Listen.
func NewConnector(node *mesh.Node, group mesh.GroupID, members []int, handler Handler) *Connector {
	c := &Connector{
		node: node, group: group, members: members, rankOf: map[int]int{}, handler: handler,
		claimed: map[key]chan struct{}{}, givenUp: map[key]bool{}, connecting: map[int]int{},
	}
	c.attempts = tasks.New()
	c.ctx = c.attempts.Context()
	for rank, member := range members {
		c.rankOf[member] = rank
	}
	return c
}

// Listen starts to accept connections.
func (c *Connector) Listen() { c.stop = c.node.Serve(c.group, c.accept) }

// Close ends all attempts under way, and has later ones told of the group's failure, if any. The
// handler is not used after it returns.
func (c *Connector) Close(closed *ClosedGroups, failure *Failure) {
	closed.add(c.node, c.group, failure)
	c.attempts.Stop()
	if c.stop != nil {
		c.stop()
	}
	c.attempts.Wait()
}

// Connecting reports whether the handler may yet be given a connection that is now being made.
func (c *Connector) Connecting(peer int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.connecting[peer] > 0
}

func (c *Connector) countAttempt(peer, change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connecting[peer] += change
}

// take reports whether this rank accepts a peer's attempt. It accepts at most one for each key.
func (c *Connector) take(k key) bool {
	connected, first := c.claim(k)
	c.mu.Lock()
	defer c.mu.Unlock()
	if isClosed(connected) || !first && !c.givenUp[k] && c.rankOf[c.node.Rank()] < k.peer {
		return false
	}
	close(connected)
	return true
}

// claim reports whether nobody had begun to make a connection.
func (c *Connector) claim(k key) (connected chan struct{}, first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first = c.claimed[k] == nil; first {
		c.claimed[k] = make(chan struct{})
	}
	return c.claimed[k], first
}

// Connect starts to connect to a peer, unless either side already has. If both try at once, the
// attempt of the lower rank wins.
func (c *Connector) Connect(peer int, purpose mesh.Purpose) {
	k := key{peer, purpose}
	if connected, first := c.claim(k); first {
		c.countAttempt(peer, 1)
		c.attempts.Go(func() {
			defer c.countAttempt(peer, -1)
			if err := c.connect(k, connected); err != nil && !isClosed(connected) && c.ctx.Err() == nil {
				c.giveUp(k)
				c.handler.Refused(peer, purpose, err)
			}
		})
	}
}

func (c *Connector) giveUp(k key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.givenUp[k] = true
}

func (c *Connector) connect(k key, connected chan struct{}) error {
	for c.ctx.Err() == nil {
		conn, err := c.dial(c.ctx, k)
		if err == nil {
			c.handler.Connected(k.peer, k.purpose, conn)
			return nil
		}
		if !errors.Is(err, errNotTaken) && !errors.Is(err, mesh.ErrNoGroup) {
			return err
		}
		// Trying again is how a peer that dies before its own attempt arrives is noticed.
		select {
		case <-connected:
			return nil
		case <-c.ctx.Done():
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

// dial gives a connection that the peer has taken.
func (c *Connector) dial(ctx context.Context, k key) (net.Conn, error) {
	conn, err := c.node.DialAmong(ctx, c.members, k.peer, c.group, k.purpose)
	if err != nil {
		return nil, err
	}
	defer interruptible(ctx, conn)()
	answer := []byte{crossed}
	_, _ = io.ReadFull(conn, answer) // A failure is tried again, like a crossed attempt.
	if answer[0] == taken {
		return conn, nil
	}
	defer func() { _ = conn.Close() }()
	if answer[0] != gone {
		return nil, cmp.Or(ctx.Err(), errNotTaken)
	}
	var failure *Failure
	if _ = decode(conn, &failure); failure != nil {
		class := fault.ErrPeerLost
		if errors.Is(failure.Err(), fault.ErrSystem) { // The remedy is a limit to raise, not a shrink.
			class = fault.ErrSystem
		}
		return nil, fault.New(class, "rank %d has left the group after a failure: %s", k.peer, failure.Text)
	}
	return nil, fault.New(fault.ErrPeerLost, "rank %d closed the group", k.peer)
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (c *Connector) accept(member int, purpose mesh.Purpose, conn net.Conn) {
	peer, known := c.rankOf[member]
	switch {
	case !known:
	case purpose.Kind == forRecord:
		defer interruptible(c.ctx, conn)()
		_, _ = conn.Write(append([]byte{taken}, encode(c.handler.Record())...))
	default:
		c.countAttempt(peer, 1)
		defer c.countAttempt(peer, -1)
		if !c.take(key{peer, purpose}) {
			_, _ = conn.Write([]byte{crossed})
		} else if _, err := conn.Write([]byte{taken}); err == nil {
			c.handler.Connected(peer, purpose, conn)
			return
		} else {
			c.handler.Refused(peer, purpose, fault.New(fault.ErrPeerLost, "rank %d hung up while connecting: %w", peer, err))
		}
	}
	_ = conn.Close()
}

// Ask fetches a peer's record.
func (c *Connector) Ask(ctx context.Context, peer int) (r record.Rank, err error) {
	conn, err := c.dial(ctx, key{peer, mesh.Purpose{Kind: forRecord}})
	if err != nil {
		return r, err
	}
	defer func() { _ = conn.Close() }()
	defer interruptible(ctx, conn)()
	err = decode(conn, &r)
	return r, err
}

// interruptible makes the end of ctx fail what conn is doing, until stop is called.
func interruptible(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
}
