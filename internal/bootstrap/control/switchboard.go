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
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/observe/record"
)

// The purposes of a connection.
const (
	ForChannel = iota + 1
	ForData
	forRecord
)

// The answers to a call.
const (
	crossed = iota
	taken
	gone // and why
)

var errNotTaken = errors.New("it hung up")

// Handler is told what the switchboard has brought about, on goroutines of the switchboard's.
type Handler interface {
	// Connected hands over the one connection with a peer for a purpose, whoever asked for it.
	Connected(peer int, purpose mesh.Purpose, conn net.Conn)
	// Refused says why Connect gave up.
	Refused(peer int, purpose mesh.Purpose, err error)
	// Record answers a peer's Ask.
	Record() record.Rank
}

// Switchboard makes a group's connections. Peers are ranks of the group.
type Switchboard struct {
	node    *mesh.Node
	group   mesh.GroupID
	members []int // each rank's number in the job
	rankOf  map[int]int
	handler Handler
	ctx     context.Context
	cancel  context.CancelFunc
	stop    func()
	calls   sync.WaitGroup

	mu         sync.Mutex
	lines      map[line]chan struct{} // closed once this rank has taken the peer's call
	connecting map[int]int            // calls under way with each peer, in either direction
}

type line struct {
	peer    int
	purpose mesh.Purpose
}

// NewSwitchboard makes a switchboard that takes no calls until Listen.
func NewSwitchboard(node *mesh.Node, group mesh.GroupID, members []int, handler Handler) *Switchboard {
	s := &Switchboard{
		node: node, group: group, members: members, rankOf: map[int]int{}, handler: handler,
		lines: map[line]chan struct{}{}, connecting: map[int]int{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	for rank, member := range members {
		s.rankOf[member] = rank
	}
	return s
}

// Listen starts to take calls.
func (s *Switchboard) Listen() { s.stop = s.node.Serve(s.group, s.accept) }

// Close ends all calls under way, and has later ones told of the group's failure, if any. The
// handler is not used after it returns.
func (s *Switchboard) Close(g *Graveyard, failure string) {
	g.bury(s.node, s.group, failure)
	s.cancel()
	if s.stop != nil {
		s.stop()
	}
	s.calls.Wait()
}

// Connecting reports whether the handler may yet be given a connection that is now being made.
func (s *Switchboard) Connecting(peer int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.connecting[peer] > 0
}

func (s *Switchboard) countCall(peer, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connecting[peer] += change
}

// take reports whether this rank takes a peer's call. It takes one for each line at most.
func (s *Switchboard) take(l line) bool {
	connected, first := s.claim(l)
	s.mu.Lock()
	defer s.mu.Unlock()
	if isClosed(connected) || !first && s.rankOf[s.node.Rank()] < l.peer {
		return false
	}
	close(connected)
	return true
}

// claim reports whether nobody had begun to connect a line.
func (s *Switchboard) claim(l line) (connected chan struct{}, first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first = s.lines[l] == nil; first {
		s.lines[l] = make(chan struct{})
	}
	return s.lines[l], first
}

// Connect starts to connect to a peer, unless either side already has. If both call at once, the
// call of the lower rank wins.
func (s *Switchboard) Connect(peer int, purpose mesh.Purpose) {
	l := line{peer, purpose}
	if connected, first := s.claim(l); first {
		s.countCall(peer, 1)
		s.calls.Go(func() {
			defer s.countCall(peer, -1)
			if err := s.call(l, connected); err != nil && !isClosed(connected) && s.ctx.Err() == nil {
				s.handler.Refused(peer, purpose, err)
			}
		})
	}
}

func (s *Switchboard) call(l line, connected chan struct{}) error {
	for s.ctx.Err() == nil {
		conn, err := s.dial(s.ctx, l)
		if err == nil {
			s.handler.Connected(l.peer, l.purpose, conn)
			return nil
		}
		if !errors.Is(err, errNotTaken) && !errors.Is(err, mesh.ErrNoGroup) {
			return err
		}
		// Calling again is how a peer that dies before its own call arrives is noticed.
		select {
		case <-connected:
			return nil
		case <-s.ctx.Done():
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

// dial gives a connection that the peer has taken.
func (s *Switchboard) dial(ctx context.Context, l line) (net.Conn, error) {
	conn, err := s.node.Dial(ctx, s.members[l.peer], s.group, l.purpose)
	if err != nil {
		return nil, err
	}
	defer interruptible(ctx, conn)()
	answer := []byte{crossed}
	_, _ = io.ReadFull(conn, answer) // a failure is tried again, like a crossed call
	if answer[0] == taken {
		return conn, nil
	}
	defer func() { _ = conn.Close() }()
	if answer[0] != gone {
		return nil, cmp.Or(ctx.Err(), errNotTaken)
	}
	var failure string
	if _ = decode(conn, &failure); failure != "" {
		return nil, fault.New(fault.ErrPeerLost, "rank %d has left the group after a failure: %s", l.peer, failure)
	}
	return nil, fault.New(fault.ErrPeerLost, "rank %d closed the group", l.peer)
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (s *Switchboard) accept(member int, purpose mesh.Purpose, conn net.Conn) {
	peer, known := s.rankOf[member]
	switch {
	case !known:
	case purpose.Kind == forRecord:
		defer interruptible(s.ctx, conn)()
		_, _ = conn.Write(append([]byte{taken}, encode(s.handler.Record())...))
	default:
		s.countCall(peer, 1)
		defer s.countCall(peer, -1)
		if !s.take(line{peer, purpose}) {
			_, _ = conn.Write([]byte{crossed})
		} else if _, err := conn.Write([]byte{taken}); err == nil {
			s.handler.Connected(peer, purpose, conn)
			return
		} else {
			s.handler.Refused(peer, purpose, fault.New(fault.ErrPeerLost, "rank %d hung up while connecting: %w", peer, err))
		}
	}
	_ = conn.Close()
}

// Ask fetches a peer's record.
func (s *Switchboard) Ask(ctx context.Context, peer int) (r record.Rank, err error) {
	conn, err := s.dial(ctx, line{peer, mesh.Purpose{Kind: forRecord}})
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
