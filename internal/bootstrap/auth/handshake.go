// Package auth admits only the holders of a key to a connection, without sending the key.
//
//	listener: magic, its ID, a nonce
//	dialler:  magic, a nonce, HMAC(key, "dialler", ID, both nonces)
//	listener: a result, HMAC(key, "listener", ID, both nonces)
//
// Every message has a fixed length, so an unknown peer cannot make either side allocate. The
// dialler proves itself first, so connecting yields nothing to guess a weak key against.
//
// A dialler that encrypts sends tlsMagic in place of magic, and the two sides then start TLS 1.3.
// The rest of the exchange goes inside it, and both HMACs also cover the session's channel binding.
// So someone who relays between two TLS sessions of their own cannot pass on the proofs.
package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/gompi/gompi/internal/bootstrap/route"
)

// Both end in a blank line, which makes servers of text protocols answer or hang up at once.
const (
	magic    = "gompi/1\r\n\r\n"
	tlsMagic = "gompi/s\r\n\r\n"
)

const (
	nonceBytes = 16
	admitted   = 1
)

// exhaustedNonce in place of its nonce is how a listener says that it cannot keep the connection.
var exhaustedNonce [nonceBytes]byte

// These errors say why a handshake failed.
var (
	ErrOtherListener = errors.New("something else listens there")
	ErrSilent        = errors.New("connected, but got no greeting")
	ErrRejected      = errors.New("the secrets differ")
	ErrUser          = errors.New("it belongs to another user")
	ErrExhausted     = errors.New("the listener is out of descriptors; raise its ulimit -n")
	ErrAltered       = errors.New("the encrypted data was altered on its way")
	// errDropped means that the right listener hung up in mid-handshake: it is worth another try.
	errDropped = errors.New("the handshake was cut short")
)

func (c Credentials) proof(role string, listenerNonce, diallerNonce, binding []byte) []byte {
	return sign(c.Key, []byte(role), c.ID[:], listenerNonce, diallerNonce, binding)
}

func newNonce() []byte {
	nonce := make([]byte, nonceBytes)
	rand.Read(nonce)
	return nonce
}

func (c Credentials) greet(conn io.Writer, nonce []byte) error {
	_, err := conn.Write(slices.Concat([]byte(magic), c.ID[:], nonce))
	return err
}

// challenge is the listener's side. It returns the connection to go on with, and the last message,
// which the caller sends on that.
func (c Credentials) challenge(conn net.Conn, policy TLSPolicy) (_ net.Conn, result []byte, err error) {
	nonce := newNonce()
	if err := c.greet(conn, nonce); err != nil {
		return nil, nil, err
	}
	opening, err := expect(conn, magic, tlsMagic)
	if err != nil {
		return nil, nil, err
	}
	allowed := policy.admits(conn, opening == tlsMagic)
	var binding []byte
	if opening == tlsMagic {
		if !allowed {
			_, _ = conn.Write(make([]byte, 1+sha256.Size))
			return nil, nil, ErrRejected
		}
		if conn, binding, err = startTLS(conn, tls.Server, serverConfig); err != nil {
			return nil, nil, err
		}
	}
	var response [nonceBytes + sha256.Size]byte
	if _, err := io.ReadFull(conn, response[:]); err != nil {
		return nil, nil, err
	}
	theirs, proof := response[:nonceBytes], response[nonceBytes:]
	if !allowed || !hmac.Equal(proof, c.proof("dialler", nonce, theirs, binding)) || c.checkUser(conn) != nil {
		_, _ = conn.Write(make([]byte, 1+sha256.Size))
		return nil, nil, ErrRejected
	}
	return conn, append([]byte{admitted}, c.proof("listener", nonce, theirs, binding)...), nil
}

// readGreeting begins the dialler's side, and returns the listener's nonce.
func (c Credentials) readGreeting(conn io.Reader) ([]byte, error) {
	if _, err := expect(conn, magic+string(c.ID[:])); err != nil {
		return nil, err
	}
	nonce := make([]byte, nonceBytes)
	if _, err := io.ReadFull(conn, nonce); err != nil {
		return nil, err
	}
	if [nonceBytes]byte(nonce) == exhaustedNonce {
		return nil, ErrExhausted
	}
	return nonce, nil
}

// respond ends the dialler's side. unsent is the part of magic that has yet to go out, and binding
// is nil without TLS.
func (c Credentials) respond(conn io.ReadWriter, unsent string, theirs, binding []byte) error {
	if err := c.checkUser(conn); err != nil {
		return err
	}
	nonce := newNonce()
	var result [1 + sha256.Size]byte
	_, err := conn.Write(slices.Concat([]byte(unsent), nonce, c.proof("dialler", theirs, nonce, binding)))
	if err == nil {
		_, err = io.ReadFull(conn, result[:])
	}
	if err != nil {
		return interruptedHandshake(err)
	}
	if result[0] != admitted || !hmac.Equal(result[1:], c.proof("listener", theirs, nonce, binding)) {
		return ErrRejected
	}
	return nil
}

// interruptedHandshake classifies an error that came after the right listener's greeting.
func interruptedHandshake(err error) error {
	switch {
	case route.Shortage(err):
		return err
	case Altered(err):
		return fmt.Errorf("%w: %w", ErrAltered, err)
	}
	return fmt.Errorf("%w: %w", errDropped, err)
}

// expect reads one of several texts of the same length. It gives up as soon as none can follow.
func expect(r io.Reader, texts ...string) (string, error) {
	got := make([]byte, len(texts[0]))
	for have := 0; have < len(got); {
		n, err := r.Read(got[have:])
		have += n
		if !slices.ContainsFunc(texts, func(text string) bool { return text[:have] == string(got[:have]) }) {
			return "", ErrOtherListener
		}
		if err != nil && have < len(got) {
			return "", err
		}
	}
	return string(got), nil
}
