package backend

import (
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/health"
	"github.com/gompi/gompi/internal/link/shm"
)

// driver runs a group's lanes: on the threads of callers that wait (here), and otherwise on the
// progress thread (progress.go).
type driver struct {
	rank      int
	lanes     []*lane // The VCIs, and then the send/recv lane.
	transfers *lane
	health    *health.Monitor
	pace      pace
	bell      shm.Bell

	sleep   atomic.Int32 // The state of the progress thread.
	drain   atomic.Bool  // The progress thread is to read the links from which nothing is expected.
	stopped atomic.Bool
}

func (d *driver) init(c *communicator) {
	for _, v := range c.vcis {
		d.lanes = append(d.lanes, &v.lane)
	}
	d.lanes, d.transfers = append(d.lanes, &c.transfers.lane), &c.transfers.lane
	d.rank, d.health, d.pace = c.rank, &c.health, choosePace(c.node, c.topology.Hosts(), runtime.NumCPU())
}

// visit advances a lane once, unless another thread is driving it or waits to.
func (d *driver) visit(l *lane, drain bool) (moved, eager bool) {
	if l.wanted.Load() > 0 || !l.drive.TryLock() {
		return false, true
	}
	defer d.leave(l, debug.SetPanicOnFault(true))
	if l.halted {
		return false, false
	}
	moved, eager, err := l.engine.advance(drain)
	if err != nil {
		l.halted = true
		d.health.Raise(err)
	}
	return moved, eager
}

// leave ends a visit. A fault on a caller's buffer fails the group, and not the whole process.
func (d *driver) leave(l *lane, panicOnFault bool) {
	debug.SetPanicOnFault(panicOnFault)
	if bug := recover(); bug != nil {
		l.halted = true
		d.health.Raise(d.panicError(bug))
	}
	l.drive.Unlock()
}

func (d *driver) panicError(bug any) error {
	if access, ok := bug.(interface{ Addr() uintptr }); ok {
		return fault.New(fault.ErrSystem, "rank %d faulted at address %#x: a buffer is read-only, too short or no longer mapped", d.rank, access.Addr())
	}
	return fault.New(fault.ErrSystem, "internal error on rank %d, please report it: %v\n%s", d.rank, bug, debug.Stack())
}

// driveUntil runs a lane on the caller's thread, which saves waking another. It gives up when the
// lane stalls or after patience, and reports whether it was the latter.
func (d *driver) driveUntil(l *lane, patience time.Duration, finished func() bool) (impatient bool) {
	l.callers.Add(1)
	wait := waiter{pace: d.pace, limit: moveSpin}
	var began time.Time
	for !finished() {
		if moved, _ := d.visit(l, false); !moved {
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
		d.wake(napping)
	}
	return impatient
}

// halt ends every call with err, and keeps the lanes from being driven again.
func (d *driver) halt(err error) {
	for _, l := range d.lanes {
		l.drive.Lock()
		l.halted = true
		l.engine.fail(err)
		l.drive.Unlock()
	}
}
