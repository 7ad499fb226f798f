package control

import (
	"context"
	"encoding/binary"
	"math"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/auth"
)

const (
	// allPairs is the largest group in which everyone is everyone's neighbour.
	allPairs = 8
	// outboxDepth is the messages that may wait for a neighbour that is not reading. Only those
	// of Progress can be many, and they are dropped early.
	outboxDepth = 16
)

// Neighbours lists the ranks to which rank keeps a channel. The relation is symmetric.
func Neighbours(hosts []int, rank int) (ranks []int) {
	size := len(hosts)
	for peer := range size {
		if peer != rank && (size <= allPairs || hosts[peer] == hosts[rank]) {
			ranks = append(ranks, peer)
		}
	}
	for distance := 1; distance < size; distance *= 2 {
		ranks = append(ranks, (rank+distance)%size, (rank+size-distance)%size)
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// Channel is the connection to one neighbour.
type Channel struct {
	conn    net.Conn
	forget  func()
	unwatch func() // It stops watching the neighbour's process, if that is on this host.
	outbox  chan []byte
	unsent  atomic.Int32
	running sync.WaitGroup
}

// NewChannel takes over conn.
func NewChannel(conn net.Conn) *Channel {
	c := &Channel{conn: conn, unwatch: func() {}, forget: forksafe.Hold(auth.Socket(conn)), outbox: make(chan []byte, outboxDepth)}
	if socket, ok := auth.Socket(conn).(*net.TCPConn); ok {
		// The kernel answers these even for a process that is stopped, which is slow and not dead.
		_ = socket.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: math.MaxInt8})
	}
	return c
}

// Swap trades descriptors with a neighbour on this host, before Start. ctx interrupts it.
func (c *Channel) Swap(ctx context.Context, mine []int) (theirs []int, err error) {
	defer interruptible(ctx, c.conn)()
	conn, count := c.conn.(*net.UnixConn), len(mine)
	// A child that inherits the socket without running fork handlers hides its end. A pidfd cannot
	// be fooled, and needs no common PID namespace.
	if self, err := unix.PidfdOpen(os.Getpid(), unix.PIDFD_NONBLOCK); err == nil {
		defer func() { _ = unix.Close(self) }()
		mine = append(slices.Clip(mine), self)
	}
	if _, _, err = conn.WriteMsgUnix(binary.LittleEndian.AppendUint64(nil, forksafe.Process), unix.UnixRights(mine...), nil); err != nil {
		return nil, err
	}
	process, rights := make([]byte, 8), make([]byte, unix.CmsgSpace(4*(count+1)))
	_, n, _, _, err := conn.ReadMsgUnix(process, rights)
	if err != nil {
		return nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) == 1 {
		theirs, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(theirs) < count {
		for _, fd := range theirs {
			_ = unix.Close(fd)
		}
		return nil, fault.New(fault.ErrSystem, "has too many open files to share memory with a neighbour; raise `ulimit -n`")
	}
	if len(theirs) > count {
		// What the neighbour said before it died is still read.
		c.unwatch = watchProcess(binary.LittleEndian.Uint64(process), theirs[count], func() { _ = conn.CloseRead() })
	}
	return theirs[:count], nil
}

// Start calls receive for each message, and then ended once, when the neighbour is gone or Close
// is called.
func (c *Channel) Start(receive func(*Message), ended func(error)) {
	c.running.Go(c.write)
	c.running.Go(func() {
		for {
			var m Message
			if err := decode(c.conn, &m); err != nil {
				ended(err)
				return
			}
			receive(&m)
		}
	})
}

func (c *Channel) write() {
	for frame := range c.outbox {
		_, _ = c.conn.Write(frame) // the reader reports a broken connection
		c.unsent.Add(-1)
	}
}

// Send queues a message and never waits. It reports whether there was room. Calls of Send must not
// overlap.
func (c *Channel) Send(m *Message) bool {
	if unsent := c.unsent.Load(); unsent >= outboxDepth || m.Progress != nil && unsent > 0 {
		return false
	}
	frame := encode(m)
	if c.unsent.Load() == 0 {
		frame = frame[c.writeNow(frame):]
	}
	if len(frame) > 0 {
		c.unsent.Add(1)
		c.outbox <- frame
	}
	return true
}

// writeNow gives the kernel what it takes without waiting. On a crowded host the writer goroutine
// might not run before this process exits.
func (c *Channel) writeNow(frame []byte) (written int) {
	socket, plain := c.conn.(syscall.Conn)
	if !plain {
		return 0 // Only the TLS session may write to its socket.
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			written, _ = unix.SendmsgN(int(fd), frame, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		})
	}
	return max(written, 0)
}

// Flush waits until all that was queued is with the kernel, where it outlives this process.
func (c *Channel) Flush(deadline time.Time) {
	for c.unsent.Load() > 0 && time.Now().Before(deadline) {
		time.Sleep(50 * time.Microsecond)
	}
}

// Silence is how long the neighbour's host has not been heard from. On this host it is zero.
func (c *Channel) Silence() (silence time.Duration) {
	socket, ok := auth.Socket(c.conn).(*net.TCPConn)
	if !ok {
		return 0
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				silence = time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
			}
		})
	}
	return silence
}

// Close hangs up. Send must not follow.
func (c *Channel) Close() error {
	close(c.outbox)
	c.forget()
	c.unwatch()
	err := c.conn.Close()
	c.running.Wait()
	return err
}
