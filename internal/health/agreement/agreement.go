// Package agreement drives a membership.Machine over real connections.
package agreement

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/tasks"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/membership"
)

const (
	// flushTime is how long the last message on a connection may hold up its close.
	flushTime = 100 * time.Millisecond
	// mostFailures bounds the groups that fail to form in one run although all their members reach each other.
	mostFailures = 16
)

// Agreement is one rank's part in the rounds of a group and of those that are shrunk from it. It
// answers the other ranks between its own rounds too. Ranks are numbered as in the first group.
type Agreement struct {
	node        *mesh.Node
	id          mesh.GroupID
	members     []int // Each rank's number in the job.
	heartbeat   time.Duration
	stopServing func()
	turn        chan struct{} // A run holds its one place.
	tasks       *tasks.Group  // These follow the other ranks, also while a round is paused.

	mu        sync.Mutex // It guards the fields below, and is held for every call of the machine.
	machine   *membership.Machine
	followers map[int]*follower
	following map[int]context.CancelFunc
	suspects  membership.Set
	run       *run
}

// Group is a group that Form has made.
type Group interface {
	// Discard fails the group on its other members, and releases it.
	Discard()
}

// Form makes a group, which must have involved all its members. It gives up when ctx ends.
type Form func(ctx context.Context, proposal membership.Proposal) (Group, error)

// Result is how a run has ended.
type Result struct {
	*membership.Outcome
	// Group is nil if this rank is left out, or the group would have been too small.
	Group Group
	// CutFrom holds the members that this rank is known not to reach.
	CutFrom membership.Set
	// Waiting lists the ranks that kept a run from ending before its context did.
	Waiting []int
}

// run is the state of one call of Run.
type run struct {
	ctx       context.Context
	form      Form
	abandon   context.CancelFunc
	failures  int
	dismissed []*control.Channel
	running   sync.WaitGroup
	result    Result
	end       context.CancelCauseFunc
}

// New begins to answer the ranks that connect to id.
func New(node *mesh.Node, id mesh.GroupID, members []int, self int, heartbeat time.Duration) *Agreement {
	a := &Agreement{
		node: node, id: id, members: members, heartbeat: heartbeat,
		turn: make(chan struct{}, 1), tasks: tasks.New(), following: map[int]context.CancelFunc{}, followers: map[int]*follower{},
	}
	a.machine = membership.New(self, len(members), driver{a})
	a.stopServing = node.Serve(id, a.serve)
	return a
}

// Close stops answering, after which the other ranks count this one as gone. No run may be under way.
func (a *Agreement) Close() {
	a.tasks.Stop()
	a.stopServing()
	a.tasks.Wait()
}

// Run takes part in rounds until this rank has a group or knows why not. If ctx ends first, the
// error is its cause, and the round is paused. The ranks in lost are believed to be dead, and are
// not waited for: a child may have inherited their sockets.
func (a *Agreement) Run(ctx context.Context, terms membership.Terms, lost membership.Set, form Form) (Result, error) {
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return Result{}, context.Cause(ctx)
	}
	r := &run{form: form}
	r.ctx, r.end = context.WithCancelCause(ctx)
	defer r.end(nil)
	a.mu.Lock()
	a.run, a.suspects = r, membership.SetOf(append(lost.Ranks(), terms.Suspects.Ranks()...)...)
	a.machine.Begin(terms)
	a.mu.Unlock()

	<-r.ctx.Done()
	a.mu.Lock()
	r.result.Waiting = a.machine.Waiting()
	a.machine.Pause()
	a.run = nil
	a.mu.Unlock()
	// The process may exit next, and the others must have the outcome.
	deadline := time.Now().Add(flushTime)
	for _, channel := range r.dismissed {
		channel.Flush(deadline)
	}
	if r.running.Wait(); r.result.Outcome == nil {
		return r.result, context.Cause(r.ctx)
	}
	return r.result, nil
}

// unlessEnded runs f under the lock, and reports false instead if the activity that ctx belongs to has ended.
func (a *Agreement) unlessEnded(ctx context.Context, f func()) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	f()
	return true
}

// driver is the Agreement as its machine sees it. Its methods are called under the lock.
type driver struct{ *Agreement }

func (d driver) Form(proposal membership.Proposal) {
	r := d.run
	ctx, abandon := context.WithCancel(r.ctx)
	r.abandon = abandon
	r.running.Go(func() {
		defer abandon()
		group, err := r.form(ctx, proposal)
		if !d.unlessEnded(ctx, func() { d.formed(group, err) }) && err == nil {
			group.Discard()
		}
	})
}

func (d driver) formed(group Group, err error) {
	switch r := d.run; {
	case err == nil:
		r.result.Group = group
		d.machine.Formed()
	case r.failures < mostFailures && (errors.Is(err, fault.ErrPeerLost) || errors.Is(err, fault.ErrAborted)):
		r.failures++
		d.machine.NotFormed()
	default:
		r.end(err)
	}
}

func (d driver) Abandon() { d.run.abandon() }

func (d driver) Finish(outcome *membership.Outcome, cutFrom membership.Set) {
	d.run.result.Outcome, d.run.result.CutFrom = outcome, cutFrom
	d.run.end(nil)
}
