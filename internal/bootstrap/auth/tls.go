package auth

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"sync"
	"syscall"
)

// A TLSPolicy says which TCP connections an Acceptor admits. A Unix socket is never encrypted.
type TLSPolicy int

// The policies.
const (
	TLSRefused TLSPolicy = iota
	TLSRequired
	TLSOptional
)

func (p TLSPolicy) admits(conn net.Conn, encrypted bool) bool {
	if _, local := conn.(*net.UnixConn); local {
		return !encrypted
	}
	return p == TLSOptional || encrypted == (p == TLSRequired)
}

// A TLSConn is a TCP connection that carries TLS 1.3. It is no syscall.Conn, so that no code can
// write plaintext to the socket by mistake; use Socket for socket options.
type TLSConn struct {
	*tls.Conn
	records *recordConn
}

// A recordConn carries the TLS records: over the socket, until TakeOver gives it another way.
type recordConn struct {
	net.Conn
	transport io.ReadWriter
}

func (c *recordConn) Read(p []byte) (int, error)  { return c.transport.Read(p) }
func (c *recordConn) Write(p []byte) (int, error) { return c.transport.Write(p) }

// TakeOver makes the session read and write its records through transport from now on. No other
// call on c may be under way. Read goes on after an error from transport only if that is a
// temporary net.Error, such as syscall.EAGAIN. Write never does, so transport must take all it gets.
//
// Records that were read ahead stay in c, so read until transport has no more before sleeping on it.
func (c *TLSConn) TakeOver(transport io.ReadWriter) { c.records.transport = transport }

// Close closes the socket. It sends no alert, which could wait for a peer that does not read: the
// protocols above say in messages of their own when they are done.
func (c *TLSConn) Close() error { return c.records.Close() }

// A SocketConn is a connection with a descriptor.
type SocketConn interface {
	net.Conn
	syscall.Conn
}

// Socket gives the *net.TCPConn under a *TLSConn, and any other connection as it is.
func Socket(conn net.Conn) SocketConn {
	if encrypted, ok := conn.(*TLSConn); ok {
		conn = encrypted.records.Conn
	}
	return conn.(SocketConn)
}

// Altered reports whether an error from a TLSConn means that a record failed its check, at this
// end or at the other, as opposed to the connection ending.
func Altered(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op == "local error" || op.Op == "remote error" // This is how crypto/tls reports alerts.
	}
	_, malformed := errors.AsType[tls.RecordHeaderError](err)
	return malformed
}

// The certificate is not what authenticates the listener, so any will do. Both ends prove the key
// afterwards, over a value that only the two ends of this one TLS session have.
var (
	clientConfig = &tls.Config{MinVersion: tls.VersionTLS13, DynamicRecordSizingDisabled: true, InsecureSkipVerify: true}
	serverConfig = &tls.Config{
		MinVersion: tls.VersionTLS13, DynamicRecordSizingDisabled: true, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() },
	}
)

// certificate makes one self-signed certificate for the process.
var certificate = sync.OnceValues(func() (*tls.Certificate, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	return &tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: private}, err
})

// startTLS runs one side of the TLS handshake, which is tls.Client or tls.Server. It also gives the
// session's tls-exporter channel binding (RFC 9266).
func startTLS(socket net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (net.Conn, []byte, error) {
	records := &recordConn{socket, socket}
	conn := &TLSConn{side(records, config), records}
	if err := conn.Handshake(); err != nil {
		return nil, nil, fmt.Errorf("TLS handshake: %w", err)
	}
	state := conn.ConnectionState()
	binding, err := state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32)
	return conn, binding, err
}
