package backend

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/bootstrap/rendezvous"
	"github.com/gompi/gompi/internal/planning/plan"
)

// invitationHeartbeats is how many heartbeats a newcomer that is alive may keep the group waiting.
const invitationHeartbeats = 3

var errNewcomerGone = errors.New("a newcomer died or gave up")

// invite tries to make the grown group with the first newcomers. After failure it may be tried
// again, while err ends the Grow. All ranks come to the same one of the three results.
func (g *growth) invite(waiting []*rendezvous.Newcomer, states []growthState, remote bool) (group *View, failure, err error) {
	c := g.v.c
	var first int // This many newcomers wait at lower ranks.
	for _, s := range states[:c.rank] {
		first += int(s.waiting)
	}
	invited := waiting[:min(len(waiting), max(g.count-first, 0))]
	defer func() {
		for _, n := range invited {
			n.Dismiss(group != nil)
		}
	}()
	patience := invitationHeartbeats * max(g.cfg.Heartbeat, config.DefaultHeartbeat)
	invitation, err := g.newInvitation(invited, states, remote, patience)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(g.calls, patience)
	defer cancel()
	for i, n := range invited {
		invitation.Rank = c.size + first + i
		n.Invite(invitation)
	}
	invitation.Rank = c.rank

	var made proposed
	var madeErr error
	done := make(chan struct{})
	go func() {
		defer close(done)
		made, madeErr = accept(ctx, g.cfg, invitation)
	}()
	failure, err = g.awaitAll(done, &madeErr, invited)
	if failure == nil && err == nil {
		made.c.family.succeed(c)
		return made.View, nil, nil
	}
	cancel()
	if <-done; madeErr == nil {
		made.Discard()
	}
	return nil, failure, err
}

// awaitAll waits until every old rank has the grown group, or one knows that it will not.
func (g *growth) awaitAll(done chan struct{}, madeErr *error, invited []*rendezvous.Newcomer) (failure, err error) {
	for finished := false; ; {
		select {
		case <-done:
			finished, done, failure = true, nil, *madeErr
		case <-time.After(longestPollPause / 4):
		}
		for _, n := range invited {
			select {
			case <-n.Gone:
				failure = cmp.Or(failure, errNewcomerGone)
			default:
			}
		}
		_, total, err := g.exchange(growthState{made: flag(finished), failed: flag(failure != nil)})
		switch {
		case err != nil:
			return nil, err
		case total.failed > 0:
			return cmp.Or(failure, errors.New("another rank lost a newcomer, or could not make the group")), nil
		case total.made == int64(g.v.c.size):
			return nil, nil
		}
	}
}

// newInvitation numbers the newcomers, and has rank 0 start the rendezvous.
func (g *growth) newInvitation(invited []*rendezvous.Newcomer, states []growthState, remote bool, life time.Duration) (invitation rendezvous.Invitation, err error) {
	c := g.v.c
	mine, all := make([]int, g.count), make([]int, g.count*c.size)
	for i, n := range invited {
		mine[i] = n.Number
	}
	if err := collect(g, plan.AllGather, all, mine, 0); err != nil {
		return invitation, err
	}
	var asked []int
	for rank, s := range states {
		asked = append(asked, all[rank*g.count:][:min(int(s.waiting), g.count-len(asked))]...)
	}
	invitation.Numbers, invitation.Order = number(c.jobRanks, asked)

	if c.rank == 0 {
		// The job's address may be that of a rank that is gone, so the ticket has only this host's own.
		cfg := g.cfg
		spread := slices.ContainsFunc(c.members, func(member int) bool { return c.node.Member(member).Machine != c.node.Member(c.node.Rank()).Machine })
		cfg.Address, cfg.Size, cfg.Timeout, cfg.Launch = "", c.size+g.count, life, config.Launch{OneHost: !remote && !spread}
		invitation.Ticket, err = mesh.NewTicket(cfg)
	}
	if err = g.shareError(err); err == nil {
		invitation.Ticket, err = g.broadcast(invitation.Ticket, 0)
	}
	return invitation, err
}

// number gives each newcomer the number that it asks for if that is free, or else the lowest free
// one. It goes before the first rank with a higher number, so a replacement takes the lost rank's place.
func number(old, asked []int) (numbers, order []int) {
	numbers, order = slices.Clone(old), allRanks(len(old))
	for _, wanted := range asked {
		if wanted < 0 || slices.Contains(numbers, wanted) {
			wanted = -1
		}
		numbers = append(numbers, wanted)
	}
	for rank, free := len(old), 0; rank < len(numbers); rank++ {
		for ; numbers[rank] < 0; free++ {
			if !slices.Contains(numbers, free) {
				numbers[rank] = free
			}
		}
		at := slices.IndexFunc(order, func(other int) bool { return numbers[other] > numbers[rank] })
		if at < 0 {
			at = len(order)
		}
		order = slices.Insert(order, at, rank)
	}
	return numbers, order
}
