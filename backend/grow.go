package backend

import (
	"context"
	"math"
	"slices"
	"time"
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/rendezvous"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/planning/plan"
)

const (
	// longestPollPause is the longest pause between two exchanges of the ranks of a growing group.
	longestPollPause = 20 * time.Millisecond
	// cancelTime is how long the other ranks get to agree to a cancellation, which spares the group.
	cancelTime = 600 * time.Millisecond
)

// growth is one rank's part in a Grow.
//
// The first rank of each machine receives newcomers. The ranks all-gather their state again and
// again, so they take each step together, and no call waits for a newcomer. When enough are there,
// old and new meet at a fresh rendezvous (invite.go, join.go).
type growth struct {
	v         *View
	cfg       config.Config
	count     int
	admission *rendezvous.Admission // It is nil unless this rank receives newcomers.
	ctx       context.Context       // It is the caller's.
	calls     context.Context       // It ends a little later, and bounds the collectives.
}

// growthState is what a rank tells the others in each exchange. Its flags are 0 or 1.
type growthState struct {
	count, waiting, remote int64
	cancelled, overdue     int64
	made, failed           int64 // These say how this rank's part of a step has ended, if it has.
}

// Grow makes a group of this one's ranks and count processes that call Join. Of the overrides it
// takes the address, the secret, and the timeout of the wait for them.
func (v *View) Grow(ctx context.Context, count int, o config.Overrides) (*View, error) {
	c := v.c
	if count < 1 || count > config.MaxRanks-c.size {
		return nil, fault.Argumentf("a group of %d ranks can grow by 1 to %d, but not by %d", c.size, config.MaxRanks-c.size, count)
	}
	g := &growth{v: v, cfg: c.inherited(), count: count, ctx: ctx}
	asked, err := g.cfg.ForGrowth(o)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(asked.Timeout)
	g.cfg.Address, g.cfg.Port, g.cfg.Secret, g.cfg.Rank = asked.Address, asked.Port, asked.Secret, c.rank
	var cancel context.CancelFunc
	g.calls, cancel = context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cancelTime, cancel) })()

	machine := c.node.Member(c.node.Rank()).Machine
	if c.rank == slices.IndexFunc(c.members, func(member int) bool { return c.node.Member(member).Machine == machine }) {
		if g.admission, err = rendezvous.OpenAdmission(g.cfg); err == nil {
			defer g.admission.Close()
		}
	}
	if err := g.shareError(err); err != nil {
		return nil, err
	}
	return g.await(deadline, asked.Timeout)
}

// await invites newcomers whenever there are enough, until a group is made with them.
func (g *growth) await(deadline time.Time, timeout time.Duration) (*View, error) {
	var lastFailure string
	for pause := time.Millisecond; ; pause = min(2*pause, longestPollPause) {
		var waiting []*rendezvous.Newcomer
		if g.admission != nil {
			waiting = g.admission.Waiting()
		}
		remote := slices.ContainsFunc(waiting, func(n *rendezvous.Newcomer) bool { return n.Remote })
		states, total, err := g.exchange(growthState{waiting: int64(len(waiting)), remote: flag(remote), overdue: flag(time.Now().After(deadline))})
		if err != nil {
			return nil, err
		}
		if total.waiting >= int64(g.count) {
			group, failure, err := g.invite(waiting, states, total.remote > 0)
			if failure == nil {
				return group, err
			}
			g.v.c.log.Warn("newcomers could not be taken in", "cause", fault.Text(failure))
			lastFailure = ". The last attempt failed: " + fault.Text(failure)
		}
		if total.overdue > 0 {
			return nil, fault.New(fault.ErrTimeout, "rank %d timed out after %v growing the group, which is still usable: %d of %d newcomers are waiting at port %d%s",
				g.v.c.rank, timeout, total.waiting, g.count, g.cfg.Port, lastFailure)
		}
		time.Sleep(pause)
	}
}

// exchange gives every rank's state and their sum, or an error on all ranks if one has cancelled.
func (g *growth) exchange(mine growthState) (states []growthState, total growthState, err error) {
	mine.count, mine.cancelled = int64(g.count), flag(g.ctx.Err() != nil)
	states = make([]growthState, g.v.c.size)
	if err := collect(g, plan.AllGather, states, []growthState{mine}, 0); err != nil {
		return nil, total, err
	}
	for rank, s := range states {
		switch {
		case s.count != states[0].count:
			return nil, total, fault.Argumentf("rank 0 grows the group by %d, but rank %d by %d", states[0].count, rank, s.count)
		case s.cancelled > 0 && mine.cancelled > 0:
			return nil, total, fault.New(fault.ErrAborted, "rank %d gave up growing the group, which is still usable: %w", g.v.c.rank, context.Cause(g.ctx))
		case s.cancelled > 0:
			return nil, total, fault.New(fault.ErrAborted, "rank %d gave up growing the group, which is still usable", rank)
		}
		total.waiting, total.remote, total.overdue = total.waiting+s.waiting, total.remote+s.remote, total.overdue+s.overdue
		total.made, total.failed = total.made+s.made, total.failed+s.failed
	}
	return states, total, nil
}

// shareError gives all ranks the error of the first that has one.
func (g *growth) shareError(mine error) error {
	states, _, err := g.exchange(growthState{failed: flag(mine != nil)})
	first := slices.IndexFunc(states, func(s growthState) bool { return s.failed > 0 })
	if first < 0 {
		return err
	}
	var text string
	if mine != nil {
		text = string(rune(1+slices.Index(fault.Classes, fault.Class(mine)))) + fault.Text(mine)
	}
	if text, err = g.broadcast(text, first); err != nil {
		return err
	}
	return fault.New(fault.Classes[text[0]-1], "%s", text[1:])
}

// broadcast gives the root's text.
func (g *growth) broadcast(text string, root int) (string, error) {
	length := []int{len(text)}
	if err := collect(g, plan.Broadcast, length, length, root); err != nil {
		return "", err
	}
	bytes := make([]byte, length[0])
	copy(bytes, text)
	err := collect(g, plan.Broadcast, bytes, bytes, root)
	return string(bytes), err
}

// collect runs a collective of the old group on the bytes of values that hold no pointers.
func collect[T any](g *growth, kind plan.Kind, out, in []T, root int) error {
	var p call.Plain
	width := int(unsafe.Sizeof(in[0]))
	p.Kind, p.Type, p.Rank, p.Scale = kind, dtype.Uint8, root, math.Float64bits(1)
	p.In, p.InBytes = unsafe.Pointer(unsafe.SliceData(in)), len(in)*width
	p.Out, p.OutBytes = unsafe.Pointer(unsafe.SliceData(out)), len(out)*width
	return g.v.DoPlain(g.calls, &p)
}

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
