package backend

import (
	"sync"
	"sync/atomic"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/linkset"
)

// MaxPending is the most calls that one lane holds unfinished.
const MaxPending = 1 << 16

// engine is what a lane does. Its methods, except busy, run under the lane's drive lock.
type engine interface {
	busy() bool
	// advance does a bounded amount of work without waiting. With drain it also reads links from
	// which no call expects anything. eager says whether spinning for more is worth a core.
	advance(drain bool) (moved, eager bool, err error)
	// prepareSleep arranges for the progress thread to wake when advance might do something.
	prepareSleep(*link.Watch)
	// fail ends all calls, and lets go of their buffers.
	fail(error)
}

// lane is an engine, its links, and the right to drive it.
type lane struct {
	engine  engine
	index   int
	links   *linkset.Set
	enqueue sync.Mutex // It orders the callers that enqueue on CUDA streams.
	drive   sync.Mutex
	wanted  atomic.Int32 // So many callers wait in lockDrive, and threads that poll the lane stand back.
	halted  bool         // drive guards it.
	callers atomic.Int32 // While threads drive the lane in a wait, the progress thread leaves it to them.
	polled  atomic.Bool  // A CUDA graph may give the lane work at any time, which only polling finds.
}

func (l *lane) init(c *communicator, e engine, index int) {
	l.engine, l.index, l.links = e, index, c.connections.newLinks(index)
}

// lockDrive takes the drive lock for a caller with a call to post. A thread that polls the lane holds
// that lock most of the time, so that a plain Lock would often put the caller to sleep.
func (l *lane) lockDrive() {
	if !l.drive.TryLock() {
		l.wanted.Add(1)
		l.drive.Lock()
		l.wanted.Add(-1)
	}
}

// unattended reports whether the lane has work that only the progress thread would do.
func (l *lane) unattended() bool {
	return l.callers.Load() == 0 && (l.engine.busy() || l.polled.Load())
}

// undelivered reports whether closing the links now could lose something that was sent.
func (l *lane) undelivered() bool {
	l.drive.Lock()
	defer l.drive.Unlock()
	l.links.Poll()
	return !l.links.Delivered()
}
