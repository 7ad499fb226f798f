package auth

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

// handshakeTime is how long a connection may take to prove the key.
const handshakeTime = 10 * time.Second

// Listen opens a socket for an Acceptor. Forked children do not inherit it.
func Listen(network, address string, heartbeat time.Duration) (net.Listener, error) {
	lc := net.ListenConfig{KeepAliveConfig: KeepAlive(heartbeat)}
	lc.SetMultipathTCP(false)
	l, err := lc.Listen(context.Background(), network, address)
	if err != nil {
		return nil, route.Advise(err)
	}
	return forksafe.Listener(l), nil
}

// AcceptorConfig says whom an Acceptor admits, and what happens then.
type AcceptorConfig struct {
	Credentials
	TLS TLSPolicy
	Log *slog.Logger
	// Admit runs on the connection's own goroutine and owns the connection, which has no deadline.
	// Nothing was read ahead from it, unless it is a *TLSConn, which keeps that itself.
	Admit func(net.Conn)
	// Exhausted, if it is not nil, is called when a connection was refused for lack of descriptors.
	Exhausted func(error)
}

// An Acceptor accepts connections and passes on those that prove the key.
type Acceptor struct {
	config     AcceptorConfig
	closed     context.Context
	close      context.CancelFunc
	goroutines sync.WaitGroup

	mu        sync.Mutex
	listeners []net.Listener
}

// NewAcceptor makes an Acceptor that has no listener yet.
func NewAcceptor(config AcceptorConfig) *Acceptor {
	a := &Acceptor{config: config}
	a.closed, a.close = context.WithCancel(context.Background())
	return a
}

// Serve takes over a listener and returns at once. It must not be called after Close.
func (a *Acceptor) Serve(l net.Listener) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.listeners = append(a.listeners, l)
	spare.addUser()
	a.goroutines.Go(func() {
		defer spare.removeUser()
		a.accept(l)
	})
}

// Close frees the listeners' addresses and drops the handshakes under way.
func (a *Acceptor) Close() {
	a.close()
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, l := range a.listeners {
		_ = l.Close()
	}
	a.listeners = nil
}

// Wait returns, after Close, when every call of Admit has returned.
func (a *Acceptor) Wait() { a.goroutines.Wait() }

func (a *Acceptor) accept(l net.Listener) {
	for reported := false; ; {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// A lack of descriptors is reported below, where the dialler can be told too.
			if route.Shortage(err) && !errors.Is(err, syscall.EMFILE) && !reported {
				a.config.Log.Error("cannot accept a connection", "error", route.Advise(err))
				reported = true
			}
			if pending.evictOldest(); !pending.empty() || !spare.release() {
				route.Pause(a.closed, 20*time.Millisecond)
			}
			continue
		}
		if err := spare.acquire(); route.Shortage(err) && pending.empty() {
			a.refuse(conn, route.Advise(err))
			continue
		}
		forget := forksafe.Hold(Socket(conn))
		pending.add(a.closed, conn)
		a.goroutines.Go(func() {
			admitted, err := a.authenticate(conn)
			forget()
			if err != nil {
				a.config.Log.Debug("dropped a connection", "from", conn.RemoteAddr(), "error", err)
				_ = conn.Close()
				return
			}
			a.config.Admit(admitted)
		})
	}
}

// refuse tells a dialler that its connection took this process's last descriptor.
func (a *Acceptor) refuse(conn net.Conn, cause error) {
	a.config.Log.Error("refused a connection", "error", cause)
	_ = a.config.greet(conn, exhaustedNonce[:])
	_ = conn.Close()
	_ = spare.acquire()
	if a.config.Exhausted != nil {
		a.config.Exhausted(cause)
	}
}

func (a *Acceptor) authenticate(socket net.Conn) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(a.closed, handshakeTime)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { stopReading(socket) })
	conn, result, err := a.config.challenge(socket, a.config.TLS)
	// The dialler hears that it is admitted only when it can no longer be evicted.
	pending.remove(socket)
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	if err := socket.SetReadDeadline(time.Time{}); err != nil {
		return nil, err
	}
	_, err = conn.Write(result)
	return conn, err
}
