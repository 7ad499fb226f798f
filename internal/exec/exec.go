// Package exec says what a VCI needs to know of a collective in flight, whichever path it takes.
// The executors themselves are in the packages below it.
package exec

import (
	"sync/atomic"

	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec/host"
	"github.com/gompi/gompi/internal/link"
)

// PathID names a way that a collective can take. docs/architecture.md describes them.
type PathID uint8

// The paths, and how many there are.
const (
	Express PathID = iota
	OnHost
	Direct
	Mapped
	Hierarchical
	Staged
	Captured
	PathCount
)

func (id PathID) String() string {
	return [PathCount]string{"express", "host", "direct", "mapped", "hierarchical", "staged", "captured"}[id]
}

// Path runs a VCI's collectives of one kind. Its methods are for the thread that drives the VCI, and
// are given the VCI's oldest call. None of them blocks or calls CUDA.
type Path interface {
	ID() PathID
	// Advance does what can be done without waiting. It may hand the call to another path.
	Advance(c *Collective) (moved, finished bool, err error)
	// PrepareSleep limits a sleep to when Advance might do something. It reports whether the call
	// is waiting for its Links, which the caller must then watch.
	PrepareSleep(c *Collective, w *link.Watch) (onLinks bool)
	// FinishedAlone reports whether the call has finished with no help from the host.
	FinishedAlone(c *Collective) bool
}

// Links says what a call waits for.
type Links interface {
	// Watch ends a sleep when a link might let the call go on.
	Watch(w *link.Watch)
	// WaitingFor appends the ranks that hold the call up.
	WaitingFor(ranks []int) []int
}

// Route is the path chosen for a call, and what was enqueued for it on a CUDA stream.
type Route struct {
	Path Path
	// The call has so many numbered launches, which end with LastLaunch. A call with no device
	// buffer has none.
	Launches   int
	LastLaunch uint32
}

// OnStream reports whether the call was enqueued on a CUDA stream.
func (r *Route) OnStream() bool { return r.Launches > 0 }

// Collective is a call in flight.
type Collective struct {
	call.Call
	Route
	Seq  uint64
	Hash uint64 // It covers this call and all earlier ones on its VCI.
	// ResumeStep is the first step that the express path has not run.
	ResumeStep int
	// Begun says that the host executor has begun the call.
	Begun bool
}

// Links gives what the call waits for, if its path's PrepareSleep says that it waits for links.
func (c *Collective) Links(host *HostPath) Links {
	if own, ok := c.Path.(Links); ok {
		return own
	}
	return host
}

// HostPath runs calls on host memory.
type HostPath struct {
	*host.Executor
	// Latest tells the ranks of this host which call the executor has begun last. Those whose GPUs
	// are waiting for this rank's then run that call on the host too.
	Latest *atomic.Uint64
}

// ID implements Path.
func (*HostPath) ID() PathID { return OnHost }

// Begin gives a call to the executor.
func (p *HostPath) Begin(c *Collective) {
	c.Begun = true
	p.Latest.Store(c.Seq)
	p.Executor.Begin(&c.Call, c.Hash, c.ResumeStep)
}

// Advance implements Path.
func (p *HostPath) Advance(c *Collective) (moved, finished bool, err error) {
	if !c.Begun {
		p.Begin(c)
	}
	return p.Executor.Advance()
}

// PrepareSleep implements Path.
func (*HostPath) PrepareSleep(c *Collective, w *link.Watch) bool {
	if !c.Begun {
		w.Within(0)
	}
	return c.Begun
}

// FinishedAlone implements Path.
func (*HostPath) FinishedAlone(*Collective) bool { return false }
