package work

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// fake is a call that finishes after it has been driven some times, or with none only from outside.
type fake struct {
	work     *Work
	drives   atomic.Int32
	reported atomic.Bool
}

func start(drives int32) *fake {
	f := new(fake)
	f.work = New(f)
	f.drives.Store(drives)
	return f
}

func (f *fake) Drive(time.Duration) bool {
	left := f.drives.Add(-1)
	if left == 0 {
		Finish(f.work, Result{Source: 3, Count: 7})
	}
	return left > 0
}

func (f *fake) Cancel(cause error)  { Finish(f.work, Result{Err: cause}) }
func (f *fake) Order(uintptr) error { return nil }
func (f *fake) Reported()           { f.reported.Store(true) }

var errFirst = errors.New("first")

func TestWaitDrivesTheCall(t *testing.T) {
	f := start(5)
	if f.work.Poll() || f.work.Err() != nil || f.work.Source() != -1 {
		t.Error("a call in flight has a result")
	}
	if err := f.work.Wait(t.Context()); err != nil || f.work.Source() != 3 || f.work.Count() != 7 || f.reported.Load() {
		t.Errorf("got %v, from rank %d", err, f.work.Source())
	}
	<-f.work.Done()
}

func TestEveryWaiterGetsTheFirstResult(t *testing.T) {
	f := start(0)
	var waiters sync.WaitGroup
	for _, wait := range []func(){func() { _ = f.work.Wait(t.Context()) }, func() { <-f.work.Done() }, func() { f.work.WaitFor(time.Hour) }} {
		waiters.Go(func() {
			if wait(); !errors.Is(f.work.Err(), errFirst) {
				t.Errorf("got %v", f.work.Err())
			}
		})
	}
	time.Sleep(time.Millisecond)
	Finish(f.work, Result{Err: errFirst})
	Finish(f.work, Result{})
	if waiters.Wait(); !f.reported.Load() {
		t.Error("the owner was not told that the error is known")
	}
}

func TestTheEndOfAContextCancelsWithItsCause(t *testing.T) {
	for _, drives := range []int32{0, 1 << 30} { // asleep, and busy
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Millisecond, func() { cancel(errFirst) })
		if err := start(drives).work.Wait(ctx); !errors.Is(err, errFirst) {
			t.Errorf("got %v", err)
		}
	}
}

func TestAFinishedCallOutranksAnEndedContext(t *testing.T) {
	f := start(1)
	ctx, cancel := context.WithCancel(t.Context())
	if cancel(); !f.work.WaitFor(time.Hour) || f.work.Wait(ctx) != nil {
		t.Errorf("got %v", f.work.Err())
	}
}

func TestWaitForLeavesTheCallInFlight(t *testing.T) {
	if w := start(0).work; w.WaitFor(0) || w.WaitFor(time.Millisecond) || w.Poll() {
		t.Error("the call has ended")
	}
}
