// Package control is a group's connections, and what its ranks tell each other beside data.
//
// Each rank keeps a channel to a few neighbours: all ranks of its host, and those at distances of
// 1, 2, 4, ... round the ring of ranks. A failure floods over the channels, so it reaches everyone
// in a few hops whoever has died. The end of a channel without a goodbye is a death.
package control

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/gompi/gompi/internal/fault"
	"github.com/gompi/gompi/internal/mesh"
	"github.com/gompi/gompi/internal/record"
)

// The purposes of a connection.
const (
	ForChannel = iota + 1
	ForData
	forRecord
)

// The answers to a call for a channel or for data.
const (
	crossed = iota
	taken
)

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
	left       map[int]bool
}

type line struct {
	peer    int
	purpose mesh.Purpose
}

// NewSwitchboard makes a switchboard that takes no calls until Listen.
func NewSwitchboard(node *mesh.Node, group mesh.GroupID, members []int, handler Handler) *Switchboard {
	s := &Switchboard{
		node: node, group: group, members: members, rankOf: map[int]int{}, handler: handler,
		lines: map[line]chan struct{}{}, connecting: map[int]int{}, left: map[int]bool{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	for rank, member := range members {
		s.rankOf[member] = rank
	}
	return s
}

// Listen starts to take calls.
func (s *Switchboard) Listen() { s.stop = s.node.Serve(s.group, s.accept) }

// Close ends all calls under way. The handler is not used after it returns.
func (s *Switchboard) Close() {
	s.cancel()
	if s.stop != nil {
		s.stop()
	}
	s.calls.Wait()
}

// Left notes that a peer has closed the group, so that calls to it stop waiting for it to open.
func (s *Switchboard) Left(peer int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.left[peer] = true
}

func (s *Switchboard) hasLeft(peer int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.left[peer]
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
		conn, err := s.node.Dial(s.ctx, s.members[l.peer], s.group, l.purpose)
		if err == nil {
			answer := []byte{crossed}
			stop := interruptible(s.ctx, conn)
			_, _ = io.ReadFull(conn, answer) // a failure is tried again, like a crossed call
			stop()
			if answer[0] == taken {
				s.handler.Connected(l.peer, l.purpose, conn)
				return nil
			}
			_ = conn.Close()
		} else if !errors.Is(err, mesh.ErrNoGroup) || s.hasLeft(l.peer) {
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
		_, _ = conn.Write(encode(s.handler.Record()))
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

// Ask fetches a peer's record. Its errors are those of mesh.Node.Dial, or of the connection.
func (s *Switchboard) Ask(ctx context.Context, peer int) (r record.Rank, err error) {
	conn, err := s.node.Dial(ctx, s.members[peer], s.group, mesh.Purpose{Kind: forRecord})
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
