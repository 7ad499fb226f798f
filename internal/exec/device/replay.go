package device

import (
	"errors"
	"slices"
	"sync"

	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec"
)

// A staged or hierarchical call needs a host thread, but nothing tells the host when a graph is replayed.
// So the call is kept in a table, and its copier posts the call's index when it starts. The host cannot
// order a replay against its other calls, so all such replays of a group run on a VCI of their own.

// ErrNeedsReplayQueue says that a call must be captured by the queue of that VCI.
var ErrNeedsReplayQueue = errors.New("the call needs a host thread")

// replays is the table of a queue that serves them.
type replays struct {
	mu    sync.Mutex
	calls []*replayed

	taken uint32 // This is the last launch that NextReplay gave. It belongs to the thread that drives the VCI.
}

type replayed struct {
	call.Call
	path exec.Path
}

// ServeReplays makes q the queue that captures such calls. It must come before any call. Where ranks
// share a process one thread may capture for all in turn, so a long wait for the others would be in vain.
func (q *Queue) ServeReplays(sharesProcess bool) {
	q.replays = &replays{taken: q.lane.FirstCount}
	if !sharesProcess {
		q.patience = captureWait
	}
}

// add keeps a copy of a call. With reset, no graph is left that could replay the earlier ones.
func (r *replays) add(c *call.Call, path exec.Path, reset bool) {
	kept := replayed{*c, path}
	kept.InCounts, kept.OutCounts = slices.Clone(c.InCounts), slices.Clone(c.OutCounts)
	r.mu.Lock()
	defer r.mu.Unlock()
	if reset {
		r.calls = nil
	}
	r.calls = append(r.calls, &kept)
}

func (q *Queue) enqueueReplayed() error {
	q.replays.mu.Lock()
	index := len(q.replays.calls) - 1
	q.replays.mu.Unlock()
	return q.copier.EnqueueReplayed(q.stream, index)
}

// NextReplay gives the call whose copier has started since the last one, if any. The caller must then
// run it, or abort the queue.
func (q *Queue) NextReplay() (*call.Call, exec.Route) {
	r, s := q.replays, q.copier.Signals
	if s.ReplayedLaunch.Load() == r.taken {
		return nil, exec.Route{}
	}
	r.taken = q.copier.Reserve(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.calls[s.ReplayedCall.Load()]
	return &c.Call, exec.Route{Path: c.path, Launches: 1, LastLaunch: r.taken}
}

// HasGraphs reports whether any graph that the queue has captured calls for is alive. It must not
// run at the same time as the methods that call the driver.
func (q *Queue) HasGraphs() bool { return q.graphs.anyAlive() }
