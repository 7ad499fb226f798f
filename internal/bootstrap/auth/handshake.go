// Package auth admits only the holders of a key to a connection, without sending the key.
//
//	listener: magic, its ID, a nonce
//	dialler:  magic, a nonce, HMAC(key, "dialler", ID, both nonces)
//	listener: a verdict, HMAC(key, "listener", ID, both nonces)
//
// Every message has a fixed length, so a stranger cannot make either side allocate. The dialler
// proves itself first, so connecting yields nothing to guess a weak key against.
package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// magic ends in a blank line, which makes servers of text protocols answer or hang up at once.
const magic = "gompi/1\r\n\r\n"

const (
	nonceBytes = 16
	admitted   = 1
)

// noRoom in place of its nonce is how a listener says that it cannot keep the connection.
var noRoom [nonceBytes]byte

// Why a handshake fails.
var (
	ErrStranger  = errors.New("something else listens there")
	ErrSilent    = errors.New("connected, but got no greeting")
	ErrRejected  = errors.New("the secrets differ")
	ErrUser      = errors.New("it belongs to another user")
	ErrExhausted = errors.New("the listener is out of descriptors; raise its ulimit -n")
	// errDropped means that the right listener hung up in mid-handshake: it is worth another try.
	errDropped = errors.New("the handshake was cut short")
)

// An ID tells a listener from whatever else may own its address. It is not secret.
type ID [16]byte

// NewID makes a random ID.
func NewID() (id ID) {
	rand.Read(id[:])
	return id
}

// NamedID derives an ID from a name that both sides know.
func NamedID(name string) ID {
	sum := sha256.Sum256([]byte(name))
	return ID(sum[:len(ID{})])
}

// Socket is the abstract Unix socket that goes with the ID. It is no file, so none is left behind.
func (id ID) Socket() string { return "@gompi/" + hex.EncodeToString(id[:]) }

// Credentials are what a listener and its diallers share. With an empty Key the kernel vouches
// instead: only a Unix socket with the same user at both ends will do.
type Credentials struct {
	ID  ID
	Key []byte
}

// DeriveKey makes a key that only those who know both secret and salt can compute.
func DeriveKey(secret, salt []byte) []byte { return sign(secret, []byte("key"), salt) }

func sign(key []byte, parts ...[]byte) []byte {
	mac := hmac.New(sha256.New, key)
	for _, part := range parts {
		mac.Write(part)
	}
	return mac.Sum(nil)
}

func (c Credentials) proof(role string, listenerNonce, diallerNonce []byte) []byte {
	return sign(c.Key, []byte(role), c.ID[:], listenerNonce, diallerNonce)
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

// challenge is the listener's side. It returns the last message, to send once it has made room.
func (c Credentials) challenge(conn io.ReadWriter) (verdict []byte, err error) {
	nonce := newNonce()
	if err := c.greet(conn, nonce); err != nil {
		return nil, err
	}
	if err := expect(conn, []byte(magic)); err != nil {
		return nil, err
	}
	var response [nonceBytes + sha256.Size]byte
	if _, err := io.ReadFull(conn, response[:]); err != nil {
		return nil, err
	}
	theirs, proof := response[:nonceBytes], response[nonceBytes:]
	if !hmac.Equal(proof, c.proof("dialler", nonce, theirs)) || c.checkUser(conn) != nil {
		_, _ = conn.Write(make([]byte, 1+sha256.Size))
		return nil, ErrRejected
	}
	return append([]byte{admitted}, c.proof("listener", nonce, theirs)...), nil
}

// readGreeting begins the dialler's side, and returns the listener's nonce.
func (c Credentials) readGreeting(conn io.Reader) ([]byte, error) {
	if err := expect(conn, slices.Concat([]byte(magic), c.ID[:])); err != nil {
		return nil, err
	}
	nonce := make([]byte, nonceBytes)
	if _, err := io.ReadFull(conn, nonce); err != nil {
		return nil, err
	}
	if [nonceBytes]byte(nonce) == noRoom {
		return nil, ErrExhausted
	}
	return nonce, nil
}

// respond ends the dialler's side. unsent is the part of magic that has yet to go out.
func (c Credentials) respond(conn io.ReadWriter, unsent string, theirs []byte) error {
	if err := c.checkUser(conn); err != nil {
		return err
	}
	nonce := newNonce()
	var verdict [1 + sha256.Size]byte
	_, err := conn.Write(slices.Concat([]byte(unsent), nonce, c.proof("dialler", theirs, nonce)))
	if err == nil {
		_, err = io.ReadFull(conn, verdict[:])
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errDropped, err)
	}
	if verdict[0] != admitted || !hmac.Equal(verdict[1:], c.proof("listener", theirs, nonce)) {
		return ErrRejected
	}
	return nil
}

// expect reads exactly want, and gives up at the first byte that differs.
func expect(r io.Reader, want []byte) error {
	got := make([]byte, len(want))
	for have := 0; have < len(want); {
		n, err := r.Read(got[have:])
		if have += n; !slices.Equal(got[:have], want[:have]) {
			return ErrStranger
		}
		if err != nil && have < len(want) {
			return err
		}
	}
	return nil
}

func (c Credentials) checkUser(conn any) error {
	if len(c.Key) > 0 {
		return nil
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return ErrRejected
	}
	var peer *unix.Ucred
	err := control(socket, func(fd int) (err error) {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	if err == nil && int(peer.Uid) != os.Geteuid() {
		return fmt.Errorf("%w (uid %d)", ErrUser, peer.Uid)
	}
	return err
}
