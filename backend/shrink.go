package backend

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/health"
	"github.com/gompi/gompi/internal/planning/plan"
)

// longestProbePause is the longest pause between looks for deaths while a shrunken group forms.
const longestProbePause = 2 * time.Second

// Shrink makes a group of the ranks that are still there.
//
// Each rank finds the dead for itself, and the group's name follows from who is left. A rank that
// has missed a death waits in a group that never forms, until it too finds it. Deaths are final,
// so all arrive at the same group.
func (v *View) Shrink(ctx context.Context, exclude []int) (*View, error) {
	c := v.c
	if err := c.checkRanks(exclude); err != nil {
		return nil, err
	}
	if v.freed.Load() {
		return nil, v.Err()
	}
	if c.tasks.Context().Err() != nil {
		return nil, c.refusal()
	}
	if slices.Contains(exclude, c.rank) {
		return nil, fault.Argumentf("rank %d is excluded, and so takes no part in the shrink", c.rank)
	}
	c.health.NoteReported()
	ranks := slices.DeleteFunc(allRanks(c.size), func(rank int) bool { return slices.Contains(exclude, rank) })
	for ranks = c.probe(ctx, ranks); ; {
		group, err := c.regroup(ctx, ranks)
		if err == nil || ctx.Err() != nil || c.tasks.Context().Err() != nil || errors.Is(err, fault.ErrTimeout) {
			return group, err
		}
		left := c.probe(ctx, ranks)
		if len(left) == len(ranks) {
			time.Sleep(health.Grace) // The sockets of a rank that is dying may not have closed yet.
			left = c.probe(ctx, ranks)
		}
		if len(left) == len(ranks) {
			return nil, err
		}
		ranks = left
	}
}

// regroup tries to make a group of exactly these ranks, and gives up if one of them goes.
func (c *communicator) regroup(ctx context.Context, ranks []int) (*View, error) {
	child, err := c.derive(c.family.nextName(c.family.id, c.inJob(ranks)), ranks, c.family)
	if err != nil {
		return nil, err
	}
	attempt, giveUp := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer giveUp()
		for pause := health.Grace; ; pause = min(2*pause, longestProbePause) {
			select {
			case <-attempt.Done():
				return
			case <-c.tasks.Context().Done():
				return
			case <-time.After(pause):
			}
			if len(c.probe(attempt, ranks)) < len(ranks) {
				return
			}
		}
	})
	group, err := child.open(attempt, nil)
	giveUp()
	watcher.Wait()
	if err != nil {
		return nil, err
	}
	// Opening involves only the neighbours.
	if err = group.Do(ctx, &call.Call{Signature: call.Signature{Kind: plan.Barrier}}); err != nil {
		group.Abort("")
		_ = group.Close()
		return nil, err
	}
	return group, nil
}

// probe gives those of ranks that still have a group of the family, or are too slow to say.
func (c *communicator) probe(ctx context.Context, ranks []int) []int {
	gone := make([]bool, c.size)
	for _, rank := range c.health.Lost() {
		gone[rank] = rank != c.rank
	}
	var probing errgroup.Group
	probing.SetLimit(health.AskAtOnce)
	for _, rank := range ranks {
		if rank != c.rank && !gone[rank] {
			probing.Go(func() error {
				gone[rank] = c.isGone(ctx, rank)
				return nil
			})
		}
	}
	_ = probing.Wait()
	return slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return gone[rank] })
}

func (c *communicator) isGone(ctx context.Context, rank int) bool {
	patience := health.AskTime
	if c.localIndex[rank] < 0 {
		patience = 2 * c.cfg.Heartbeat // Dial gives up on a host that is down within this.
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := c.node.Dial(ctx, c.members[rank], c.family.id, mesh.Purpose{})
	if err == nil {
		_ = conn.Close()
	}
	deadline, _ := ctx.Deadline()
	return ctx.Err() == nil && time.Now().Before(deadline) && errors.Is(err, fault.ErrPeerLost)
}
