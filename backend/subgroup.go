package backend

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gompi/gompi/internal/call"
	"github.com/gompi/gompi/internal/fault"
	"github.com/gompi/gompi/internal/mesh"
	"github.com/gompi/gompi/internal/plan"
	"github.com/gompi/gompi/internal/record"
)

// NewGroup makes a group of some of this one's ranks. Its members work out its name, each by
// itself, and connect through the listeners that they already have.
func (v *View) NewGroup(ctx context.Context, ranks []int) (*View, error) {
	if err := v.Err(); err != nil {
		return nil, err
	}
	if err := v.c.checkRanks(ranks); err != nil {
		return nil, err
	}
	if !slices.Contains(ranks, v.c.rank) {
		return nil, fault.Argumentf("rank %d is not among the ranks %v of the new group; only they make it", v.c.rank, ranks)
	}
	return v.c.derive(ctx, "subgroup", ranks)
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

func (c *communicator) derive(ctx context.Context, reason string, ranks []int) (*View, error) {
	key := digest(c.id, reason, ranks)
	c.mu.Lock()
	if c.tornDown {
		c.mu.Unlock()
		return nil, fault.New(fault.ErrClosed, "rank %d has closed the group", c.rank)
	}
	c.offspring[key]++
	id := digest(key, c.offspring[key])
	c.node.Retain()
	c.mu.Unlock()
	members, cfg := make([]int, len(ranks)), c.cfg
	for i, rank := range ranks {
		members[i] = c.members[rank]
	}
	if gpu := c.gpu.Load(); gpu != nil {
		cfg.Device = gpu.Ordinal
	}
	return open(ctx, c.node, cfg, id, members)
}

func digest(parts ...any) mesh.GroupID {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return mesh.GroupID(sum[:16])
}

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
	if err := v.Err(); errors.Is(err, fault.ErrClosed) {
		return nil, err
	}
	if slices.Contains(exclude, c.rank) {
		return nil, fault.Argumentf("rank %d is excluded, and so takes no part in the shrink", c.rank)
	}
	c.reported.Store(true)
	c.mu.Lock()
	ranks := slices.DeleteFunc(allRanks(c.size), func(rank int) bool {
		return rank != c.rank && (slices.Contains(exclude, rank) || slices.Contains(c.lost, rank))
	})
	c.mu.Unlock()
	for ranks = c.alive(ctx, ranks, true); ; {
		group, err := c.gather(ctx, ranks)
		if err == nil || ctx.Err() != nil || errors.Is(err, fault.ErrTimeout) {
			return group, err
		}
		time.Sleep(grace) // for the sockets of a rank that is dying to close
		left := c.alive(ctx, ranks, true)
		if len(left) == len(ranks) {
			return nil, err
		}
		ranks = left
	}
}

// gather tries to make a group of exactly these ranks, and gives up if one of them dies.
func (c *communicator) gather(ctx context.Context, ranks []int) (*View, error) {
	attempt, giveUp := context.WithCancel(ctx)
	watched := make(chan struct{})
	defer func() { giveUp(); <-watched }()
	go func() {
		defer close(watched)
		for lost := false; attempt.Err() == nil; lost = len(c.alive(attempt, ranks, false)) < len(ranks) {
			select {
			case <-attempt.Done():
			case <-time.After(grace): // a rank that has left may have done its part first
			}
			if lost {
				giveUp()
			}
		}
	}()
	group, err := c.derive(attempt, "shrink", ranks)
	if err != nil {
		return nil, err
	}
	// Opening involves only the neighbours.
	if err = group.Do(attempt, &call.Call{Signature: call.Signature{Kind: plan.Barrier}}); err != nil {
		group.Abort()
		return nil, errors.Join(err, group.Close())
	}
	return group, nil
}

// alive gives those of ranks that answer, or might yet. With strict, a rank that has closed this
// group counts as gone.
func (c *communicator) alive(ctx context.Context, ranks []int, strict bool) []int {
	answers := c.survey(ranks, func(rank int) (record.Rank, error) {
		patience := askTime // only a rank on another host can be silent and dead
		if c.local[rank] < 0 {
			patience = c.cfg.Heartbeat
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		return c.board.Ask(ctx, rank)
	})
	return slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool {
		switch err := answers[rank].err; {
		case err == nil || ctx.Err() != nil:
			return false
		case errors.Is(err, mesh.ErrNoGroup):
			return strict
		default:
			return errors.Is(err, mesh.ErrGone) || c.local[rank] < 0 && errors.Is(err, fault.ErrPeerLost)
		}
	})
}
