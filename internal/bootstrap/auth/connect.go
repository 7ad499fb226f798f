package auth

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/route"
)

const (
	// connectPeriod passes between attempts to connect. The kernel's own come at ever longer
	// intervals, and would miss the end of an outage.
	connectPeriod = 400 * time.Millisecond
	// connectLife is how long each attempt waits, which covers the queue of a very busy line.
	connectLife = 10 * time.Second
)

// connect opens a TCP connection within patience, unless that is zero. It counts attempts and not
// time, so that a stop of this process is not held against the peer.
func (d Dialer) connect(ctx context.Context, dialer net.Dialer, address string, patience time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		conn net.Conn
		err  error
	}
	results := make(chan result)
	dialer.Timeout = connectLife
	attempt := func() {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		select {
		case results <- result{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}
	last := error(os.ErrDeadlineExceeded)
	for waited := time.Duration(0); patience == 0 || waited < patience; waited += connectPeriod {
		go attempt()
		for next := time.After(connectPeriod); next != nil; {
			select {
			case r := <-results:
				if r.err == nil || !d.mayPass(r.err) {
					return r.conn, r.err
				}
				last = r.err
			case <-next:
				next = nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	}
	return nil, last
}

// mayPass reports whether an outage explains why an attempt to connect has failed.
func (d Dialer) mayPass(err error) bool {
	return !route.Answered(err) || d.Patient && (errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH))
}
