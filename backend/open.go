package backend

import (
	"context"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/health"
	"github.com/gompi/gompi/internal/observe/record"
	"github.com/gompi/gompi/internal/observe/status"
	"github.com/gompi/gompi/internal/observe/trace"
)

// explainTime is how long a rank that cannot even begin to connect stays to tell its peers why.
const explainTime = 600 * time.Millisecond

// Open makes the group of all ranks of a job. It takes over the caller's reference to node.
func Open(ctx context.Context, node *mesh.Node, cfg config.Config) (*View, error) {
	c := newCommunicator(node, cfg, digest(node.Job()), allRanks(node.Size()))
	c.family = newFamily(c, new(control.ClosedGroups))
	return c.open(ctx, nil)
}

// open connects the group, or tears it down. It gives up if parent is not nil and fails.
func (c *communicator) open(ctx context.Context, parent *communicator) (*View, error) {
	if err := c.allocate(); err != nil {
		// Once the node is released, the peers would take this rank for dead.
		c.node.Retain()
		defer c.node.Release()
		err = c.abandon(err, parent)
		if c.size > 1 {
			time.Sleep(explainTime)
		}
		return nil, err
	}
	if err := c.connect(ctx, parent); err != nil {
		return nil, c.abandon(err, parent)
	}
	c.unpublish = status.Publish(func() record.Rank { return c.record(statusDepth) })
	c.tasks.Go(c.driver.progress)
	c.health.Start()
	c.log.Info("group is open", "size", c.size, "hosts", c.topology.Hosts(), "by_shared_memory", c.localRanks-1, "by_"+c.network.Name, c.size-c.localRanks)
	return &View{c: c, vci: c.vcis[0]}, nil
}

// allocate takes what must be there before a peer connects.
func (c *communicator) allocate() error {
	if err := c.memory.create(); err != nil {
		return err
	}
	if c.driver.bell = c.memory.own().Bell; c.topology.Hosts() == 1 {
		return nil
	}
	for _, l := range c.driver.lanes {
		if err := c.connections.openTransport(l); err != nil {
			return err
		}
	}
	return nil
}

// connect waits for the neighbours, and then opens what needs their shared memory.
func (c *communicator) connect(ctx context.Context, parent *communicator) (err error) {
	c.connections.start()
	if err := c.awaitNeighbours(ctx, parent); err != nil {
		return err
	}
	c.memory.closeDescriptor()
	if c.cfg.Device >= 0 {
		if err := c.openDevice(); err != nil {
			return err
		}
	}
	if c.cfg.TraceDir != "" {
		if c.trace, err = trace.Open(c.cfg.TraceDir, c.node.Job(), c.name(), c.rank); err != nil {
			return err
		}
	}
	return c.transfers.open()
}

func (c *communicator) awaitNeighbours(ctx context.Context, parent *communicator) error {
	timeout := time.NewTimer(c.currentTimeout())
	defer timeout.Stop()
	var parentHalted <-chan struct{}
	if parent != nil {
		parentHalted = parent.health.Halted()
	}
	absent := func() string { return health.NameRanks(c.connections.missingNeighbours()) }
	select {
	case <-c.connections.complete:
		return nil
	case <-parentHalted:
		return parent.health.Err()
	case <-c.health.Halted():
		return c.health.Err()
	case <-ctx.Done():
		return fault.New(fault.ErrAborted, "rank %d gave up making a group while it waited for %s: %w", c.rank, absent(), context.Cause(ctx))
	case <-timeout.C:
		return fault.New(fault.ErrTimeout, "rank %d timed out after %v making a group: %s never arrived", c.rank, c.currentTimeout(), absent())
	}
}

// abandon tears down a group that could not be opened, and gives the error for the caller.
func (c *communicator) abandon(err error, parent *communicator) error {
	if parent != nil && parent.health.Err() != nil {
		// The parent's error numbers the ranks in the parent's way.
		parent.health.NoteReported()
		err = parent.health.Err()
		_ = c.health.FailAndReport(fault.New(fault.Class(err), "in the parent of this group, and by its numbers, %s", fault.Text(err)))
	} else {
		err = c.health.FailAndReport(err)
	}
	_ = c.teardown()
	return err
}
