package backend

import (
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/fault"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/fabric"
	"github.com/gompi/gompi/internal/mesh"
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

// How long a thread polls a lane that does not move before it sleeps. In the midst of a call that
// must outlast a peer's waking, or the two would sleep by turns at every tile.
const (
	moveSpin = time.Millisecond
	wakeSpin = 200 * time.Microsecond // of a progress thread that was woken and has found nothing yet
)

// pace is how a thread polls.
type pace struct {
	spins int // before it starts to yield its core
	// goroutines yields to other goroutines too, which costs a thread that came from C dearly, but
	// is needed where they are other ranks.
	goroutines bool
}

func choosePace(node *mesh.Node, cores int) pace {
	here, neighbours, p := node.Member(node.Rank()), 0, pace{spins: 256}
	for rank := range node.Size() {
		member := node.Member(rank)
		if member.Hostname == here.Hostname {
			neighbours++
		}
		p.goroutines = p.goroutines || member.SameProcess && rank != node.Rank()
	}
	// A rank that is bound to one core cannot tell how many the others have, so it assumes their own.
	if neighbours > cores && cores > 1 {
		p.spins = 8 // the rank that is awaited may need this very core
	}
	return p
}

// waiter paces one thread's polls.
type waiter struct {
	pace
	limit time.Duration
	polls int
	since time.Time
}

func (w *waiter) reset() { w.polls = 0 }

// pause follows a fruitless poll, and reports whether another is worth it.
func (w *waiter) pause() bool {
	if w.polls++; w.polls <= w.spins {
		return true
	}
	if w.polls == w.spins+1 {
		w.since = time.Now()
	}
	if w.goroutines {
		runtime.Gosched()
	}
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	return time.Since(w.since) < w.limit
}
