// Package forksafe keeps a forked child from holding gompi's sockets open.
//
// Close-on-exec does nothing for a child that never execs, such as a DataLoader worker. Its copy
// of a socket would hide the parent's death from the peer, so the child closes every tracked
// descriptor as it starts. Without cgo nothing can fork without exec, and nothing is tracked.
package forksafe

import (
	"net"
	"sync"
	"syscall"
)

// Track has forked children close fd.
func Track(fd int) { mark(fd, true) }

// Forget undoes Track. Call it before closing fd, since the number may be reused at once.
func Forget(fd int) { mark(fd, false) }

// Hold tracks the descriptor of a connection, listener or file. Call forget before closing it;
// further calls do nothing.
func Hold(conn syscall.Conn) (forget func()) {
	fd := -1
	if raw, err := conn.SyscallConn(); err == nil {
		// Control fails only if conn is closed, which leaves nothing to track.
		_ = raw.Control(func(open uintptr) {
			fd = int(open)
			Track(fd)
		})
	}
	return sync.OnceFunc(func() { Forget(fd) })
}

// Conn tracks a socket until the returned connection is closed.
func Conn(c net.Conn) net.Conn { return &conn{c, Hold(c.(syscall.Conn))} }

// Listener tracks a listening socket until the returned listener is closed. The connections that
// it accepts are not tracked.
func Listener(l net.Listener) net.Listener { return &listener{l, Hold(l.(syscall.Conn))} }

type conn struct {
	net.Conn
	forget func()
}

func (c *conn) Close() error {
	c.forget()
	return c.Conn.Close()
}

type listener struct {
	net.Listener
	forget func()
}

func (l *listener) Close() error {
	l.forget()
	return l.Listener.Close()
}
