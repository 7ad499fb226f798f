package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

// An error from Dial matches one of these when it is known why the rank was not reached.
var (
	ErrGone    = errors.New("it has exited or closed its last group")
	ErrNoGroup = errors.New("it is alive but does not have the group")
	// ErrUnreachable means that nothing answered for a heartbeat.
	ErrUnreachable = errors.New("check the network and firewall, or name an interface in GOMPI_INTERFACE")
)

// Dial connects to a rank that Serves group: by a *net.UnixConn on the same Host, else by a
// *net.TCPConn or, with encryption, an *auth.TLSConn. It waits for a stopped rank until ctx ends;
// the error then matches ctx.Err().
func (n *Node) Dial(ctx context.Context, rank int, group GroupID, p Purpose) (net.Conn, error) {
	return n.dial(ctx, rank, group, p, ends{n.rank, rank})
}

// DialAmong is Dial for members[peer]. Its errors number the ranks by their places in members.
func (n *Node) DialAmong(ctx context.Context, members []int, peer int, group GroupID, p Purpose) (net.Conn, error) {
	return n.dial(ctx, members[peer], group, p, ends{slices.Index(members, n.rank), peer})
}

// ends holds the numbers by which an error names the two ranks of a connection.
type ends struct{ from, to int }

func (n *Node) dial(ctx context.Context, rank int, group GroupID, p Purpose, named ends) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.released, cancel)()
	for {
		conn, err := n.connect(ctx, &n.peers[rank], p.Flow)
		if err != nil {
			return nil, n.dialError(ctx, rank, p.Flow, named, err)
		}
		if err = n.ask(ctx, conn, request{uint32(n.rank), group, p}); err == nil {
			return conn, nil
		}
		_ = conn.Close()
		// A rank that hangs up here is going away, which the next try will show.
		if errors.Is(err, ErrNoGroup) || route.Shortage(err) || auth.Altered(err) || !route.Pause(ctx, time.Millisecond) {
			return nil, n.dialError(ctx, rank, p.Flow, named, fmt.Errorf("%s: %w", conn.RemoteAddr(), err))
		}
	}
}

func (n *Node) connect(ctx context.Context, p *peer, flow uint8) (net.Conn, error) {
	dialer := auth.Dialer{Credentials: auth.Credentials{ID: p.listener, Key: n.key}, Heartbeat: n.heartbeat, Patient: true, Encrypt: n.encrypt}
	if p.Host == n.peers[n.rank].Host {
		return dialer.Dial(ctx, "unix", p.listener.Socket())
	}
	if p.Machine == n.peers[n.rank].Machine {
		// If the rank is gone, whatever has its port now might never answer.
		if err := p.probe(); err != nil {
			return nil, err
		}
	}
	way := p.route(flow)
	dialer.Sources = way.sources
	if proven := way.proven.Load(); proven != nil {
		return dialer.Dial(ctx, "tcp", proven.String())
	}
	conn, err := dialer.DialAny(ctx, way.addresses)
	if err == nil {
		if address, err := netip.ParseAddrPort(conn.RemoteAddr().String()); err == nil {
			way.proven.Store(&address)
		}
	}
	return conn, err
}

func (p *peer) route(flow uint8) *flowRoute { return &p.routes[int(flow)%len(p.routes)] }

// probe fails unless the peer's Unix socket exists on this machine. The name is random, so no
// handshake is needed, and a stopped rank causes no wait.
func (p *peer) probe() error {
	conn, err := net.Dial("unix", p.listener.Socket())
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.EAGAIN) { // The socket exists, but its backlog is full.
		return nil
	}
	return err
}

func (n *Node) ask(ctx context.Context, conn net.Conn, r request) error {
	defer forksafe.Hold(auth.Socket(conn))()
	return auth.Interruptible(ctx, conn, n.heartbeat, func() error {
		if err := binary.Write(conn, binary.LittleEndian, r); err != nil {
			return err
		}
		var answer [1]byte
		if _, err := io.ReadFull(conn, answer[:]); err != nil || answer[0] == answerServed {
			return err
		}
		return ErrNoGroup
	})
}

func (n *Node) dialError(ctx context.Context, rank int, flow uint8, named ends, tried error) error {
	p := &n.peers[rank]
	what := fmt.Sprintf("rank %d cannot connect to rank %d (pid %d on %s)", named.from, named.to, p.PID, p.Hostname)
	switch {
	case errors.Is(tried, ErrNoGroup):
		return fault.New(fault.ErrPeerLost, "%s at %w", what, tried)
	case route.Shortage(tried):
		return fault.New(fault.ErrSystem, "%s: %w", what, route.Advise(tried))
	case errors.Is(tried, auth.ErrAltered), auth.Altered(tried):
		return fault.New(fault.ErrPeerLost, "%s: %v. Tried %w", what, auth.ErrAltered, tried)
	case ctx.Err() != nil:
		return fault.New(fault.ErrPeerLost, "%s: %w. Tried %w", what, ctx.Err(), tried)
	case errors.Is(tried, auth.ErrExhausted):
		return fault.New(fault.ErrSystem, "%s at %w", what, tried)
	case errors.Is(tried, syscall.ECONNREFUSED) && p.Machine != n.peers[n.rank].Machine && p.route(flow).proven.Load() == nil:
		return fault.New(fault.ErrPeerLost, "%s: %w, or else a firewall or GOMPI_INTERFACE keeps this host from it. Tried %w", what, ErrGone, tried)
	case auth.Absent(tried), errors.Is(tried, auth.ErrRejected):
		return fault.New(fault.ErrPeerLost, "%s: %w. Tried %w", what, ErrGone, tried)
	}
	return fault.New(fault.ErrPeerLost, "%s: %w. Tried %w", what, ErrUnreachable, tried)
}
