package backend

import (
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/fabric"
)

// MaxPending is the most calls that one lane holds unfinished.
const MaxPending = 1 << 16

// engine is what a lane does. Its methods but for busy run under the lane's drive lock.
type engine interface {
	busy() bool
	// advance does a bounded amount of work without waiting. eager says whether spinning for more
	// is worth a core.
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
	fabric  *fabric.Fabric
	enqueue sync.Mutex // orders the callers that enqueue on CUDA streams
	drive   sync.Mutex
	halted  bool         // guarded by drive
	callers atomic.Int32 // threads that are driving it in a wait; the progress thread keeps off
}

// visit advances a lane once, unless another thread is at it.
func (c *communicator) visit(l *lane, drain bool) (moved, eager bool) {
	if !l.drive.TryLock() {
		return false, true
	}
	defer c.leave(l, debug.SetPanicOnFault(true))
	if l.halted {
		return false, false
	}
	moved, eager, err := l.engine.advance(drain)
	if err != nil {
		l.halted = true
		c.raise(err)
	}
	return moved, eager
}

// leave ends a visit. A fault on a caller's buffer fails the group, and not the whole process.
func (c *communicator) leave(l *lane, panicOnFault bool) {
	debug.SetPanicOnFault(panicOnFault)
	if bug := recover(); bug != nil {
		l.halted = true
		c.raise(c.crashed(bug))
	}
	l.drive.Unlock()
}

func (c *communicator) crashed(bug any) error {
	if access, ok := bug.(interface{ Addr() uintptr }); ok {
		return fault.New(fault.ErrSystem, "rank %d faulted at address %#x: a buffer is read-only, too short or no longer mapped", c.rank, access.Addr())
	}
	return fault.New(fault.ErrSystem, "internal error on rank %d, please report it: %v\n%s", c.rank, bug, debug.Stack())
}

// driveUntil runs a lane on the caller's thread, which saves waking another. It gives up when the
// lane stalls or after patience, and reports whether it was the latter.
func (c *communicator) driveUntil(l *lane, patience time.Duration, finished func() bool) (impatient bool) {
	l.callers.Add(1)
	wait := waiter{pace: c.pace, limit: moveSpin}
	var began time.Time
	for !finished() {
		if moved, _ := c.visit(l, false); !moved {
			if !wait.pause() {
				break
			}
		} else if wait.reset(); finished() {
			break
		} else if began.IsZero() {
			began = time.Now()
		} else if impatient = time.Since(began) >= patience; impatient {
			break
		}
	}
	if l.callers.Add(-1) == 0 && l.engine.busy() {
		c.wake(napping)
	}
	return impatient
}
