// Package work is the state of one call in flight: whether it has finished, its first error,
// and who waits for it.
package work

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Owner is the backend's side of a Work. Programs that use gompi have no need of it.
type Owner interface {
	// Drive advances the call on this thread until it finishes, stalls or has had patience.
	// It reports whether it only ran out of patience.
	Drive(patience time.Duration) bool
	// Cancel finishes the call with an error, and returns once its buffers are no longer in use.
	Cancel(cause error)
	// Order makes a CUDA stream wait for the call.
	Order(stream uintptr) error
	// Reported notes that the caller has been told of a failure.
	Reported()
}

// Result is how a call ended.
type Result struct {
	Err error
	// These describe the message of a receive or a probe.
	Source, Count, Tag, Claim int
}

// Work is a call in flight. Its methods are safe for concurrent use.
type Work struct {
	owner    Owner
	finished atomic.Bool
	waiters  atomic.Int32
	waited   atomic.Bool // A wait has ended since Awaited last looked.
	mu       sync.Mutex
	done     chan struct{} // It is made on demand, since most waits end without sleeping.
	result   Result
}

// slice is how long Wait drives a call between looks at its context.
const slice = 20 * time.Millisecond

// New makes an unfinished Work. It is for the backend.
func New(owner Owner) *Work { return &Work{owner: owner} }

// Finish ends w and wakes its waiters. Only the first result counts. It is for the backend.
func Finish(w *Work, result Result) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.finished.Load() {
		return
	}
	w.result = result
	w.finished.Store(true)
	if w.done != nil {
		close(w.done)
	}
}

// Awaited reports whether anyone has been in Wait or WaitFor since it was last called. It is for
// the backend.
func Awaited(w *Work) bool { return w.waited.Swap(false) || w.waiters.Load() > 0 }

func (w *Work) endWait() {
	w.waited.Store(true)
	w.waiters.Add(-1)
}

// Poll reports whether the call has finished, on the device too if it has device buffers.
func (w *Work) Poll() bool { return w.finished.Load() }

// Done is closed when the call has finished.
func (w *Work) Done() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.done == nil {
		w.done = make(chan struct{})
		if w.finished.Load() {
			close(w.done)
		}
	}
	return w.done
}

// Err is the call's error. It is nil while the call is in flight.
func (w *Work) Err() error {
	if !w.Poll() || w.result.Err == nil {
		return nil
	}
	w.owner.Reported()
	return w.result.Err
}

// Wait blocks until the call has finished and returns its error. If ctx ends first the call is
// cancelled, which aborts the group, so that the buffers are the caller's again either way.
// To wait a while and then go on, use WaitFor or Done.
func (w *Work) Wait(ctx context.Context) error {
	w.waiters.Add(1)
	defer w.endWait()
	for !w.Poll() {
		if ctx.Err() != nil {
			w.owner.Cancel(context.Cause(ctx))
			break
		}
		if !w.owner.Drive(slice) && !w.Poll() {
			select {
			case <-w.Done():
			case <-ctx.Done():
			}
		}
	}
	return w.Err()
}

// WaitFor blocks for at most about d and reports whether the call has finished. The call stays
// in flight if not. With no time at all it still does what needs no waiting, unlike Poll.
func (w *Work) WaitFor(d time.Duration) bool {
	if w.Poll() {
		return true
	}
	w.waiters.Add(1)
	defer w.endWait()
	began := time.Now()
	w.owner.Drive(d)
	if left := d - time.Since(began); left > 0 && !w.Poll() {
		timer := time.NewTimer(left)
		defer timer.Stop()
		select {
		case <-w.Done():
		case <-timer.C:
		}
	}
	return w.Poll()
}

// Order makes later work on a CUDA stream wait for a call on device buffers, without blocking
// the host. It returns the group's failure if there is one.
func (w *Work) Order(stream uintptr) error { return w.owner.Order(stream) }

// Withdraw ends a probe, or a receive into host memory, that no message has matched, and reports
// whether it did. Its error is then one of the class ErrAborted. Any other call just goes on.
func (w *Work) Withdraw() bool {
	owner, ok := w.owner.(interface{ Withdraw() bool })
	return ok && owner.Withdraw()
}

// Source is the rank that sent the message of a finished receive or probe.
func (w *Work) Source() int { return w.received().Source }

// Count is the number of elements that a finished receive got, or of bytes that a probe found.
func (w *Work) Count() int { return w.received().Count }

// Tag is the tag of the message of a finished receive or probe.
func (w *Work) Tag() int { return w.received().Tag }

// Claim is the tag with which one receive gets the message of a finished matched probe.
func (w *Work) Claim() int { return w.received().Claim }

func (w *Work) received() Result {
	if !w.Poll() {
		return Result{Source: -1}
	}
	return w.result
}
