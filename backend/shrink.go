package backend

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/observe/record"
	"github.com/gompi/gompi/internal/planning/plan"
)

// slowestRollCall is the longest pause between looks for deaths while a shrunken group forms.
const slowestRollCall = 2 * time.Second

// family is a group and those that were shrunk from it.
//
// A death can let a shrink succeed on one rank and fail on another. The first then shrinks the new
// group while the second tries again on the old, and they must meet. So who is present, and what
// the next group is called, belong to the family.
type family struct {
	id       mesh.GroupID
	withdraw func() // stops answering roll calls

	mu     sync.Mutex
	groups int
	made   map[mesh.GroupID]int
}

// join makes c a member of f, or with nil of a new family.
func (c *communicator) join(f *family) {
	if f == nil {
		f = &family{id: digest(c.id, "family"), made: map[mesh.GroupID]int{}}
		f.withdraw = c.node.Serve(f.id, func(_ int, _ mesh.Purpose, conn net.Conn) { _ = conn.Close() })
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.groups++
	c.family = f
}

func (f *family) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.groups--; f.groups == 0 {
		f.withdraw()
	}
}

// nextName names a new group, alike on all ranks that have made as many of the same parent and ranks.
func (f *family) nextName(parent mesh.GroupID, ranks []int) mesh.GroupID {
	key := digest(parent, ranks)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.made[key]++
	return digest(key, f.made[key])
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
	if v.freed.Load() {
		return nil, v.Err()
	}
	if c.ctx.Err() != nil {
		return nil, c.refusal()
	}
	if slices.Contains(exclude, c.rank) {
		return nil, fault.Argumentf("rank %d is excluded, and so takes no part in the shrink", c.rank)
	}
	c.reported.Store(true)
	ranks := slices.DeleteFunc(allRanks(c.size), func(rank int) bool { return slices.Contains(exclude, rank) })
	for ranks = c.rollCall(ctx, ranks); ; {
		group, err := c.gather(ctx, ranks)
		if err == nil || ctx.Err() != nil || c.ctx.Err() != nil || errors.Is(err, fault.ErrTimeout) {
			return group, err
		}
		left := c.rollCall(ctx, ranks)
		if len(left) == len(ranks) {
			time.Sleep(grace) // for the sockets of a rank that is dying to close
			left = c.rollCall(ctx, ranks)
		}
		if len(left) == len(ranks) {
			return nil, err
		}
		ranks = left
	}
}

// gather tries to make a group of exactly these ranks, and gives up if one of them goes.
func (c *communicator) gather(ctx context.Context, ranks []int) (*View, error) {
	child, err := c.derive(c.family.nextName(c.family.id, c.inJob(ranks)), ranks, c.family)
	if err != nil {
		return nil, err
	}
	attempt, giveUp := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer giveUp()
		for pause := grace; ; pause = min(2*pause, slowestRollCall) {
			select {
			case <-attempt.Done():
				return
			case <-c.ctx.Done():
				return
			case <-time.After(pause):
			}
			if len(c.rollCall(attempt, ranks)) < len(ranks) {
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

// rollCall gives those of ranks that still have a group of the family, or are too slow to say.
func (c *communicator) rollCall(ctx context.Context, ranks []int) []int {
	c.mu.Lock()
	ranks = slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return rank != c.rank && slices.Contains(c.lost, rank) })
	c.mu.Unlock()
	answers := c.survey(ranks, func(rank int) (_ record.Rank, gone error) {
		patience := askTime
		if c.local[rank] < 0 {
			patience = 2 * c.cfg.Heartbeat // in which Dial gives up on a host that is down
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		conn, err := c.node.Dial(ctx, c.members[rank], c.family.id, mesh.Purpose{})
		if err == nil {
			_ = conn.Close()
		} else if deadline, _ := ctx.Deadline(); ctx.Err() == nil && time.Now().Before(deadline) && errors.Is(err, fault.ErrPeerLost) {
			gone = err
		}
		return record.Rank{}, gone
	})
	return slices.DeleteFunc(ranks, func(rank int) bool { return answers[rank].err != nil })
}
