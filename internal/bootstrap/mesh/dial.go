package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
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
)

// Dial connects to a rank that Serves group: by a *net.UnixConn on the same Host, else by a
// *net.TCPConn. It waits for a stopped rank until ctx ends; the error then matches ctx.Err().
func (n *Node) Dial(ctx context.Context, rank int, group GroupID, p Purpose) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.released, cancel)()
	for {
		conn, err := n.connect(ctx, &n.peers[rank])
		if err != nil {
			return nil, n.dialError(ctx, rank, err)
		}
		if err = n.ask(ctx, conn, request{uint32(n.rank), group, p}); err == nil {
			return conn, nil
		}
		_ = conn.Close()
		// A rank that hangs up here is going away, which the next try will show.
		if errors.Is(err, ErrNoGroup) || !route.Pause(ctx, time.Millisecond) {
			return nil, n.dialError(ctx, rank, fmt.Errorf("%s: %w", conn.RemoteAddr(), err))
		}
	}
}

func (n *Node) connect(ctx context.Context, p *peer) (net.Conn, error) {
	dialer := auth.Dialer{Credentials: auth.Credentials{ID: p.listener, Key: n.key}, Heartbeat: n.heartbeat}
	if p.Host == n.peers[n.rank].Host {
		return dialer.Dial(ctx, "unix", p.listener.Socket())
	}
	if p.machine == n.peers[n.rank].machine {
		// If the rank is gone, whatever has its port now might never answer.
		if err := p.knock(); err != nil {
			return nil, err
		}
	}
	if proven := p.proven.Load(); proven != nil {
		return dialer.Dial(ctx, "tcp", proven.String())
	}
	conn, err := dialer.DialAny(ctx, p.addresses)
	if err == nil {
		if address, err := netip.ParseAddrPort(conn.RemoteAddr().String()); err == nil {
			p.proven.Store(&address)
		}
	}
	return conn, err
}

// knock fails unless the peer's Unix socket exists on this machine. The name is random, so no
// handshake is needed, and a stopped rank causes no wait.
func (p *peer) knock() error {
	conn, err := net.Dial("unix", p.listener.Socket())
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.EAGAIN) { // its backlog is full
		return nil
	}
	return err
}

func (n *Node) ask(ctx context.Context, conn net.Conn, r request) error {
	defer forksafe.Hold(conn.(syscall.Conn))()
	return auth.Converse(ctx, conn, n.heartbeat, func() error {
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

func (n *Node) dialError(ctx context.Context, rank int, tried error) error {
	p := &n.peers[rank]
	what := fmt.Sprintf("rank %d cannot connect to rank %d (pid %d on %s)", n.rank, rank, p.PID, p.Hostname)
	switch {
	case errors.Is(tried, ErrNoGroup):
		return fault.New(fault.ErrPeerLost, "%s at %w", what, tried)
	case ctx.Err() != nil:
		return fault.New(fault.ErrPeerLost, "%s: %w. Tried %w", what, ctx.Err(), tried)
	case errors.Is(tried, auth.ErrExhausted):
		return fault.New(fault.ErrSystem, "%s at %w", what, tried)
	case errors.Is(tried, syscall.EMFILE), errors.Is(tried, syscall.ENFILE):
		return fault.New(fault.ErrSystem, "%s: out of descriptors; raise ulimit -n. Tried %w", what, tried)
	case errors.Is(tried, syscall.ENOMEM), errors.Is(tried, syscall.ENOBUFS):
		return fault.New(fault.ErrSystem, "%s: out of memory. Tried %w", what, tried)
	case errors.Is(tried, syscall.ECONNREFUSED) && p.machine != n.peers[n.rank].machine && p.proven.Load() == nil:
		return fault.New(fault.ErrPeerLost, "%s: %w, or else a firewall or GOMPI_INTERFACE keeps this host from it. Tried %w", what, ErrGone, tried)
	case auth.Absent(tried), errors.Is(tried, auth.ErrRejected):
		return fault.New(fault.ErrPeerLost, "%s: %w. Tried %w", what, ErrGone, tried)
	}
	return fault.New(fault.ErrPeerLost, "%s: check the network and firewall, or name an interface in GOMPI_INTERFACE. Tried %w", what, tried)
}
