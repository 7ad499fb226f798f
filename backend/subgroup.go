package backend

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
)

// NewGroup makes a group of some of this one's ranks. Its members work out its name, each by
// itself, and connect through the listeners that they already have.
func (v *View) NewGroup(ctx context.Context, ranks []int) (*View, error) {
	c := v.c
	if err := v.Err(); err != nil {
		c.reported.Store(true)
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

func (c *communicator) checkRanks(ranks []int) error {
	seen := make([]bool, c.size)
	for _, rank := range ranks {
		if rank < 0 || rank >= c.size {
			return fault.Argumentf("rank %d is not among the ranks 0 to %d", rank, c.size-1)
		}
		if seen[rank] {
			return fault.Argumentf("rank %d is listed twice in %v", rank, ranks)
		}
		seen[rank] = true
	}
	return nil
}

// derive makes a communicator of some ranks, yet to be opened. Without a family it founds one.
func (c *communicator) derive(id mesh.GroupID, ranks []int, f *family) (*communicator, error) {
	members, cfg := c.inJob(ranks), c.cfg
	cfg.Timeout = c.timeout()
	if gpu := c.gpu.Load(); gpu != nil {
		cfg.Device = gpu.Ordinal
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tornDown {
		return nil, c.refusal()
	}
	c.node.Retain()
	child := newCommunicator(c.node, cfg, id, members, slices.Index(ranks, c.rank))
	child.graveyard = c.graveyard
	child.join(f)
	return child, nil
}

// inJob gives the ranks' numbers in the job.
func (c *communicator) inJob(ranks []int) []int {
	members := make([]int, len(ranks))
	for i, rank := range ranks {
		members[i] = c.members[rank]
	}
	return members
}

// jobRanks gives the numbers by which the user knows the ranks outside this group.
func (c *communicator) jobRanks() []int {
	numbers := slices.Clone(c.members)
	if c.cfg.JobRanks != nil {
		for rank, member := range c.members {
			numbers[rank] = c.cfg.JobRanks[member]
		}
	}
	return numbers
}

func digest(parts ...any) mesh.GroupID {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return mesh.GroupID(sum[:16])
}
