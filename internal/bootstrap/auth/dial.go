package auth

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

// A Gate greets before it ever hangs up, so this many hang-ups without a word are not a Gate's.
// One alone may be a process in the act of dying.
const maxHangUps = 3

const (
	// headStart is how long the best way to a Gate is tried alone.
	headStart = 200 * time.Millisecond
	// lastChance is how long the other ways get once the best one shows the Gate absent.
	lastChance = 500 * time.Millisecond
)

// A Dialer connects to one Gate.
type Dialer struct {
	Credentials
	// Heartbeat bounds the wait for a machine that does not answer at all.
	Heartbeat time.Duration
	// Patience bounds the wait for a greeting. With zero, a stopped process is waited for.
	Patience time.Duration
	// Quiet sends nothing until greeted, for an address that may well be another program's.
	Quiet bool
}

// Absent reports whether an error from Dial shows that the Gate is not at that address.
func Absent(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, ErrStranger)
}

// Dial returns a plain connection on which both sides have proved the key, with no deadline and
// nothing read ahead. It starts over when the Gate drops it for being slow. Errors name the address.
func (d Dialer) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	hangUps := 0
	for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		conn, err := d.dialOnce(ctx, network, address)
		if err == nil {
			return conn, nil
		}
		// EAGAIN is how a Unix socket says that its backlog is full.
		again := errors.Is(err, errDropped) || errors.Is(err, syscall.EAGAIN)
		if !again && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)) {
			hangUps++
			err, again = ErrStranger, hangUps < maxHangUps
		}
		if again && !route.Pause(ctx, wait) {
			err, again = errDropped, false
		}
		if !again {
			if op, ok := err.(*net.OpError); ok { //nolint:errorlint // only an outermost one repeats the address
				err = op.Err
			}
			return nil, fmt.Errorf("%s: %w", address, err)
		}
	}
}

// DialAny is Dial for a Gate with several TCP addresses, best first.
func (d Dialer) DialAny(ctx context.Context, addresses []netip.AddrPort) (net.Conn, error) {
	ways := make([]route.Attempt, len(addresses))
	for i, address := range addresses {
		ways[i] = func(ctx context.Context) (net.Conn, error) { return d.Dial(ctx, "tcp", address.String()) }
	}
	return First(ctx, ways)
}

// First races ways to one Gate, best first. Ways that lead nowhere do not hold up the news that
// the Gate is absent.
func First(ctx context.Context, ways []route.Attempt) (net.Conn, error) {
	if len(ways) <= 1 {
		return route.Race(ctx, 0, ways...)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	best := func(ctx context.Context) (net.Conn, error) {
		conn, err := ways[0](ctx)
		if Absent(err) {
			time.AfterFunc(lastChance, cancel)
		}
		return conn, err
	}
	others := func(ctx context.Context) (net.Conn, error) { return route.Race(ctx, 0, ways[1:]...) }
	return route.Race(ctx, headStart, best, others)
}

func (d Dialer) dialOnce(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{KeepAliveConfig: KeepAlive(d.Heartbeat)}
	if network != "unix" {
		dialer.Timeout = d.Heartbeat
	}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	forget := forksafe.Hold(conn.(syscall.Conn))
	err = Converse(ctx, conn, d.Heartbeat, func() error { return d.handshake(conn) })
	forget()
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (d Dialer) handshake(conn net.Conn) error {
	unsent := magic
	if !d.Quiet {
		// If this fails, what there is to read tells more.
		_, _ = io.WriteString(conn, magic)
		unsent = ""
	}
	inTime := func() bool { return true }
	if d.Patience > 0 {
		inTime = time.AfterFunc(d.Patience, func() { interrupt(conn) }).Stop
	}
	nonce, err := d.readGreeting(conn)
	if !inTime() || errors.Is(err, os.ErrDeadlineExceeded) {
		return ErrSilent
	}
	if err != nil {
		return err
	}
	return d.respond(conn, unsent, nonce)
}

// Converse runs talk, a short exchange on conn, and interrupts it when ctx ends or the other
// machine acknowledges nothing for heartbeat. After an error conn is fit only to be closed.
func Converse(ctx context.Context, conn net.Conn, heartbeat time.Duration, talk func() error) error {
	SetUserTimeout(conn, heartbeat)
	defer SetUserTimeout(conn, 0)
	stop := context.AfterFunc(ctx, func() { interrupt(conn) })
	err := talk()
	if !stop() && err == nil {
		return ctx.Err()
	}
	return err
}

// KeepAlive has the kernel give up on a silent machine within about heartbeat.
func KeepAlive(heartbeat time.Duration) net.KeepAliveConfig {
	period := max(heartbeat/4, time.Second).Truncate(time.Second)
	return net.KeepAliveConfig{Enable: true, Idle: period, Interval: period, Count: max(int(heartbeat/period)-1, 1)}
}

func interrupt(conn net.Conn) { _ = conn.SetDeadline(time.Unix(1, 0)) }

// SetUserTimeout has the kernel give up on TCP data that goes unacknowledged for d, during which
// it sends no keep-alives; zero undoes that. It suits only connections that carry little, since it
// would also cut off a stopped peer whose buffers are full.
func SetUserTimeout(conn net.Conn, d time.Duration) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		// Where the kernel lacks the option, the context still bounds the wait.
		_ = control(tcp, func(fd int) error {
			return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(d.Milliseconds()))
		})
	}
}

func control(conn syscall.Conn, f func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	err = raw.Control(func(fd uintptr) { inner = f(int(fd)) })
	return errors.Join(err, inner)
}
