package auth

import (
	"context"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Connections that have yet to prove the key are limited in number. When there are too many the
// oldest is evicted, so that idle ones cannot keep a rank out. It first gets minPendingTime, so
// that the ranks of a large job do not keep evicting each other.
const (
	maxPending     = 256
	minPending     = 4
	minPendingTime = 100 * time.Millisecond
	// They may take one in this many of the descriptors that the process has left.
	pendingShare = 8
)

// pending is shared by all Acceptors, because the descriptors that it protects are.
var pending pendingSet

// A pendingSet holds the connections that have yet to prove the key.
type pendingSet struct {
	mu        sync.Mutex
	evictable []pendingConn // The oldest comes first.
	count     int           // It includes evicted connections that have not been removed yet.
	removed   chan struct{} // If it is not nil, the next call of remove closes it.
}

type pendingConn struct {
	conn  net.Conn
	since time.Time
}

// pendingLimit is how many connections may be pending when conn has just been accepted. The kernel
// hands out the lowest free descriptor, so all below that of conn are in use.
func pendingLimit(conn net.Conn) int {
	var limit syscall.Rlimit
	left := uint64(maxPending * pendingShare)
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		_ = control(Socket(conn), func(fd int) error {
			left = min(left, limit.Cur-min(limit.Cur, uint64(fd)))
			return nil
		})
	}
	return max(int(left)/pendingShare, minPending)
}

// add waits until there is room for conn or ctx ends, and then adds it.
func (s *pendingSet) add(ctx context.Context, conn net.Conn) {
	limit := pendingLimit(conn)
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.count >= limit && ctx.Err() == nil {
		if s.removed == nil {
			s.removed = make(chan struct{})
		}
		removed, retry := s.removed, s.evictOldestLocked()
		s.mu.Unlock()
		select {
		case <-removed:
		case <-ctx.Done():
		case <-time.After(retry):
		}
		s.mu.Lock()
	}
	s.count++
	s.evictable = append(s.evictable, pendingConn{conn, time.Now()})
}

// remove takes conn out of the set, after which it cannot be evicted.
func (s *pendingSet) remove(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.evictable = slices.DeleteFunc(s.evictable, func(p pendingConn) bool { return p.conn == conn })
	s.count--
	if s.removed != nil {
		close(s.removed)
		s.removed = nil
	}
}

func (s *pendingSet) empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count == 0
}

// evictOldest fails the handshake of the oldest connection, if that has had its time.
func (s *pendingSet) evictOldest() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.evictOldestLocked()
}

// evictOldestLocked also says when it is worth calling again.
func (s *pendingSet) evictOldestLocked() time.Duration {
	if len(s.evictable) == 0 {
		return minPendingTime
	}
	if left := minPendingTime - time.Since(s.evictable[0].since); left > 0 {
		return left
	}
	stopReading(s.evictable[0].conn)
	s.evictable = slices.Delete(s.evictable, 0, 1)
	return minPendingTime
}

// stopReading leaves writes alone, so that even an evicted dialler is greeted and knows to try again.
func stopReading(conn net.Conn) { _ = conn.SetReadDeadline(time.Unix(1, 0)) }
