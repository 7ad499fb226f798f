package tcp_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/linkset"
	"github.com/gompi/gompi/internal/link/linktest"
	"github.com/gompi/gompi/internal/link/tcp"
	"github.com/gompi/gompi/internal/testkit/expect"
)

// encryptedConns gives the dialler's and the listener's end of a TLS connection on loopback. If via
// is not nil, the dialler connects to the address that it gives for the listener's.
func encryptedConns(t testing.TB, via func(address string) string) [2]net.Conn {
	credentials := auth.Credentials{ID: auth.NewID(), Key: []byte("the secret")}
	listener, err := auth.Listen("tcp", "127.0.0.1:0", time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	admitted := make(chan net.Conn, 1)
	acceptor := auth.NewAcceptor(auth.AcceptorConfig{
		Credentials: credentials, TLS: auth.TLSRequired, Log: slog.New(slog.DiscardHandler),
		Admit: func(conn net.Conn) { admitted <- conn },
	})
	acceptor.Serve(listener)
	defer acceptor.Wait()
	defer acceptor.Close()
	address := listener.Addr().String()
	if via != nil {
		address = via(address)
	}
	conn, err := auth.Dialer{Credentials: credentials, Heartbeat: time.Minute, Encrypt: true}.Dial(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	return [2]net.Conn{conn, <-admitted}
}

func encryptedJob(via func(address string) string) linktest.Job {
	return linktest.Job{Hosts: []int{0, 1}, Network: tcp.Network, Conns: func(t *testing.T) [2]net.Conn { return encryptedConns(t, via) }}
}

func TestEncryptedConformance(t *testing.T) { linktest.Run(t, encryptedJob(nil)) }

// A relay stands between rank 1, which dials, and rank 0. It records what rank 1 sends.
type relay struct {
	t *testing.T
	// tamper, once it is set, replaces the next record from rank 1.
	tamper atomic.Pointer[func(record []byte) []byte]

	mu   sync.Mutex
	seen []byte
}

func (r *relay) listen(target string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		r.t.Fatal(err)
	}
	far, err := net.Dial("tcp", target)
	if err != nil {
		r.t.Fatal(err)
	}
	go func() {
		defer func() { _ = far.Close() }()
		near, err := listener.Accept()
		if _ = listener.Close(); err != nil {
			return
		}
		defer func() { _ = near.Close() }()
		go func() { _, _ = io.Copy(near, far) }()
		r.forward(far, near)
	}()
	return listener.Addr().String()
}

func (r *relay) forward(to io.Writer, from io.Reader) {
	const openingBytes, recordHeaderBytes = 11, 5
	_, err := io.CopyN(to, from, openingBytes)
	for err == nil {
		record := make([]byte, recordHeaderBytes)
		if _, err = io.ReadFull(from, record); err != nil {
			return
		}
		record = append(record, make([]byte, binary.BigEndian.Uint16(record[3:]))...)
		if _, err = io.ReadFull(from, record[recordHeaderBytes:]); err != nil {
			return
		}
		r.mu.Lock()
		r.seen = append(r.seen, record...)
		r.mu.Unlock()
		if tamper := r.tamper.Swap(nil); tamper != nil {
			record = (*tamper)(record)
		}
		_, err = to.Write(record)
	}
}

// transfer sends one tile from rank 1 to rank 0, and gives what arrives or rank 0's error.
func transfer(t *testing.T, sets []*linkset.Set, h link.Header, payload []byte) ([]byte, error) {
	sent, to := false, sets[0].Link(1)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Microsecond) {
		sent = sent || sets[1].Link(0).Send(&h, payload)
		sets[1].Poll()
		if to.Head() != nil {
			if body, ok := to.Body(); ok {
				defer to.Release()
				return bytes.Clone(body), nil
			}
		}
		if err := sets[0].Err(1); err != nil {
			return nil, err
		}
	}
	t.Fatal("neither the tile nor an error arrived")
	return nil, nil
}

func TestNoPlaintextIsOnTheWire(t *testing.T) {
	r := &relay{t: t}
	sets := encryptedJob(r.listen).Connect(t)
	const word = "readable"
	h, total := link.Header{Key: binary.LittleEndian.Uint64([]byte(word))}, 0
	for _, size := range []int{8, 4 << 10, link.MaxTile} {
		payload := bytes.Repeat([]byte(word), size/len(word))
		if got, err := transfer(t, sets, h, payload); err != nil || !bytes.Equal(got, payload) {
			t.Fatalf("%d bytes arrived of %d: %v", len(got), size, err)
		}
		total += size
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.seen) < total || bytes.Contains(r.seen, []byte(word)) {
		t.Errorf("the relay saw %d bytes for %d sent, and %q at %d", len(r.seen), total, word, bytes.Index(r.seen, []byte(word)))
	}
}

func TestTamperingIsAnErrorThatNamesThePeer(t *testing.T) {
	flip := func(at int) func([]byte) []byte {
		return func(record []byte) []byte {
			record[at] ^= 1
			return record
		}
	}
	for name, tamper := range map[string]func(record []byte) []byte{
		"flipped type":    flip(0),
		"flipped version": flip(2),
		"flipped length":  flip(4),
		"flipped data":    flip(20),
		"dropped":         func([]byte) []byte { return nil },
		"replayed":        func(record []byte) []byte { return append(record, record...) },
	} {
		t.Run(name, func(t *testing.T) {
			r := &relay{t: t}
			sets := encryptedJob(r.listen).Connect(t)
			payload := make([]byte, 40<<10)
			if _, err := transfer(t, sets, link.Header{}, payload); err != nil {
				t.Fatal(err)
			}
			r.tamper.Store(&tamper)
			_, err := transfer(t, sets, link.Header{}, payload)
			expect.Error(t, err, fault.ErrPeerLost, "rank 1", auth.ErrAltered.Error())
		})
	}
}
