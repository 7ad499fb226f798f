package control

import (
	"context"
	"encoding/binary"
	"net"
	"os"
	"slices"
	"sync"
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
	// narrowWindow is the room at a stopped peer below which it gets no more pings. Once bytes wait
	// for room, the kernel sends no keep-alives.
	narrowWindow = 8 << 10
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
	unwatch func() // It stops watching the neighbour's process on this host, or else the way to it.
	path    *path  // It is set by Watch.
	running sync.WaitGroup

	mu     sync.Mutex
	unsent [][]byte // A goroutine writes these frames while there are any.
	closed bool
}

// NewChannel takes over conn.
func NewChannel(conn net.Conn) *Channel {
	return &Channel{conn: conn, unwatch: func() {}, forget: forksafe.Hold(auth.Socket(conn))}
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
		c.unwatch = sync.OnceFunc(watchProcess(binary.LittleEndian.Uint64(process), theirs[count], func() { _ = conn.CloseRead() }))
	}
	return theirs[:count], nil
}

// Start calls receive for each message, and then ended once, when the neighbour is gone or Close
// is called.
func (c *Channel) Start(receive func(*Message), ended func(error)) {
	c.running.Go(func() {
		for {
			var m Message
			if err := decode(c.conn, &m); err != nil {
				ended(err)
				c.unwatch()
				return
			}
			receive(&m)
		}
	})
}

// Send queues a message and never waits. Only messages of Progress can be many, so it drops those
// while others are waiting, and reports that.
func (c *Channel) Send(m *Message) bool { return c.send(encode(m), m.Progress != nil) }

// ping sends something that the neighbour's kernel has to acknowledge.
func (c *Channel) ping() {
	c.control(func(fd int) {
		// Kernels before 5.4 give no window.
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && (info.Snd_wnd == 0 || info.Snd_wnd > narrowWindow) {
			c.send(make([]byte, 4), true)
		}
	})
}

func (c *Channel) send(frame []byte, dispensable bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed, dispensable && len(c.unsent) > 0:
		return false
	case len(c.unsent) > 0:
		c.unsent = append(c.unsent, frame)
	default:
		if frame = frame[c.writeNow(frame):]; len(frame) > 0 {
			c.unsent = append(c.unsent, frame)
			c.running.Go(func() { c.write(frame) })
		}
	}
	return true
}

// writeNow gives the kernel what it takes without waiting. On a crowded host the writer goroutine
// might not run before this process exits.
func (c *Channel) writeNow(frame []byte) (written int) {
	if _, plain := c.conn.(syscall.Conn); plain { // Only a TLS session may write to its socket.
		c.control(func(fd int) { written, _ = unix.SendmsgN(fd, frame, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
	}
	return max(written, 0)
}

// write writes the first unsent frame, and all that follow it.
func (c *Channel) write(frame []byte) {
	for frame != nil {
		_, _ = c.conn.Write(frame) // The reader reports a broken connection.
		c.mu.Lock()
		if c.unsent, frame = c.unsent[1:], nil; len(c.unsent) > 0 {
			frame = c.unsent[0]
		}
		c.mu.Unlock()
	}
}

// control calls f with the socket, unless that is closed.
func (c *Channel) control(f func(fd int)) {
	if raw, err := auth.Socket(c.conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

// Flush waits until all that was queued is with the kernel, where it outlives this process.
func (c *Channel) Flush(deadline time.Time) {
	for !c.flushed() && time.Now().Before(deadline) {
		time.Sleep(50 * time.Microsecond)
	}
}

func (c *Channel) flushed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.unsent) == 0
}

// Close hangs up.
func (c *Channel) Close() error {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.forget()
	c.unwatch()
	err := c.conn.Close()
	c.running.Wait()
	return err
}
