package mesh

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"time"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/auth"
)

// serveWait is how long a connection waits for its group to be served.
const serveWait = 200 * time.Millisecond

// GroupID names a group within a job.
type GroupID [16]byte

// Purpose says what a connection is for. The mesh passes it on, and itself looks only at Flow.
type Purpose struct {
	Kind uint8
	Lane uint16
	// Flow tells apart several connections for one lane. Flow i uses interface i of GOMPI_INTERFACE at
	// both ends, modulo the number of interfaces that both ranks list.
	Flow uint8
}

// A request follows the handshake, and is answered by one byte.
type request struct {
	From    uint32
	Group   GroupID
	Purpose Purpose
}

const (
	answerNoGroup byte = iota
	answerServed
)

type service struct {
	accept  func(from int, p Purpose, conn net.Conn)
	running sync.WaitGroup
}

// groups is the set of groups being served.
type groups struct {
	mu     sync.Mutex
	served map[GroupID]*service
	added  chan struct{} // If it is not nil, the next call of Serve closes it.
}

// Serve passes the connections that ranks Dial for group to accept, which runs on the
// connection's own goroutine and owns conn. stop waits for the calls of accept under way, so
// accept must not call it.
func (n *Node) Serve(group GroupID, accept func(from int, p Purpose, conn net.Conn)) (stop func()) {
	g, s := &n.groups, &service{accept: accept}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.served == nil {
		g.served = map[GroupID]*service{}
	}
	g.served[group] = s
	if g.added != nil {
		close(g.added)
		g.added = nil
	}
	return func() {
		g.mu.Lock()
		if g.served[group] == s {
			delete(g.served, group)
		}
		g.mu.Unlock()
		s.running.Wait()
	}
}

// enter gives the group's service and counts the caller as running in it, or nil after serveWait.
func (g *groups) enter(ctx context.Context, group GroupID) *service {
	ctx, cancel := context.WithTimeout(ctx, serveWait)
	defer cancel()
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.served[group] == nil {
		if ctx.Err() != nil {
			return nil
		}
		if g.added == nil {
			g.added = make(chan struct{})
		}
		added := g.added
		g.mu.Unlock()
		select {
		case <-added:
		case <-ctx.Done():
		}
		g.mu.Lock()
	}
	s := g.served[group]
	s.running.Add(1)
	return s
}

// answer passes a connection that has proved the job's key to the group that it asks for.
func (n *Node) answer(conn net.Conn) {
	forget := forksafe.Hold(auth.Socket(conn))
	var r request
	var s *service
	err := auth.Interruptible(n.released, conn, n.heartbeat, func() error {
		if err := binary.Read(conn, binary.LittleEndian, &r); err != nil || int(r.From) >= len(n.peers) {
			return err
		}
		answer := answerServed
		if s = n.groups.enter(n.released, r.Group); s == nil {
			answer = answerNoGroup
		}
		_, err := conn.Write([]byte{answer})
		return err
	})
	forget()
	if s != nil {
		defer s.running.Done()
	}
	if s == nil || err != nil {
		_ = conn.Close()
		return
	}
	s.accept(int(r.From), r.Purpose, conn)
}
