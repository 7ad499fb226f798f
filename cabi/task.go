package main

// #include "shim.h"
import "C"

import (
	"context"
	"sync/atomic"
	"time"
)

// task runs something that blocks on peers, such as Init or Close, so that it can be waited for
// in slices and cancelled like a call.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error         // It is set before done is closed.
	group  atomic.Uint64 // The handle of the new group, until the caller takes it.
}

func startTask(body func(context.Context) (C.gompi_group, error)) *task {
	ctx, cancel := context.WithCancel(context.Background())
	t := &task{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		defer cancel()
		t.err = contain(func() error {
			id, err := body(ctx)
			t.group.Store(uint64(id))
			return err
		})
	}()
	return t
}

func (t *task) Poll() bool { return isClosed(t.done) }

func (t *task) WaitFor(d time.Duration) bool {
	select {
	case <-t.done:
	case <-time.After(d):
	}
	return t.Poll()
}

func (t *task) Wait(ctx context.Context) error {
	defer context.AfterFunc(ctx, t.cancel)()
	<-t.done
	return t.err
}

// closeUnclaimed closes the group that t makes, unless the caller has taken it.
func (t *task) closeUnclaimed() {
	<-t.done
	closeInBackground(t.group.Swap(0))
}
