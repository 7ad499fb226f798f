package backend

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/health"
	"github.com/gompi/gompi/internal/health/agreement"
	"github.com/gompi/gompi/internal/membership"
)

var errOverdue = errors.New("the timeout has passed")

// Shrink makes the largest group of ranks that all reach each other, if it has at least least of them.
// Package membership says how the ranks agree on it.
func (v *View) Shrink(ctx context.Context, least int, exclude []int) (*View, error) {
	c := v.c
	if err := c.checkRanks(exclude); err != nil {
		return nil, err
	}
	if v.freed.Load() {
		return nil, v.Err()
	}
	if slices.Contains(exclude, c.rank) {
		return nil, fault.Argumentf("rank %d is excluded, and so takes no part in the shrink", c.rank)
	}
	if least < 1 {
		return nil, fault.Argumentf("the least size of a shrunken group is %d, but must be 1 or more", least)
	}
	release, err := c.hold()
	if err != nil {
		return nil, err
	}
	defer release()
	c.health.NoteReported()

	timeout := c.currentTimeout()
	bounded, cancel := context.WithTimeoutCause(ctx, timeout, errOverdue)
	defer cancel()
	defer context.AfterFunc(c.tasks.Context(), cancel)()
	result, err := c.family.agreement.Run(bounded, c.terms(least, exclude), c.toFamily(c.health.Lost()), c.regroup)
	absent := "the other ranks"
	if len(result.Waiting) > 0 {
		absent = health.NameRanks(c.fromFamily(membership.SetOf(result.Waiting...)))
	}
	switch {
	case result.Group != nil:
		return result.Group.(proposed).View, nil
	case err == nil:
		err = c.whyNoGroup(result)
	case errors.Is(err, errOverdue):
		err = fault.New(fault.ErrTimeout, "rank %d timed out after %v shrinking the group: %s never arrived", c.rank, timeout, absent)
	case ctx.Err() != nil:
		err = fault.New(fault.ErrAborted, "rank %d gave up shrinking the group while it waited for %s: %w", c.rank, absent, context.Cause(ctx))
	case c.tasks.Context().Err() != nil:
		return nil, c.refusal()
	default:
		return nil, err
	}
	return nil, fault.Renumbered(err, c.jobRanks)
}

func (c *communicator) terms(least int, exclude []int) membership.Terms {
	staying := slices.DeleteFunc(allRanks(c.size), func(rank int) bool { return slices.Contains(exclude, rank) })
	terms := membership.Terms{Candidates: c.toFamily(staying), Suspects: c.toFamily(c.health.TakeSuspects()), Least: least}
	// A group that still works may be shrunk again, with those that are excluded now.
	if c.health.Err() != nil {
		terms.Excluded = c.toFamily(exclude)
	}
	return terms
}

func (c *communicator) whyNoGroup(result agreement.Result) error {
	members := health.NameRanks(c.fromFamily(result.Members))
	if result.Least > 0 {
		return fault.New(fault.ErrPeerLost, "rank %d cannot shrink the group: the least size is %d, but the most ranks that all reach each other are %d (%s)",
			c.rank, result.Least, result.Members.Len(), members)
	}
	why := "they could not reach it when they agreed"
	if slices.Contains(c.fromFamily(result.Excluded), c.rank) {
		why = "they excluded it"
	} else if cut := c.fromFamily(result.CutFrom); len(cut) > 0 {
		why = fmt.Sprintf("it was cut off from %s", health.NameRanks(cut))
	}
	return fault.New(fault.ErrPeerLost, "rank %d is left out of the shrunken group (%s), because %s", c.rank, members, why)
}

// regroup makes the group that the ranks have voted for. It is an agreement.Form.
func (c *communicator) regroup(ctx context.Context, proposal membership.Proposal) (agreement.Group, error) {
	child, err := c.derive(digest(c.family.id, proposal.Name), c.fromFamily(proposal.Members), c.family)
	if err != nil {
		return nil, err
	}
	return child.propose(ctx)
}
