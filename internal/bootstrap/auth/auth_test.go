package auth

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var ours = Credentials{ID: NamedID("test"), Key: []byte("the secret")}

func dialer(c Credentials) Dialer { return Dialer{Credentials: c, Heartbeat: time.Minute} }

// startAcceptor gives the address of an Acceptor that says "in" to those it admits, and their number.
func startAcceptor(t *testing.T, c Credentials, network string, policy TLSPolicy) (string, *atomic.Int32) {
	address := "127.0.0.1:0"
	if network == "unix" {
		address = NewID().Socket()
	}
	l, err := Listen(network, address, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	var count atomic.Int32
	g := NewAcceptor(AcceptorConfig{Credentials: c, TLS: policy, Log: slog.New(slog.DiscardHandler), Admit: func(conn net.Conn) {
		count.Add(1)
		_, _ = io.WriteString(conn, "in")
		_ = conn.Close()
	}})
	g.Serve(l)
	t.Cleanup(func() {
		g.Close()
		g.Wait()
	})
	return l.Addr().String(), &count
}

func enter(t *testing.T, d Dialer, network, address string) error {
	conn, err := d.Dial(t.Context(), network, address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if got, err := io.ReadAll(conn); string(got) != "in" {
		t.Errorf("read %q, %v after the handshake", got, err)
	}
	return nil
}

func connect(t *testing.T, address string) net.Conn {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestWhoIsAdmitted(t *testing.T) {
	keyless := Credentials{ID: ours.ID}
	for name, test := range map[string]struct {
		network           string
		acceptor, dialler Credentials
		want              error
	}{
		"key on TCP":       {"tcp", ours, ours, nil},
		"key on Unix":      {"unix", ours, ours, nil},
		"same user":        {"unix", keyless, keyless, nil},
		"no key on TCP":    {"tcp", keyless, keyless, ErrRejected},
		"user is no key":   {"unix", ours, keyless, ErrRejected},
		"wrong key":        {"tcp", ours, Credentials{ours.ID, []byte("a guess")}, ErrRejected},
		"another acceptor": {"tcp", ours, Credentials{NewID(), ours.Key}, ErrOtherListener},
	} {
		address, count := startAcceptor(t, test.acceptor, test.network, TLSRefused)
		if err := enter(t, dialer(test.dialler), test.network, address); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
		if (count.Load() == 1) != (test.want == nil) {
			t.Errorf("%s: the acceptor admitted %d", name, count.Load())
		}
	}
}

type tapped struct {
	net.Conn
	sent, all bytes.Buffer
}

func (c *tapped) Write(p []byte) (int, error) {
	return io.MultiWriter(&c.sent, &c.all, c.Conn).Write(p)
}
func (c *tapped) Read(p []byte) (int, error) { return io.TeeReader(c.Conn, &c.all).Read(p) }

func TestRecordingIsOfNoUse(t *testing.T) {
	address, count := startAcceptor(t, ours, "tcp", TLSRefused)
	tap := &tapped{Conn: connect(t, address)}
	if _, err := dialer(ours).handshake(tap, false); err != nil {
		t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, tap)
	if bytes.Contains(tap.all.Bytes(), ours.Key) {
		t.Error("the key crossed the connection")
	}
	replay := connect(t, address)
	_, _ = replay.Write(tap.sent.Bytes())
	_, _ = io.Copy(io.Discard, replay)
	if count.Load() != 1 {
		t.Errorf("the acceptor admitted %d, want only the first", count.Load())
	}
}

func TestIdleConnectionsMakeRoom(t *testing.T) {
	address, count := startAcceptor(t, ours, "tcp", TLSRefused)
	idle := make([]net.Conn, 3*maxPending)
	for i := range idle {
		idle[i] = connect(t, address)
	}
	if err := enter(t, dialer(ours), "tcp", address); err != nil || count.Load() != 1 {
		t.Fatalf("%v, with %d admitted", err, count.Load())
	}
	for i, conn := range idle[:2*maxPending] {
		_ = conn.SetDeadline(time.Now().Add(handshakeTime / 2))
		if got, err := io.ReadAll(conn); err != nil || !bytes.HasPrefix(got, []byte(magic)) {
			t.Fatalf("idle connection %d got %q, %v, want a greeting and the end", i, got, err)
		}
	}
}

// serveRaw runs answer on each connection to a listener that is no Acceptor.
func serveRaw(t *testing.T, answer func(net.Conn)) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			answer(conn)
			_ = conn.Close()
		}
	}()
	return l.Addr().String()
}

// This is what a rank meets when it was stopped in mid-handshake for too long.
func TestDroppedDiallerStartsOver(t *testing.T) {
	drops := 2 * maxHangUps
	address := serveRaw(t, func(conn net.Conn) {
		if _, result, err := ours.challenge(conn, TLSRefused); err == nil && drops == 0 {
			_, _ = conn.Write(append(result, "in"...))
		}
		drops--
	})
	if err := enter(t, dialer(ours), "tcp", address); err != nil {
		t.Fatal(err)
	}
}

func TestAHandshakeThatTimesOutInAnOutageStartsOver(t *testing.T) {
	first := true
	address := serveRaw(t, func(conn net.Conn) {
		if first {
			first = false
			dropAllPackets(t, conn.(*net.TCPConn))
		} else if _, result, err := ours.challenge(conn, TLSRefused); err == nil {
			_, _ = conn.Write(append(result, "in"...))
		}
	})
	if err := enter(t, Dialer{Credentials: ours, Heartbeat: time.Second}, "tcp", address); err != nil {
		t.Fatal(err)
	}
}

// dropAllPackets makes a socket deaf, and keeps it open until the test ends.
func dropAllPackets(t *testing.T, conn *net.TCPConn) {
	kept, err := conn.File()
	if err == nil {
		t.Cleanup(func() { _ = kept.Close() })
		filter := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
		err = control(conn, func(fd int) error {
			return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &filter)
		})
	}
	if err != nil {
		t.Error(err)
	}
}

func TestOtherServersAreRecognised(t *testing.T) {
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	impostor := serveRaw(t, func(conn net.Conn) {
		_, _ = conn.Write(slices.Concat([]byte(magic), ours.ID[:], newNonce(), []byte{admitted}, make([]byte, 32)))
		_, _ = io.Copy(io.Discard, conn)
	})
	for address, want := range map[string]error{
		web.Listener.Addr().String():   ErrOtherListener,
		serveRaw(t, func(net.Conn) {}): ErrOtherListener,
		impostor:                       ErrRejected,
	} {
		if err := enter(t, dialer(ours), "tcp", address); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestQuietDiallerSendsNothingUngreeted(t *testing.T) {
	heard := make(chan int64)
	address := serveRaw(t, func(conn net.Conn) {
		n, _ := io.Copy(io.Discard, conn)
		heard <- n
	})
	d := dialer(ours)
	d.Quiet, d.GreetingTimeout = true, time.Second
	if err := enter(t, d, "tcp", address); !errors.Is(err, ErrSilent) {
		t.Errorf("got %v", err)
	}
	if n := <-heard; n != 0 {
		t.Errorf("sent %d bytes", n)
	}
}

func FuzzHandshake(f *testing.F) {
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Add([]byte(tlsMagic + "\x16\x03\x01\x00\x04\x01\x00\x00\x00"))
	f.Add(append([]byte(magic), make([]byte, 64)...))
	f.Add(slices.Concat([]byte(magic), ours.ID[:], []byte("sixteen byte one"), []byte{admitted}, make([]byte, 64)))
	f.Fuzz(func(t *testing.T, input []byte) {
		peer := func() net.Conn {
			return &recordConn{transport: struct {
				io.Reader
				io.Writer
			}{bytes.NewReader(input), io.Discard}}
		}
		if _, _, err := ours.challenge(peer(), TLSOptional); err == nil {
			t.Error("a dialler without the key was admitted")
		}
		conn := peer()
		if nonce, err := ours.readGreeting(conn); err == nil && ours.respond(conn, "", nonce, nil) == nil {
			t.Error("a listener without the key was believed")
		}
	})
}
