// Package mesh lets the ranks of a job connect to each other.
//
// Join finds the other ranks once and leaves a Node, which knows where each of them listens.
// From then on any group of them makes authenticated connections on demand with Serve and Dial.
package mesh

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/rendezvous"
)

// Member describes a rank of the job.
type Member struct {
	// Host numbers the job's hosts from 0, in the order of their lowest ranks. All ranks agree on it.
	Host int
	// Machine is the lowest rank whose Unix socket this one can reach. Settings can split a
	// machine into several hosts.
	Machine     int
	Process     uint64 // The ranks of one process share this random number.
	SameProcess bool   // The rank lives in this process.
	// PID is the one that the rank itself sees. It may be of another PID namespace than ours.
	PID      int
	Hostname string
}

// A peer is a member and the ways to it.
type peer struct {
	Member
	listener auth.ID
	// routes has one element for each interface that flows to the peer are spread over.
	routes []flowRoute
}

// A flowRoute is the way to a peer through one interface at each end.
type flowRoute struct {
	addresses []netip.AddrPort               // The best comes first.
	sources   []netip.Addr                   // If there are none, the kernel chooses the local address.
	proven    atomic.Pointer[netip.AddrPort] // This address has worked before.
}

// A Node is one rank's place in a job. It is safe for concurrent use.
type Node struct {
	rank      int
	job       string
	key       []byte
	heartbeat time.Duration
	encrypt   bool
	peers     []peer
	acceptor  *auth.Acceptor
	groups    groups

	references atomic.Int64
	released   context.Context
	release    context.CancelFunc
}

// NewTicket starts a rendezvous in this process. Ranks join it by setting Config.Ticket.
func NewTicket(cfg config.Config) (string, error) { return rendezvous.NewTicket(cfg) }

// Rank is this rank's number in the job.
func (n *Node) Rank() int { return n.rank }

// Size is the number of ranks in the job.
func (n *Node) Size() int { return len(n.peers) }

// Job is a random name for the job, the same on all ranks. It is not secret.
func (n *Node) Job() string { return n.job }

// Member describes a rank.
func (n *Node) Member(rank int) Member { return n.peers[rank].Member }

// Retain adds a reference to the one that Join gave.
func (n *Node) Retain() { n.references.Add(1) }

// Release drops a reference. The last closes the listeners, interrupts Dial, and waits for the
// node's goroutines, those in a Serve callback too. Connections handed out stay open.
func (n *Node) Release() {
	if n.references.Add(-1) == 0 {
		n.acceptor.Close()
		n.release()
		n.acceptor.Wait()
	}
}
