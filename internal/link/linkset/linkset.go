// Package linkset holds one lane's link to each peer: shared memory on this host, and beyond it a
// link of the group's transport, which is connected on first need.
package linkset

import (
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/shm"
)

// Set is one rank's links on one lane. Only Connected and Refused are safe for concurrent use.
type Set struct {
	Rank, Size int
	// Shared is set before the lane's first call. A peer on another host may connect earlier.
	Shared *shm.Lane
	// Transport is nil in a group on one host.
	Transport link.Transport

	localIndex []int // Each rank's index on this host, or -1.
	remote     []remote
	arrivals   atomic.Uint32
	roundTrip  atomic.Int64
	dial       func(peer int)
}

type remote struct {
	outcome atomic.Pointer[outcome]
	dialled bool
}

type outcome struct {
	link link.Remote
	err  error
}

// New makes a set with no links yet. dial starts a connection that ends in Connected or Refused.
func New(rank int, localIndex []int, dial func(peer int)) *Set {
	return &Set{Rank: rank, Size: len(localIndex), localIndex: localIndex, remote: make([]remote, len(localIndex)), dial: dial}
}

// Local is the link to a peer on this host, or nil.
func (s *Set) Local(peer int) *shm.Link {
	if s.localIndex[peer] < 0 {
		return nil
	}
	return s.Shared.Link(s.localIndex[peer])
}

// Remote is the link to a peer on another host, or nil while it is being connected.
func (s *Set) Remote(peer int) link.Remote {
	existing := s.Existing(peer)
	if existing == nil && !s.remote[peer].dialled {
		s.remote[peer].dialled = true
		s.dial(peer)
	}
	return existing
}

// Existing is Remote without starting a connection.
func (s *Set) Existing(peer int) link.Remote {
	if o := s.remote[peer].outcome.Load(); o != nil {
		return o.link
	}
	return nil
}

// Link is Local or Remote, whichever applies, or nil.
func (s *Set) Link(peer int) link.Link {
	if local := s.Local(peer); local != nil {
		return local
	}
	if remote := s.Remote(peer); remote != nil {
		return remote
	}
	return nil
}

// Connected installs the link to a peer. roundTrip is what link.RoundTrip says of its connection.
func (s *Set) Connected(peer int, l link.Remote, roundTrip time.Duration) {
	for longest := s.RoundTrip(); longest < roundTrip; longest = s.RoundTrip() {
		s.roundTrip.CompareAndSwap(int64(longest), int64(roundTrip))
	}
	if old := s.remote[peer].outcome.Swap(&outcome{link: l}); old != nil && old.link != nil {
		panic("gompi: two links to one peer on one lane")
	}
	s.arrivals.Add(1)
}

// Refused records why a peer cannot be reached, unless it has connected by itself.
func (s *Set) Refused(peer int, err error) {
	s.remote[peer].outcome.CompareAndSwap(nil, &outcome{err: err})
}

// RoundTrip is the longest of the links. It is zero while none leaves this machine.
func (s *Set) RoundTrip() time.Duration { return time.Duration(s.roundTrip.Load()) }

// Arrivals counts the links that Connected has installed.
func (s *Set) Arrivals() uint32 { return s.arrivals.Load() }

// Err is why nothing more will pass to or from a peer, or nil.
func (s *Set) Err(peer int) error {
	if s.localIndex[peer] >= 0 {
		return s.SharedErr()
	}
	o := s.remote[peer].outcome.Load()
	if o == nil {
		return nil
	} else if o.link == nil {
		return o.err
	}
	switch err := o.link.Err(); {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EFAULT):
		return fault.New(fault.ErrSystem, "rank %d faulted in a transfer with rank %d: a buffer is read-only, too short or no longer mapped", s.Rank, peer)
	default:
		return fault.New(fault.ErrPeerLost, "rank %d lost its connection to rank %d: %w", s.Rank, peer, err)
	}
}

// SharedErr is why no more tiles can be sent within this host, or nil.
func (s *Set) SharedErr() error {
	if err := s.Shared.Err(); err != nil {
		return fault.New(fault.Class(err), "rank %d %s", s.Rank, fault.Text(err))
	}
	return nil
}

// Poll is link.Transport's, if there is a transport.
func (s *Set) Poll() bool { return s.Transport != nil && s.Transport.Poll() }

// Flushed is link.Transport's, if there is a transport.
func (s *Set) Flushed() bool { return s.Transport == nil || s.Transport.Flushed() }

// Delivered is link.Transport's, if there is a transport.
func (s *Set) Delivered() bool { return s.Transport == nil || s.Transport.Delivered() }

// Watch ends a sleep when a rank of this host sends or releases a tile, or when Poll might do
// something. The caller adds the remote links for which it waits.
func (s *Set) Watch(w *link.Watch) {
	s.Shared.Sleep(w)
	if s.Transport != nil {
		s.Transport.Watch(w)
	}
}

// Close closes the links to other hosts.
func (s *Set) Close() error {
	if s.Transport == nil {
		return nil
	}
	return s.Transport.Close()
}
