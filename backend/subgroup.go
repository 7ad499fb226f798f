package backend

import (
	"context"
	"slices"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
)

// NewGroup makes a group of some of this one's ranks. Its members work out its name, each by
// itself, and connect through the listeners that they already have.
func (v *View) NewGroup(ctx context.Context, ranks []int) (*View, error) {
	c := v.c
	if err := v.Err(); err != nil {
		c.health.NoteReported()
		return nil, err
	}
	if err := c.checkRanks(ranks); err != nil {
		return nil, err
	}
	if !slices.Contains(ranks, c.rank) {
		return nil, fault.Argumentf("rank %d is not among the ranks %v of the new group; only they make it", c.rank, ranks)
	}
	// Each VCI counts its own groups, as threads on different VCIs make theirs in any order.
	child, err := c.derive(c.family.nextName(digest(c.id, v.vci.index), ranks), ranks, nil)
	if err != nil {
		return nil, err
	}
	// A member that hears of this group's failure first will never come.
	return child.open(ctx, c)
}

// inherited gives the settings that a group made from this one starts with.
func (c *communicator) inherited() config.Config {
	cfg := c.cfg
	cfg.Timeout = c.currentTimeout()
	if gpu := c.device.gpu.Load(); gpu != nil {
		cfg.Device = gpu.Ordinal
	}
	return cfg
}

// derive makes a communicator of some ranks, yet to be opened. Without a family it founds one.
func (c *communicator) derive(id mesh.GroupID, ranks []int, f *family) (child *communicator, err error) {
	cfg := c.inherited()
	// A teardown must not release the node or leave the family before the child holds them.
	c.tasks.UnlessStopped(func() {
		c.node.Retain()
		if child = newCommunicator(c.node, cfg, id, c.inJob(ranks)); f != nil {
			child.family = f.join(child)
		} else {
			child.family = newFamily(child, c.family.closedGroups)
		}
	})
	if child == nil {
		return nil, c.refusal()
	}
	return child, nil
}
