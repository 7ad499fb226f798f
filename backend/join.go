package backend

import (
	"context"
	"errors"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/bootstrap/rendezvous"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

// reapplyPause passes before a newcomer that was not taken in applies again.
const reapplyPause = 20 * time.Millisecond

// Join waits for a group to Grow, and gives the grown group.
func Join(ctx context.Context, cfg config.Config) (*View, error) {
	bounded, cancel := context.WithTimeout(ctx, cfg.Timeout)
	defer cancel()
	for {
		group, err := apply(bounded, cfg)
		// These come of a fault elsewhere, such as the death of another newcomer.
		passing := errors.Is(err, fault.ErrPeerLost) || errors.Is(err, fault.ErrAborted) || errors.Is(err, fault.ErrStaleTicket) || errors.Is(err, fault.ErrTimeout)
		switch {
		case !passing:
			return group, err
		case route.Pause(bounded, reapplyPause) && bounded.Err() == nil:
		case ctx.Err() != nil:
			return nil, fault.New(fault.ErrAborted, "this process gave up joining a group: %w", context.Cause(ctx))
		default:
			return nil, fault.New(fault.ErrTimeout, "this process timed out after %v joining a group; check that the group's ranks call grow, or raise %s: %s",
				cfg.Timeout, cfg.TimeoutSetting(), fault.Text(err))
		}
	}
}

func apply(ctx context.Context, cfg config.Config) (*View, error) {
	applicant, err := rendezvous.Apply(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer applicant.Close()
	group, err := accept(applicant.Context, cfg, applicant.Invitation)
	if err != nil {
		return nil, err
	}
	if err := applicant.AwaitWelcome(); err != nil {
		group.Discard()
		return nil, err
	}
	return group.View, nil
}

// accept makes the group that an invitation leads to. To the rendezvous it is a new job, so it shares
// nothing with the old group, and its failure cannot harm that.
func accept(ctx context.Context, cfg config.Config, invitation rendezvous.Invitation) (proposed, error) {
	cfg.Ticket, cfg.Rank, cfg.Size, cfg.JobRanks = invitation.Ticket, invitation.Rank, len(invitation.Numbers), invitation.Numbers
	node, err := mesh.Join(ctx, cfg)
	if err != nil {
		return proposed{}, err
	}
	c := newCommunicator(node, cfg, digest(node.Job()), invitation.Order)
	c.family = newFamily(c, new(control.ClosedGroups))
	return c.propose(ctx)
}
