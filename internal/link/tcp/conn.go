// Package tcp links two ranks through a non-blocking socket.
//
// Payloads are sent from the caller's memory and, by ReadInto, received into it. The socket is
// kept out of Go's poller: the thread that drives a lane calls the kernel directly.
package tcp

import (
	"errors"
	"io"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/link"
)

const (
	// readAhead lets one system call fetch a header and a small payload.
	readAhead = 16 << 10
	// smallFrame is the most that is cheaper to copy behind its header than to gather.
	smallFrame = 2 << 10
)

// Conn is a link over TCP.
type Conn struct {
	fd                int
	readErr, writeErr error

	rx         []byte
	start, end int // the unread part of rx
	header     link.Header
	hasHeader  bool
	taken      int // bytes of the current payload that ReadInto has delivered

	tx         [headerBytes + smallFrame]byte
	head, body []byte // what remains to be sent
	vectors    [2]unix.Iovec
	message    unix.Msghdr
}

var _ link.Link = (*Conn)(nil)

// Adopt takes over the socket of conn, and closes conn.
func Adopt(conn *net.TCPConn) (*Conn, error) {
	defer func() { _ = conn.Close() }()
	raw, err := conn.SyscallConn()
	fd := -1
	if err == nil {
		var dupErr error
		err = raw.Control(func(s uintptr) { fd, dupErr = unix.FcntlInt(s, unix.F_DUPFD_CLOEXEC, 0) })
		err = errors.Join(err, dupErr)
	}
	if err != nil {
		return nil, fault.New(fault.ErrSystem, "cannot take over a socket: %w", err)
	}
	forksafe.Track(fd)
	return &Conn{fd: fd, rx: make([]byte, readAhead)}, nil
}

// Close closes the socket.
func (c *Conn) Close() error {
	forksafe.Forget(c.fd)
	return unix.Close(c.fd)
}

// Err implements link.Link. A failed write counts only while there is something to send, since
// what a peer sent before it left can still be read.
func (c *Conn) Err() error {
	if c.readErr == nil && len(c.head)+len(c.body) > 0 {
		return c.writeErr
	}
	return c.readErr
}

// Head implements link.Link.
func (c *Conn) Head() *link.Header {
	if !c.hasHeader {
		if !c.need(headerBytes, readAhead) {
			return nil
		}
		if err := parseHeader(&c.header, (*[headerBytes]byte)(c.rx[c.start:])); err != nil {
			c.readErr = err
			return nil
		}
		c.start += headerBytes
		c.hasHeader = true
	}
	return &c.header
}

// Body implements link.Link.
func (c *Conn) Body() ([]byte, bool) {
	size := int(c.header.Size)
	if !c.need(size, size) {
		return nil, false
	}
	return c.rx[c.start : c.start+size], true
}

// ReadInto implements link.Link.
func (c *Conn) ReadInto(dst []byte) bool {
	buffered := copy(dst[c.taken:], c.rx[c.start:c.end])
	c.start += buffered
	c.taken += buffered
	if c.taken < len(dst) {
		c.taken += c.receive(dst[c.taken:])
	}
	return c.taken == len(dst)
}

// Release implements link.Link.
func (c *Conn) Release() {
	c.start += int(c.header.Size) - c.taken
	c.hasHeader, c.taken = false, 0
}

// Absorb buffers up to room bytes that nobody has asked for yet, so that a peer that is stuck
// sending can go on. It reports whether any came.
func (c *Conn) Absorb(room int) bool {
	before := c.end - c.start
	// The buffer grows only as fast as it fills.
	goal := min(room, max(2*before, len(c.rx)))
	c.need(goal, goal)
	return c.end-c.start > before
}

// Watch ends a sleep when the socket can take what remains to be sent, or has data while fewer
// than room bytes are buffered.
func (c *Conn) Watch(w *link.Watch, room int) {
	var events int16
	if c.readErr == nil && c.end-c.start < room {
		events |= unix.POLLIN
	}
	if c.writeErr == nil && len(c.head)+len(c.body) > 0 {
		events |= unix.POLLOUT
	}
	if events != 0 {
		w.Add(c.fd, events)
	}
}

// need reports whether bytes are buffered, after reading up to goal if they were not.
func (c *Conn) need(bytes, goal int) bool {
	have := c.end - c.start
	if have >= bytes {
		return true
	}
	if have == 0 || c.start+goal > len(c.rx) {
		old := c.rx[c.start:c.end]
		if goal > len(c.rx) {
			c.rx = make([]byte, goal+headerBytes)
		}
		c.start, c.end = 0, copy(c.rx, old)
	}
	c.end += c.receive(c.rx[c.end : c.start+goal])
	return c.end-c.start >= bytes
}

func (c *Conn) receive(into []byte) int {
	if c.readErr != nil {
		return 0
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(c.fd), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		c.readErr = lasting(errno)
		return 0
	}
	if n == 0 {
		c.readErr = io.EOF
	}
	return int(n)
}

func lasting(errno unix.Errno) error {
	if errno == unix.EAGAIN || errno == unix.EINTR {
		return nil
	}
	return errno
}

// Send implements link.Link.
func (c *Conn) Send(h *link.Header, payload []byte) bool {
	if !c.Flush() {
		return false
	}
	putHeader((*[headerBytes]byte)(c.tx[:]), h, len(payload))
	if len(payload) <= smallFrame {
		c.head = c.tx[:headerBytes+copy(c.tx[headerBytes:], payload)]
	} else {
		c.head, c.body = c.tx[:headerBytes], payload
	}
	c.Flush()
	return true
}

// Flush implements link.Link.
func (c *Conn) Flush() bool {
	if len(c.head)+len(c.body) == 0 {
		return true
	}
	if c.writeErr != nil {
		return false
	}
	sent, errno := c.transmit()
	if errno != 0 {
		c.writeErr = lasting(errno)
		return false
	}
	fromHead := min(sent, len(c.head))
	c.head, c.body = c.head[fromHead:], c.body[sent-fromHead:]
	if len(c.body) == 0 {
		c.body = nil
	}
	return len(c.head)+len(c.body) == 0
}

func (c *Conn) transmit() (int, unix.Errno) {
	const flags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL
	if len(c.body) == 0 {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(c.fd), uintptr(unsafe.Pointer(&c.head[0])), uintptr(len(c.head)), flags, 0, 0)
		return int(n), errno
	}
	c.vectors[0] = unix.Iovec{Base: unsafe.SliceData(c.head), Len: uint64(len(c.head))}
	c.vectors[1] = unix.Iovec{Base: &c.body[0], Len: uint64(len(c.body))}
	c.message = unix.Msghdr{Iov: &c.vectors[0], Iovlen: 2}
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(c.fd), uintptr(unsafe.Pointer(&c.message)), flags)
	c.vectors[1].Base = nil
	return int(n), errno
}

// Delivered reports whether the peer's kernel has all that was sent, or never will. Closing
// earlier can lose it: data that arrives at a closed socket resets the connection.
func (c *Conn) Delivered() bool {
	info, err := unix.GetsockoptTCPInfo(c.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.State != unix.BPF_TCP_ESTABLISHED {
		return true
	}
	unacknowledged, err := unix.IoctlGetInt(c.fd, unix.SIOCOUTQ)
	return err != nil || unacknowledged == 0
}
