package tcp

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/bootstrap/auth"
)

// batchBytes is how much is encrypted for one system call, and the most that one call receives.
// It is four full TLS records, and stays in a core's cache.
const batchBytes = 64 << 10

// encrypted is a stream that continues the TLS session in which its connection was authenticated.
// crypto/tls cannot resume a write, so it writes to a buffer that never refuses.
type encrypted struct {
	*socket
	session *auth.TLSConn
	records recordBuffers
	// starved means that the session has used up all complete records, so only the socket can have more.
	starved bool
}

// recordBuffers is what the session reads its records from and writes them to.
type recordBuffers struct {
	in, out  []byte
	received []byte // The session has yet to read this part of in.
	sent     int    // The kernel has taken this many bytes of out.
}

func (b *recordBuffers) Read(p []byte) (int, error) {
	if len(b.received) == 0 {
		return 0, unix.EAGAIN
	}
	n := copy(p, b.received)
	b.received = b.received[n:]
	return n, nil
}

func (b *recordBuffers) Write(p []byte) (int, error) {
	b.out = append(b.out, p...)
	return len(p), nil
}

// adoptEncrypted takes the socket of conn out of Go's poller, and keeps its session.
func adoptEncrypted(conn *auth.TLSConn, heartbeat time.Duration) (*encrypted, error) {
	s, err := adopt(auth.Socket(conn).(*net.TCPConn), heartbeat)
	if err != nil {
		return nil, err
	}
	e := &encrypted{socket: s, session: conn, records: recordBuffers{in: make([]byte, batchBytes)}}
	conn.TakeOver(&e.records)
	return e, nil
}

// read leaves into unfilled only when the session is starved, so the caller may then sleep on the socket.
func (e *encrypted) read(into []byte) (total int, err error) {
	for drained := false; total < len(into); {
		if e.starved {
			if drained {
				break
			}
			n, err := e.socket.read(e.records.in)
			if total > 0 && errors.Is(err, io.EOF) {
				break // The next call finds the end again, after the caller has used this data.
			}
			if n == 0 {
				return total, err
			}
			e.records.received, e.starved, drained = e.records.in[:n], false, n < len(e.records.in)
		}
		n, err := e.session.Read(into[total:])
		total += n
		if e.starved = errors.Is(err, unix.EAGAIN); err != nil && !e.starved {
			_ = e.flush() // The session may have written an alert, which tells the peer why.
			return total, fmt.Errorf("%w (%w)", auth.ErrAltered, err)
		}
	}
	return total, nil
}

func (e *encrypted) write(head, body []byte) (taken int, err error) {
	if err := e.flush(); err != nil {
		return 0, err
	}
	for len(head)+len(body) > 0 && !e.holds() {
		batch := body[:min(len(body), batchBytes)]
		for _, plaintext := range [...][]byte{head, batch} {
			if _, err := e.session.Write(plaintext); err != nil {
				return taken, err
			}
			taken += len(plaintext)
		}
		head, body = nil, body[len(batch):]
		if err := e.flush(); err != nil {
			return taken, err
		}
	}
	return taken, nil
}

func (e *encrypted) holds() bool { return len(e.records.out) > 0 }

func (e *encrypted) flush() error {
	if !e.holds() {
		return nil
	}
	b := &e.records
	n, err := e.socket.write(b.out[b.sent:], nil)
	if b.sent += n; b.sent == len(b.out) {
		b.out, b.sent = b.out[:0], 0
	}
	return err
}
