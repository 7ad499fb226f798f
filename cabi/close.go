package main

// #include "shim.h"
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gompi/gompi/internal/observe/record"
)

// An exiting process waits this long for its groups to close, before and after it aborts them.
const (
	exitPatience  = 5 * time.Second
	abortPatience = time.Second
)

// closing lets one caller close a group and others wait for that. The handle stays live
// meanwhile, so that gompi_abort can end a close that waits for a peer.
type closing struct {
	claimed atomic.Bool
	closed  chan struct{}
	err     error // It is set before closed is closed.
}

func (c *closing) claim() bool { return c.claimed.CompareAndSwap(false, true) }

// finishClose closes the group. Only the caller whose claim succeeded may call it.
func (g *group) finishClose(id uint64) {
	g.err = contain(g.Close)
	groups.Remove(id)
	close(g.closed)
}

// closeInBackground starts to close a group, unless it is already being closed.
func closeInBackground(id uint64) {
	if g, ok := groups.Get(id); ok && g.claim() {
		go g.finishClose(id)
	}
}

//export gompiClose
func gompiClose(id C.gompi_group, work *C.gompi_work) C.int {
	return withGroup(id, func(g *group) error {
		if !g.claim() {
			return refuse(C.GOMPI_ERR_CLOSED, "rank %d: the group is already being closed", g.Rank())
		}
		if work == nil {
			g.finishClose(uint64(id))
			return g.err
		}
		return addWork(startTask(func(ctx context.Context) (C.gompi_group, error) {
			defer context.AfterFunc(ctx, g.Abort)()
			g.finishClose(uint64(id))
			return 0, g.err
		}), work)
	})
}

//export gompiCloseAll
func gompiCloseAll() C.int {
	return answer(func() error {
		open := groups.Live()
		for id := range open {
			closeInBackground(id)
		}
		err := awaitClosed(open, exitPatience)
		for id, g := range open {
			fmt.Fprintf(os.Stderr, "gompi: rank %d: aborting a group whose calls were still unfinished %v after it was closed\n", g.Rank(), exitPatience)
			groups.Remove(id) // Otherwise a second exit handler would wait for it again.
			go g.Abort()
		}
		if len(open) > 0 {
			err = refuse(C.GOMPI_ERR_ABORTED, "%d groups did not close within %v and were aborted", len(open), exitPatience)
		}
		_ = awaitClosed(open, abortPatience)
		return err
	})
}

// gompiFinishCalls gives the collectives and sends in flight time to finish, and leaves their groups
// open. Like Close, it does not wait for a receive that no peer has matched.
//
//export gompiFinishCalls
func gompiFinishCalls() C.int {
	return answer(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), exitPatience)
		defer cancel()
		// Status takes locks, which must not hold up an exit if another thread keeps one.
		go func() {
			defer cancel()
			for _, g := range groups.Live() {
				for ctx.Err() == nil && g.Err() == nil && isBusy(g.Status()) {
					time.Sleep(time.Millisecond)
				}
			}
		}()
		<-ctx.Done()
		return nil
	})
}

func isBusy(status record.Rank) bool {
	return slices.ContainsFunc(status.VCIs, func(v record.VCI) bool { return v.Finished < v.Issued }) ||
		slices.ContainsFunc(status.Transfers, func(t record.Transfer) bool { return t.Send })
}

// awaitClosed deletes from open the groups that close in time, and gives an error of theirs.
func awaitClosed(open map[uint64]*group, patience time.Duration) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for id, g := range open {
		select {
		case <-g.closed:
		case <-ctx.Done():
		}
		if isClosed(g.closed) {
			err = cmp.Or(err, g.err)
			delete(open, id)
		}
	}
	return err
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
