package backend

import (
	"sync/atomic"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/exec"
	"github.com/gompi/gompi/internal/exec/device/sendrecv"
	"github.com/gompi/gompi/internal/exec/p2p"
	"github.com/gompi/gompi/internal/health"
	"github.com/gompi/gompi/work"
)

// cancelAskTime is how long a cancelled call asks who was missing. It must still return within a second.
const cancelAskTime = 300 * time.Millisecond

// owner is what the two kinds of work.Owner share.
type owner struct {
	c    *communicator
	lane *lane
	work *work.Work
	// stalled is set once a caller has spun in vain. Later waits sleep at once, so that a wait in
	// slices costs no more than one.
	stalled atomic.Bool
}

func (o *owner) init(c *communicator, l *lane, whole work.Owner) *owner {
	o.c, o.lane, o.work = c, l, work.New(whole)
	return o
}

func (o *owner) Drive(patience time.Duration) bool {
	if patience <= 0 {
		// A caller that polls should not depend on when the progress thread gets a core.
		if moved, _ := o.c.driver.visit(o.lane, false); moved && o.lane.unattended() {
			o.c.driver.wake(napping)
		}
		return false
	} else if o.stalled.Load() {
		return false
	}
	impatient := o.c.driver.driveUntil(o.lane, patience, o.work.Poll)
	o.stalled.Store(!impatient)
	return impatient
}

func (o *owner) Reported() {
	if o.c.health.Err() != nil {
		o.c.health.NoteReported()
	}
}

type collective struct {
	owner
	vci   *vci
	seq   uint64
	route exec.Route
}

func (o *collective) Cancel(cause error) {
	// A caller's own deadline is a timeout too, and is best explained by who was missing.
	var missing string
	if o.c.driver.visit(o.lane, false); !o.work.Poll() && o.c.size <= health.AskAtOnce {
		if text, anyAbsent := o.c.health.DescribeRanks(cancelAskTime, o.vci.index, o.seq); anyAbsent {
			missing = text
		}
	}
	if !o.work.Poll() {
		o.c.health.Abort(fault.New(fault.ErrAborted, "rank %d cancelled call %d on VCI %d: %w%s", o.c.rank, o.seq, o.vci.index, cause, missing))
	}
}

func (o *collective) Order(stream uintptr) error { return o.vci.order(stream, o.seq, &o.route) }

type transfer struct {
	owner
	*p2p.Transfer
	captured *sendrecv.Captured // It takes the place of the Transfer in a CUDA graph.
}

func (o *transfer) Cancel(cause error) {
	err := fault.New(fault.ErrAborted, "rank %d cancelled its %v: %w", o.c.rank, o.Transfer, cause)
	o.c.transfers.with(func(e *p2p.Engine) { e.Withdraw(o.Transfer, err) })
	if !o.work.Poll() {
		o.c.health.Abort(err)
	}
}

func (o *transfer) Withdraw() (withdrawn bool) {
	if o.work.Poll() { // A captured one has no Transfer.
		return false
	}
	err := fault.New(fault.ErrAborted, "rank %d withdrew its %v", o.c.rank, o.Transfer)
	o.c.transfers.with(func(e *p2p.Engine) { withdrawn = e.Withdraw(o.Transfer, err) })
	return withdrawn
}

func (o *transfer) Order(stream uintptr) error {
	l := o.c.transfers
	l.enqueue.Lock()
	defer l.enqueue.Unlock()
	if err := o.c.health.Err(); o.captured != nil {
		return l.orderCaptured(stream, *o.captured)
	} else if o.work.Poll() {
		return o.work.Err()
	} else if err != nil || !o.OnDevice() {
		return err
	}
	if _, err := o.c.device.gpu.Load().Inspect(stream); err != nil {
		return err
	}
	return l.order(stream, o.Transfer)
}
