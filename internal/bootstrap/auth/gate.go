package auth

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

// Connections that have yet to prove the key are bounded in number and in time. When there are
// too many the oldest makes room, so idle ones cannot keep a rank out; but it first gets a fair
// chance, so a crowd of real ranks cannot keep itself out.
const (
	maxPending    = 256
	fairChance    = 100 * time.Millisecond
	handshakeTime = 10 * time.Second
)

// Listen opens a socket for a Gate. Forked children do not inherit it.
func Listen(network, address string, heartbeat time.Duration) (net.Listener, error) {
	lc := net.ListenConfig{KeepAliveConfig: KeepAlive(heartbeat)}
	lc.SetMultipathTCP(false)
	l, err := lc.Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	return forksafe.Listener(l), nil
}

// A Gate accepts connections and passes on those that prove the key.
type Gate struct {
	credentials Credentials
	log         *slog.Logger
	admit       func(net.Conn)
	closed      context.Context
	close       context.CancelFunc
	goroutines  sync.WaitGroup
	room        chan struct{} // holds a token for each pending connection

	mu        sync.Mutex
	listeners []net.Listener
	pending   []visitor // oldest first
}

type visitor struct {
	conn  net.Conn
	since time.Time
}

// NewGate makes a gate. admit runs on the connection's own goroutine and owns the connection,
// which is plain, has no deadline, and of which nothing was read ahead.
func NewGate(credentials Credentials, log *slog.Logger, admit func(net.Conn)) *Gate {
	g := &Gate{credentials: credentials, log: log, admit: admit, room: make(chan struct{}, maxPending)}
	g.closed, g.close = context.WithCancel(context.Background())
	return g
}

// Guard takes over a listener. It must not be called after Close.
func (g *Gate) Guard(l net.Listener) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listeners = append(g.listeners, l)
	var reserve spare
	reserve.acquire()
	g.goroutines.Go(func() { g.accept(l, &reserve) })
}

// Close frees the listeners' addresses and drops the handshakes under way.
func (g *Gate) Close() {
	g.close()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, l := range g.listeners {
		_ = l.Close()
	}
	g.listeners = nil
}

// Wait returns, after Close, when every call of admit has.
func (g *Gate) Wait() { g.goroutines.Wait() }

func (g *Gate) accept(l net.Listener, reserve *spare) {
	defer reserve.release()
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			g.log.Debug("cannot accept a connection", "error", err)
			if g.evictOldest(); len(g.room) == 0 {
				reserve.release()
			}
			route.Pause(g.closed, 20*time.Millisecond)
			continue
		}
		if !reserve.acquire() && len(g.room) == 0 {
			g.log.Error("turned a connection away: this process is out of descriptors; raise ulimit -n")
			_ = g.credentials.greet(conn, noRoom[:])
			_ = conn.Close()
			reserve.acquire()
			continue
		}
		forget := forksafe.Hold(conn.(syscall.Conn))
		g.enter(conn)
		g.goroutines.Go(func() {
			err := g.examine(conn)
			forget()
			if err != nil {
				g.log.Debug("dropped a connection", "from", conn.RemoteAddr(), "error", err)
				_ = conn.Close()
				return
			}
			g.admit(conn)
		})
	}
}

// enter waits for room and makes conn pending.
func (g *Gate) enter(conn net.Conn) {
	for entered := false; !entered; {
		retry := fairChance
		if len(g.room) == maxPending {
			retry = g.evictOldest()
		}
		select {
		case g.room <- struct{}{}:
			entered = true
		case <-time.After(retry):
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pending = append(g.pending, visitor{conn, time.Now()})
}

// evictOldest drops the oldest pending connection if it has had its chance, and says when to look again.
func (g *Gate) evictOldest() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.pending) == 0 {
		return fairChance
	}
	if left := fairChance - time.Since(g.pending[0].since); left > 0 {
		return left
	}
	// Only reading stops, so that even an evicted dialler is greeted and knows to try again.
	_ = g.pending[0].conn.SetReadDeadline(time.Unix(1, 0))
	g.pending = slices.Delete(g.pending, 0, 1)
	return fairChance
}

// leave ends conn's time as pending, after which it cannot be evicted.
func (g *Gate) leave(conn net.Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pending = slices.DeleteFunc(g.pending, func(v visitor) bool { return v.conn == conn })
	<-g.room
}

func (g *Gate) examine(conn net.Conn) error {
	ctx, cancel := context.WithTimeout(g.closed, handshakeTime)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) })
	verdict, err := g.credentials.challenge(conn)
	g.leave(conn)
	if !stop() {
		return ctx.Err()
	}
	if err != nil {
		return err
	}
	if err := conn.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	_, err = conn.Write(verdict)
	return err
}

// A spare is a descriptor held back. When all others are used it buys one connection, on which to
// say so: otherwise the dialler would wait in the backlog, as if for a stopped process.
type spare struct {
	fd   int
	held bool
}

func (s *spare) acquire() bool {
	if !s.held {
		fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
		s.fd, s.held = fd, err == nil
	}
	return s.held
}

func (s *spare) release() {
	if s.held {
		_ = syscall.Close(s.fd)
		s.held = false
	}
}
