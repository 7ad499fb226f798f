// Package fabric gives one lane its best link to each peer: shared memory on this host, and
// beyond it TCP, connected on first need.
package fabric

import (
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/shm"
	"github.com/gompi/gompi/internal/link/tcp"
)

// Fabric is one rank's links on one lane. Only Connected and Refused are safe for concurrent use.
type Fabric struct {
	Rank, Size int
	Shared     *shm.Lane
	local      []int // each rank's index on this host, or -1
	remote     []remote
	arrivals   atomic.Uint32
	dial       func(peer int)
}

type remote struct {
	outcome atomic.Pointer[outcome]
	dialled bool
}

type outcome struct {
	conn *tcp.Conn
	err  error
}

// New makes a fabric without its shared lane, which the caller sets before first use: a peer
// may connect earlier. dial starts a connection that ends in Connected or Refused.
func New(rank int, local []int, dial func(peer int)) *Fabric {
	return &Fabric{Rank: rank, Size: len(local), local: local, remote: make([]remote, len(local)), dial: dial}
}

// Local is the link to a peer on this host, or nil.
func (f *Fabric) Local(peer int) *shm.Link {
	if f.local[peer] < 0 {
		return nil
	}
	return f.Shared.Link(f.local[peer])
}

// Remote is the connection to a peer on another host, or nil while it is being made.
func (f *Fabric) Remote(peer int) *tcp.Conn {
	conn := f.Existing(peer)
	if conn == nil && !f.remote[peer].dialled {
		f.remote[peer].dialled = true
		f.dial(peer)
	}
	return conn
}

// Existing is Remote without starting a connection.
func (f *Fabric) Existing(peer int) *tcp.Conn {
	if o := f.remote[peer].outcome.Load(); o != nil {
		return o.conn
	}
	return nil
}

// Link is Local or Remote, whichever applies, or nil.
func (f *Fabric) Link(peer int) link.Link {
	if local := f.Local(peer); local != nil {
		return local
	}
	if conn := f.Remote(peer); conn != nil {
		return conn
	}
	return nil
}

// Connected installs a connection.
func (f *Fabric) Connected(peer int, conn *tcp.Conn) {
	if old := f.remote[peer].outcome.Swap(&outcome{conn: conn}); old != nil && old.conn != nil {
		panic("gompi: two connections to one peer on one lane")
	}
	f.arrivals.Add(1)
}

// Refused records why a peer cannot be reached, unless it has connected by itself.
func (f *Fabric) Refused(peer int, err error) {
	f.remote[peer].outcome.CompareAndSwap(nil, &outcome{err: err})
}

// Arrivals counts the connections installed so far.
func (f *Fabric) Arrivals() uint32 { return f.arrivals.Load() }

// Err is why nothing more will pass to or from a peer, or nil.
func (f *Fabric) Err(peer int) error {
	if f.local[peer] >= 0 {
		return f.Shared.Err()
	}
	o := f.remote[peer].outcome.Load()
	switch {
	case o == nil:
		return nil
	case o.conn == nil:
		return o.err
	case errors.Is(o.conn.Err(), syscall.EFAULT):
		return fault.New(fault.ErrSystem, "rank %d faulted in a transfer with rank %d: a buffer is read-only, too short or no longer mapped", f.Rank, peer)
	case o.conn.Err() != nil:
		return fault.New(fault.ErrPeerLost, "rank %d lost its connection to rank %d: %w", f.Rank, peer, o.conn.Err())
	}
	return nil
}

// Undelivered reports whether some peer's kernel lacks some of what was sent to it.
func (f *Fabric) Undelivered() bool {
	for peer := range f.remote {
		if conn := f.Existing(peer); conn != nil && !conn.Delivered() {
			return true
		}
	}
	return false
}

// Close closes the connections.
func (f *Fabric) Close() (err error) {
	for peer := range f.remote {
		if conn := f.Existing(peer); conn != nil {
			err = errors.Join(err, conn.Close())
		}
	}
	return err
}
