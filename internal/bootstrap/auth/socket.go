package auth

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/bootstrap/route"
)

// Interruptible runs a short exchange on conn, and interrupts it when ctx ends or the other
// machine acknowledges nothing for heartbeat. After an error conn is fit only to be closed.
func Interruptible(ctx context.Context, conn net.Conn, heartbeat time.Duration, exchange func() error) error {
	SetUserTimeout(conn, heartbeat)
	defer SetUserTimeout(conn, 0)
	stop := context.AfterFunc(ctx, func() { interrupt(conn) })
	err := exchange()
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

// bindSource makes the dialer connect from the source that is nearest to address, if any is of its family.
func bindSource(dialer *net.Dialer, sources []netip.Addr, address string) {
	target, _ := netip.ParseAddrPort(address)
	source := route.Nearest(sources, target.Addr())
	if !source.IsValid() {
		return
	}
	dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(source, 0))
	dialer.Control = func(_, _ string, raw syscall.RawConn) error {
		// Without this option each connection would take a port of its own, whatever its peer.
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) })
	}
}

func interrupt(conn net.Conn) { _ = conn.SetDeadline(time.Unix(1, 0)) }

// SetUserTimeout has the kernel give up on TCP data that goes unacknowledged for d, during which
// it sends no keep-alives; zero undoes that. It suits only connections that carry little, since it
// would also cut off a stopped peer whose buffers are full.
func SetUserTimeout(conn net.Conn, d time.Duration) {
	if tcp, ok := Socket(conn).(*net.TCPConn); ok {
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
