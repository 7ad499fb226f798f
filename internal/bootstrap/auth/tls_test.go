package auth

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"
)

func encrypting(c Credentials) Dialer {
	d := dialer(c)
	d.Encrypt = true
	return d
}

func TestTLSPolicy(t *testing.T) {
	for _, test := range []struct {
		network           string
		policy            TLSPolicy
		encrypt, admitted bool
	}{
		{"tcp", TLSRequired, true, true},
		{"tcp", TLSRequired, false, false},
		{"tcp", TLSOptional, true, true},
		{"tcp", TLSOptional, false, true},
		{"tcp", TLSRefused, true, false},
		{"unix", TLSRequired, true, true},
	} {
		address, count := startAcceptor(t, ours, test.network, test.policy)
		d := dialer(ours)
		d.Encrypt = test.encrypt
		err := enter(t, d, test.network, address)
		if (err == nil) != test.admitted || (count.Load() == 1) != test.admitted {
			t.Errorf("%+v: got %v, with %d admitted", test, err, count.Load())
		}
	}
}

func TestTLSNeedsTheKey(t *testing.T) {
	address, count := startAcceptor(t, ours, "tcp", TLSRequired)
	for _, key := range []string{"a guess", ""} {
		if err := enter(t, encrypting(Credentials{ours.ID, []byte(key)}), "tcp", address); !errors.Is(err, ErrRejected) || count.Load() != 0 {
			t.Errorf("key %q: got %v, with %d admitted", key, err, count.Load())
		}
	}
	conn, err := encrypting(ours).Dial(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	if version := conn.(*TLSConn).ConnectionState().Version; version != tls.VersionTLS13 {
		t.Errorf("the version is %s", tls.VersionName(version))
	}
}

// The relay has a valid TLS session with each side, and passes on all that they say inside it.
func TestRelayBetweenTwoTLSSessionsIsRejected(t *testing.T) {
	address, count := startAcceptor(t, ours, "tcp", TLSRequired)
	var relayed bytes.Buffer
	finished := make(chan error, 1)
	relay := serveRaw(t, func(near net.Conn) {
		far := connect(t, address)
		_, greetingErr := io.CopyN(near, far, int64(len(magic)+len(ID{})+nonceBytes))
		_, magicErr := io.CopyN(far, near, int64(len(tlsMagic)))
		server, client := tls.Server(near, serverConfig), tls.Client(far, clientConfig)
		_, proofErr := io.CopyN(io.MultiWriter(client, &relayed), server, nonceBytes+32)
		_, resultErr := io.CopyN(server, client, 1+32)
		finished <- errors.Join(greetingErr, magicErr, proofErr, resultErr)
	})
	err := enter(t, encrypting(ours), "tcp", relay)
	if relayErr := <-finished; relayErr != nil || relayed.Len() == 0 {
		t.Fatalf("the relay passed on %d bytes: %v", relayed.Len(), relayErr)
	}
	if !errors.Is(err, ErrRejected) || count.Load() != 0 {
		t.Errorf("got %v, with %d admitted", err, count.Load())
	}
}
