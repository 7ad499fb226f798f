// Package tasks runs the goroutines that must have ended before a group is torn down.
package tasks

import (
	"context"
	"sync"
)

// Group is a set of goroutines. Unlike a sync.WaitGroup, it may be given more while it is being
// waited for, and does not start those.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.Mutex
	running sync.WaitGroup
}

// New makes an empty group.
func New() *Group {
	g := new(Group)
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Context ends at Stop.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs task on a new goroutine, unless Stop has been called.
func (g *Group) Go(task func()) { g.UnlessStopped(func() { g.running.Go(task) }) }

// UnlessStopped runs f, which must be brief, and holds up Stop meanwhile. After Stop it does nothing.
func (g *Group) UnlessStopped(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() == nil {
		f()
	}
}

// Stop tells the tasks to end, and starts no more.
func (g *Group) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel()
}

// Wait follows Stop, and returns once all tasks have ended.
func (g *Group) Wait() { g.running.Wait() }
