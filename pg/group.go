// Package pg is gompi's Go API: process groups with collective and point-to-point operations on
// host and CUDA memory.
//
//	g, err := pg.Init(ctx)
//	...
//	defer g.Close()
//	err = pg.AllReduce(ctx, g, xs, pg.Sum)
//
// The functions on slices cover the common blocking calls. Group.Do and Group.Start take a Call,
// which adds device buffers, uneven sizes, coalescing and asynchrony.
package pg

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gompi/gompi/backend"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/observe/record"
)

// Group is one rank's handle on a set of ranks. It is safe for concurrent use, but all ranks
// must issue collectives on it in the same order: give each goroutine its own with Reserve.
type Group struct {
	view       *backend.View
	rank, size int
}

func wrap(view *backend.View, err error) (*Group, error) {
	if err != nil {
		return nil, err
	}
	return &Group{view: view, rank: view.Rank(), size: view.Size()}, nil
}

// Rank is this rank's number, from 0 to Size()-1.
func (g *Group) Rank() int { return g.rank }

// Size is the number of ranks.
func (g *Group) Size() int { return g.size }

// Err is the failure that ended the group, or nil.
func (g *Group) Err() error { return g.view.Err() }

// NoTimeout, given to SetTimeout or WithTimeout, waits for a late peer without limit. Deaths, cut
// links and mismatched calls are still reported.
const NoTimeout = config.NoTimeout

// Timeout is how long this rank waits for a peer that is alive but late.
func (g *Group) Timeout() time.Duration { return g.view.Timeout() }

// SetTimeout changes the timeout on this rank, for all of the group's VCIs and for the calls in
// flight too. It sends nothing, and the first rank whose own timeout passes fails the group.
// Groups that are made from g afterwards start with the new value.
func (g *Group) SetTimeout(timeout time.Duration) error { return g.view.SetTimeout(timeout) }

// Close finishes the calls in flight, sends included, and releases everything. It waits for
// peers only on behalf of those calls. It returns a failure that struck a call on device buffers,
// or that no call or Work has reported, except the loss of a rank that no call needed.
// On a group from Reserve it returns the VCI, and leaves the parent open and the calls in flight.
//
// A rank that exits without Close counts as dead.
func (g *Group) Close() error { return g.view.Close() }

// Abort fails every call in flight and all later ones, and tells the peers without waiting for
// them. When it returns, gompi no longer touches any host buffer. The group still needs Close.
func (g *Group) Abort() { g.view.Abort("") }

// AbortBecause is Abort with a reason, whose first thousand characters every rank's error shows.
func (g *Group) AbortBecause(reason string) { g.view.Abort(reason) }

// Reserve takes the lowest free VCI and returns a group whose calls run on it, independent of
// all other VCIs, and in the order of stream where they use device buffers. All ranks must
// reserve and close in the same order; no message is exchanged.
func (g *Group) Reserve(stream Stream) (*Group, error) { return wrap(g.view.Reserve(stream)) }

// NewGroup makes a group of the given ranks of g, numbered in that order. Only they call it,
// and on the same VCI.
func (g *Group) NewGroup(ctx context.Context, ranks []int) (*Group, error) {
	return wrap(g.view.NewGroup(ctx, ranks))
}

// Split makes one group for each color, ordered by key and then by rank. All ranks call it; one
// with a negative color gets a nil group.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	all := make([]int, 2*g.size)
	if err := AllGather(ctx, g, all, []int{color, key}); err != nil || color < 0 {
		return nil, err
	}
	var ranks []int
	for rank := range g.size {
		if all[2*rank] == color {
			ranks = append(ranks, rank)
		}
	}
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(all[2*a+1], all[2*b+1]) })
	return g.NewGroup(ctx, ranks)
}

// Shrink makes a working group of the ranks of g that are still alive, less those in exclude,
// in their old order. All of them call it, with the same exclude, before they close g. If some
// cannot reach each other, the group is the largest in which all can, and the rest get ErrPeerLost.
func (g *Group) Shrink(ctx context.Context, exclude ...int) (*Group, error) {
	return g.ShrinkAtLeast(ctx, 1, exclude...)
}

// ShrinkAtLeast is Shrink, but fails with ErrPeerLost if fewer than size ranks are left. If size is
// more than half of the job, a network that splits leaves a group on at most one side.
func (g *Group) ShrinkAtLeast(ctx context.Context, size int, exclude ...int) (*Group, error) {
	return wrap(g.view.Shrink(ctx, size, exclude))
}

// Grow waits for count processes to call JoinGroup, and returns a group of them and the ranks of g. All
// ranks call it, as they would a collective. g stays open, and is still usable if no newcomers
// come in time or ctx ends. The first rank of each host listens at the job's port. Of the options,
// WithAddress, WithSecret and WithTimeout apply, the last to the wait for the newcomers.
//
// A newcomer goes before the first rank with a higher number in Ranks, so one that replaces a lost
// rank takes its place.
func (g *Group) Grow(ctx context.Context, count int, options ...Option) (*Group, error) {
	return wrap(g.view.Grow(ctx, count, overrides(options)))
}

// Ranks gives, for each rank of g, its rank in the group that Init returned, or the number that
// WithJobRanks or JoinGroup gave it.
func (g *Group) Ranks() []int { return g.view.Ranks() }

// Status is a rank's counters and its current and last operations.
type Status = record.Rank

// Status reports what this rank is doing. It never waits for a peer.
func (g *Group) Status() Status { return g.view.Status() }
