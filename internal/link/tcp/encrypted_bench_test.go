package tcp_test

import (
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/tcp"
)

// BenchmarkEncrypted moves the largest tiles one way over one loopback connection, first through
// crypto/tls alone and then through a link. The link should reach 70% of the first rate at least.
func BenchmarkEncrypted(b *testing.B) {
	payload, into := make([]byte, link.MaxTile), make([]byte, link.MaxTile)
	b.Run("bare", func(b *testing.B) {
		conns := encryptedConns(b, nil)
		defer func() { _, _ = conns[0].Close(), conns[1].Close() }()
		sideBySide(b, func() error {
			_, err := conns[0].Write(payload)
			return err
		}, func() error {
			_, err := io.ReadFull(conns[1], into)
			return err
		})
	})
	b.Run("link", func(b *testing.B) {
		conns := encryptedConns(b, nil)
		sender, receiver := openEnd(b, conns[0]), openEnd(b, conns[1])
		var h link.Header
		sideBySide(b, func() error {
			if err := sender.until(false, func() bool { return sender.Send(&h, payload) }); err != nil {
				return err
			}
			return sender.until(false, func() bool {
				sender.transport.Poll()
				return sender.transport.Flushed()
			})
		}, func() error {
			defer receiver.Release()
			return receiver.until(true, func() bool { return receiver.Head() != nil && receiver.ReadInto(into) })
		})
	})
}

// sideBySide calls send and receive b.N times each, on two goroutines.
func sideBySide(b *testing.B, send, receive func() error) {
	b.SetBytes(link.MaxTile)
	b.ReportAllocs()
	b.ResetTimer()
	var both sync.WaitGroup
	for _, step := range []func() error{send, receive} {
		both.Go(func() {
			for range b.N {
				if err := step(); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	both.Wait()
}

// An end is one rank's side of a link that never gets a second flow.
type end struct {
	link.Remote
	transport link.Transport
	watch     link.Watch
}

func openEnd(b *testing.B, conn net.Conn) *end {
	transport, err := tcp.Network.Open(link.Options{Size: 2, Heartbeat: time.Minute, Dial: func(int, int) {}})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = transport.Close() })
	remote, err := transport.Connect(b.Context(), 1, 0, conn)
	if err != nil {
		b.Fatal(err)
	}
	return &end{Remote: remote, transport: transport}
}

// until sleeps on the link between calls of done, as the progress thread does.
func (e *end) until(reading bool, done func() bool) error {
	for !done() {
		if err := e.Err(); err != nil {
			return err
		}
		e.watch.Fds, e.watch.Timeout = e.watch.Fds[:0], time.Second
		e.Watch(&e.watch, reading)
		e.watch.Sleep()
	}
	return nil
}
