package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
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

// Credentials are what a listener and its diallers share. With an empty Key, only a Unix
// socket with the same user at both ends is admitted.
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

// checkUser does nothing if there is a key.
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
