package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

// An Acceptor always greets before it hangs up, so this many hang-ups without a greeting show that
// another program listens. A single one may come from a process that is exiting.
const maxHangUps = 3

const (
	// headStart is how long the best way to an Acceptor is tried alone.
	headStart = 200 * time.Millisecond
	// fallbackTime is how long the other ways get once the best one shows the Acceptor absent.
	fallbackTime = 500 * time.Millisecond
)

// A Dialer connects to one Acceptor.
type Dialer struct {
	Credentials
	// Heartbeat bounds the wait for a machine that does not answer at all.
	Heartbeat time.Duration
	// GreetingTimeout bounds the wait for a greeting. With zero, a stopped process is waited for.
	GreetingTimeout time.Duration
	// Patient takes the lack of a route for an outage, which may end within the heartbeat.
	Patient bool
	// Quiet sends nothing until greeted, for an address that may well be another program's.
	Quiet bool
	// Encrypt makes TCP connections use TLS.
	Encrypt bool
	// Sources, if there are any, are the local addresses that TCP connections may come from.
	Sources []netip.Addr
}

// Absent reports whether an error from Dial shows that the Acceptor is not at that address.
func Absent(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, ErrOtherListener)
}

// Dial returns a connection on which both sides have proved the key, in the state that
// AcceptorConfig.Admit describes. It starts over when it is evicted. Errors name the address.
func (d Dialer) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	hangUps, patience := 0, d.Heartbeat
	for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		conn, err := d.dialOnce(ctx, network, address, patience)
		if err == nil {
			return conn, nil
		}
		// EAGAIN is how a Unix socket says that its backlog is full.
		again := errors.Is(err, errDropped) || errors.Is(err, syscall.EAGAIN)
		if !again && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)) {
			hangUps++
			err, again = ErrOtherListener, hangUps < maxHangUps
		}
		// TCP resends at ever longer intervals, so a handshake can time out after an outage has ended.
		if errors.Is(err, syscall.ETIMEDOUT) && patience > connectPeriod {
			again, patience = true, connectPeriod
		}
		if again && !route.Pause(ctx, wait) {
			err, again = errDropped, false
		}
		if !again {
			if op, ok := err.(*net.OpError); ok { //nolint:errorlint // Only an outermost one repeats the address.
				err = op.Err
			}
			return nil, fmt.Errorf("%s: %w", address, err)
		}
	}
}

// DialAny is Dial for an Acceptor with several TCP addresses, best first.
func (d Dialer) DialAny(ctx context.Context, addresses []netip.AddrPort) (net.Conn, error) {
	ways := make([]route.Attempt, len(addresses))
	for i, address := range addresses {
		ways[i] = func(ctx context.Context) (net.Conn, error) { return d.Dial(ctx, "tcp", address.String()) }
	}
	return First(ctx, ways)
}

// First races ways to one Acceptor, best first. If the best shows that the Acceptor is absent, ways that
// get no answer do not delay the error for long.
func First(ctx context.Context, ways []route.Attempt) (net.Conn, error) {
	if len(ways) <= 1 {
		return route.Race(ctx, 0, ways...)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	best := func(ctx context.Context) (net.Conn, error) {
		conn, err := ways[0](ctx)
		if Absent(err) {
			time.AfterFunc(fallbackTime, cancel)
		}
		return conn, err
	}
	others := func(ctx context.Context) (net.Conn, error) { return route.Race(ctx, 0, ways[1:]...) }
	return route.Race(ctx, headStart, best, others)
}

func (d Dialer) dialOnce(ctx context.Context, network, address string, patience time.Duration) (conn net.Conn, err error) {
	dialer := net.Dialer{KeepAliveConfig: KeepAlive(d.Heartbeat)}
	var socket net.Conn
	if network == "unix" {
		socket, err = dialer.DialContext(ctx, network, address)
	} else {
		bindSource(&dialer, d.Sources, address)
		socket, err = d.connect(ctx, dialer, address, patience)
	}
	if err != nil {
		return nil, err
	}
	forget := forksafe.Hold(Socket(socket))
	err = Interruptible(ctx, socket, d.Heartbeat, func() (err error) {
		conn, err = d.handshake(socket, d.Encrypt && network != "unix")
		return err
	})
	forget()
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return conn, nil
}

func (d Dialer) handshake(conn net.Conn, encrypt bool) (net.Conn, error) {
	unsent := magic
	if encrypt {
		unsent = tlsMagic
	}
	if !d.Quiet {
		// If this write fails, the read that follows gives the better error.
		_, _ = io.WriteString(conn, unsent)
		unsent = ""
	}
	inTime := func() bool { return true }
	if d.GreetingTimeout > 0 {
		inTime = time.AfterFunc(d.GreetingTimeout, func() { interrupt(conn) }).Stop
	}
	nonce, err := d.readGreeting(conn)
	if !inTime() || errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, ErrSilent
	}
	if err != nil {
		return nil, err
	}
	var binding []byte
	if encrypt {
		_, _ = io.WriteString(conn, unsent)
		unsent = ""
		if conn, binding, err = startTLS(conn, tls.Client, clientConfig); err != nil {
			return nil, interruptedHandshake(err)
		}
	}
	return conn, d.respond(conn, unsent, nonce, binding)
}
