package backend

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/exec/device"
	"github.com/gompi/gompi/internal/exec/p2p"
	"github.com/gompi/gompi/internal/link/shm"
	"github.com/gompi/gompi/internal/link/tcp"
	"github.com/gompi/gompi/internal/observe/record"
	"github.com/gompi/gompi/internal/observe/status"
	"github.com/gompi/gompi/internal/observe/trace"
)

// Open makes the group of all ranks of a job. It takes over the caller's reference to node.
func Open(ctx context.Context, node *mesh.Node, cfg config.Config) (*View, error) {
	c := newCommunicator(node, cfg, digest(node.Job()), allRanks(node.Size()), node.Rank())
	c.graveyard = new(control.Graveyard)
	c.join(nil)
	return c.open(ctx, nil)
}

// open connects the group, or tears it down. It gives up if parent is not nil and fails.
func (c *communicator) open(ctx context.Context, parent *communicator) (*View, error) {
	if err := c.assemble(ctx, parent); err != nil {
		c.reported.Store(true)
		if parent != nil && parent.err() != nil {
			// Its error numbers the ranks in its own way.
			parent.reported.Store(true)
			err = parent.err()
			c.fail(fault.New(fault.Class(err), "in the parent of this group, and by its numbers, %s", fault.Text(err)), nil)
		} else {
			c.fail(err, nil)
			err = c.err()
		}
		_ = c.teardown()
		return nil, err
	}
	c.withdraw = status.Publish(func() record.Rank { return c.record(statusDepth) })
	c.spawn(c.progress)
	c.log.Info("group is open", "size", c.size, "hosts", c.topology.Hosts(), "by_shared_memory", len(c.segments)-1, "by_tcp", c.size-len(c.segments))
	return &View{c: c, vci: c.vcis[0]}, nil
}

// assemble connects to the neighbours and maps the segments of those on this host.
func (c *communicator) assemble(ctx context.Context, parent *communicator) (err error) {
	neighbours := control.Neighbours(c.hosts, c.rank)
	c.missing = len(neighbours) + 1
	own, memfd, err := shm.Create(&c.geometry)
	if err != nil {
		return err
	}
	c.segments[c.local[c.rank]], c.bell, c.memfd = own, own.Bell, memfd
	c.board.Listen()
	for _, peer := range neighbours {
		c.board.Connect(peer, mesh.Purpose{Kind: control.ForChannel})
	}
	c.arrive(nil)
	timeout := time.NewTimer(c.timeout())
	defer timeout.Stop()
	var orphaned chan struct{}
	if parent != nil {
		orphaned = parent.failed
	}
	select {
	case <-c.assembled:
	case <-orphaned:
		return parent.err()
	case <-c.failed:
		return c.err()
	case <-ctx.Done():
		return fault.New(fault.ErrAborted, "rank %d gave up making a group while it waited for %s: %w", c.rank, c.absent(neighbours), context.Cause(ctx))
	case <-timeout.C:
		return fault.New(fault.ErrTimeout, "rank %d timed out after %v making a group: %s never arrived", c.rank, c.timeout(), c.absent(neighbours))
	}
	if c.cfg.Device >= 0 {
		gpu, err := device.Bind(c.cfg.Device)
		if err != nil {
			return err
		}
		c.gpu.Store(gpu)
	}
	if c.cfg.TraceDir != "" {
		if c.trace, err = trace.Open(c.cfg.TraceDir, c.node.Job(), c.name(), c.rank); err != nil {
			return err
		}
	}
	return c.transfers.open()
}

func (c *communicator) absent(neighbours []int) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return nameRanks(slices.DeleteFunc(slices.Clone(neighbours), func(peer int) bool { return c.neighbours[peer] != nil }))
}

// arrive counts a neighbour, or with nil this rank itself.
func (c *communicator) arrive(n *neighbour) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n != nil {
		if c.neighbours[n.rank] = n; c.news != nil {
			n.channel.Send(c.news)
		}
		n.channel.Start(func(m *control.Message) { c.heard(n, m) }, func(error) { c.ended(n) })
	}
	if c.missing--; c.missing == 0 {
		_ = unix.Close(c.memfd)
		c.memfd = -1
		close(c.assembled)
	}
}

// operator is the communicator as its switchboard sees it.
type operator communicator

func (o *operator) Record() record.Rank { return (*communicator)(o).record(historyDepth) }

func (o *operator) Connected(peer int, purpose mesh.Purpose, conn net.Conn) {
	c := (*communicator)(o)
	var err error
	if socket, ok := conn.(*net.TCPConn); purpose.Kind == control.ForChannel {
		err = c.greet(peer, control.NewChannel(conn))
	} else if ok && int(purpose.Lane) < len(c.lanes) {
		err = c.attach(peer, c.lanes[purpose.Lane], socket)
	} else {
		_ = conn.Close()
	}
	if err != nil {
		o.Refused(peer, purpose, err)
	}
}

func (o *operator) Refused(peer int, purpose mesh.Purpose, err error) {
	c := (*communicator)(o)
	if purpose.Kind == control.ForChannel || !errors.Is(err, fault.ErrPeerLost) {
		c.raise(err)
	} else if int(purpose.Lane) < len(c.lanes) {
		// A rank that died or aborted refuses like one that closed, so news of that goes first.
		if int(purpose.Lane) == c.transfers.index && c.survives(2*grace) && c.causeOfLoss() == nil {
			c.transfers.with(func(e *p2p.Engine) { e.Absent(peer, err) })
		}
		c.lanes[purpose.Lane].fabric.Refused(peer, err) // which matters only if a call needs it
		c.bell.Ring()
	}
}

func (c *communicator) greet(peer int, channel *control.Channel) error {
	if c.local[peer] >= 0 {
		theirs, err := channel.Swap(c.ctx, []int{c.memfd, int(c.bell)})
		if err == nil {
			c.segments[c.local[peer]], err = shm.Attach(&c.geometry, theirs[0], shm.Bell(theirs[1]))
			_ = unix.Close(theirs[0])
		} else if !errors.Is(err, fault.ErrSystem) {
			err = fault.New(fault.ErrPeerLost, "rank %d went away while the group was being made: %w", peer, err)
		}
		if err != nil {
			_ = channel.Close()
			return err
		}
	}
	c.arrive(&neighbour{rank: peer, channel: channel})
	return nil
}

func (c *communicator) attach(peer int, l *lane, socket *net.TCPConn) error {
	// This finds a cut between two ranks that are not neighbours.
	_ = socket.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: c.cfg.Heartbeat / 2, Interval: c.cfg.Heartbeat / 10, Count: 5})
	conn, err := tcp.Adopt(socket)
	if err != nil {
		return err
	}
	l.fabric.Connected(peer, conn)
	c.log.Info("connected by TCP", "peer", peer, "lane", l.index)
	c.bell.Ring()
	return nil
}
