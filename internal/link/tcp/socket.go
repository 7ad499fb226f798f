package tcp

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/link"
)

// stream is the bytes of one connection. No method blocks, and every error is final.
type stream interface {
	// read gives 0 and no error when nothing has arrived.
	read(into []byte) (int, error)
	// write takes as much of head and then body as it can, and keeps no reference to either.
	write(head, body []byte) (int, error)
	// holds reports whether bytes that write took have yet to reach the kernel.
	holds() bool
	// flush passes on as many of those bytes as it can.
	flush() error
	// descriptor is what to sleep on.
	descriptor() int
	// delivered reports whether the peer's kernel has all that this one was given, or never will.
	delivered() bool
	close() error
}

// openStream takes over conn.
func openStream(conn net.Conn, heartbeat time.Duration) (stream, error) {
	if conn, ok := conn.(*auth.TLSConn); ok {
		return adoptEncrypted(conn, heartbeat)
	}
	plain, ok := conn.(*net.TCPConn)
	if !ok {
		_ = conn.Close()
		return nil, fmt.Errorf("a %T is not a TCP connection", conn)
	}
	return adopt(plain, heartbeat)
}

// socket is a stream that is not encrypted.
type socket struct {
	fd      int
	vectors [2]unix.Iovec
	message unix.Msghdr
}

// adopt takes the socket of conn out of Go's poller, and closes conn.
func adopt(conn *net.TCPConn, heartbeat time.Duration) (*socket, error) {
	defer func() { _ = conn.Close() }()
	_ = conn.SetKeepAliveConfig(link.KeepAlive(heartbeat))
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(s uintptr) { fd, dupErr = unix.FcntlInt(s, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return nil, fmt.Errorf("%w; raise `ulimit -n`", err)
	}
	forksafe.Track(fd)
	return &socket{fd: fd}, nil
}

func (s *socket) read(into []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), unix.MSG_DONTWAIT, 0, 0)
	if errno == 0 && n == 0 {
		return 0, io.EOF
	}
	return outcome(n, errno)
}

func (s *socket) write(head, body []byte) (int, error) {
	const flags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL
	if len(head) == 0 {
		head, body = body, nil
	}
	if len(body) == 0 {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(&head[0])), uintptr(len(head)), flags, 0, 0)
		return outcome(n, errno)
	}
	s.vectors[0] = unix.Iovec{Base: &head[0], Len: uint64(len(head))}
	s.vectors[1] = unix.Iovec{Base: &body[0], Len: uint64(len(body))}
	s.message = unix.Msghdr{Iov: &s.vectors[0], Iovlen: 2}
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&s.message)), flags)
	s.vectors = [2]unix.Iovec{}
	return outcome(n, errno)
}

// outcome turns "try again" into a count of zero.
func outcome(n uintptr, errno unix.Errno) (int, error) {
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN, unix.EINTR:
		return 0, nil
	}
	return 0, errno
}

func (s *socket) holds() bool     { return false }
func (s *socket) flush() error    { return nil }
func (s *socket) descriptor() int { return s.fd }

// Closing before delivery can lose data, since whatever arrives at a closed socket resets the
// connection.
func (s *socket) delivered() bool {
	info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.State != unix.BPF_TCP_ESTABLISHED {
		return true
	}
	unacknowledged, err := unix.IoctlGetInt(s.fd, unix.SIOCOUTQ)
	return err != nil || unacknowledged == 0
}

func (s *socket) close() error {
	forksafe.Forget(s.fd)
	return unix.Close(s.fd)
}
