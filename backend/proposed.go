package backend

import (
	"context"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/planning/plan"
)

// proposed is a group that a Shrink or Grow has made, and may yet give up. It implements agreement.Group.
type proposed struct{ *View }

// propose opens the group, and waits until all its ranks have.
func (c *communicator) propose(ctx context.Context) (proposed, error) {
	view, err := c.open(ctx, nil)
	if err != nil {
		return proposed{}, err
	}
	group := proposed{view}
	stop := context.AfterFunc(ctx, group.fail)
	// Opening involves only the neighbours.
	err = view.Do(context.Background(), &call.Call{Signature: call.Signature{Kind: plan.Barrier}})
	if stop(); err != nil {
		group.Discard()
		return proposed{}, err
	}
	return group, nil
}

// fail ends the group with an error that makes a member which already has it shrink again.
func (p proposed) fail() {
	p.c.health.Abort(fault.New(fault.ErrPeerLost, "rank %d has left the group while it was being made, after another fault", p.c.rank))
}

func (p proposed) Discard() {
	p.fail()
	_ = p.Close()
}
