package main

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"time"

	"github.com/gompi/gompi/cabi/internal/handle"
	"github.com/gompi/gompi/pg"
)

// waitable is what a gompi_work stands for: a *pg.Work or a *task.
type waitable interface {
	Poll() bool
	WaitFor(time.Duration) bool
	Wait(context.Context) error
}

var (
	works      = handle.Table[waitable]{Kind: 'W'}
	errPending = errors.New("gompi: the work has not finished")
)

func addWork(w waitable, result *C.gompi_work) error {
	if *result = C.gompi_work(works.Add(w)); *result == 0 {
		_ = cancel(w)
		return refuse(C.GOMPI_ERR_SYSTEM, "%d works have not been freed; each needs gompi_work_free", handle.Capacity)
	}
	return nil
}

func cancel(w waitable) error {
	ctx, stop := context.WithCancel(context.Background())
	stop()
	return w.Wait(ctx)
}

func noWork(id C.gompi_work) error {
	if works.Owns(uint64(id)) {
		return refuse(C.GOMPI_ERR_HANDLE, "the work was freed (handle %#x is stale)", id)
	}
	return refuse(C.GOMPI_ERR_HANDLE, "%#x is not the handle of a work", id)
}

// withWork runs body on a work of type T.
func withWork[T waitable](id C.gompi_work, body func(T) error) C.int {
	return answer(func() error {
		found, ok := works.Get(uint64(id))
		if !ok {
			return noWork(id)
		}
		w, ok := found.(T)
		if !ok {
			return refuse(C.GOMPI_ERR_HANDLE, "work %#x is not from a function that has this kind of result", id)
		}
		return body(w)
	})
}

// outcome returns the result of w, or errPending if it has not finished.
func outcome(w waitable) error {
	if !w.Poll() {
		return errPending
	}
	return w.Wait(context.Background())
}

//export gompiWorkWait
func gompiWorkWait(id C.gompi_work) C.int {
	return withWork(id, func(w waitable) error { return w.Wait(context.Background()) })
}

//export gompiWorkWaitFor
func gompiWorkWaitFor(id C.gompi_work, milliseconds C.int32_t) C.int {
	return withWork(id, func(w waitable) error {
		w.WaitFor(time.Duration(max(milliseconds, 0)) * time.Millisecond)
		return outcome(w)
	})
}

//export gompiWorkPoll
func gompiWorkPoll(id C.gompi_work) C.int {
	return withWork(id, func(w waitable) error {
		if !w.Poll() {
			return errPending
		}
		return nil
	})
}

//export gompiWorkCancel
func gompiWorkCancel(id C.gompi_work) C.int { return withWork(id, cancel) }

//export gompiWorkOrder
func gompiWorkOrder(id C.gompi_work, stream C.uintptr_t) C.int {
	return withWork(id, func(w *pg.Work) error { return w.Order(pg.Stream(stream)) })
}

//export gompiWorkWithdraw
func gompiWorkWithdraw(id C.gompi_work, withdrawn *C.int32_t) C.int {
	return withWork(id, func(w *pg.Work) error {
		err := give("withdrawn", withdrawn, 0)
		if err == nil && w.Withdraw() {
			*withdrawn = 1
		}
		return err
	})
}

// describe gives one number of a finished work's message.
func describe[T C.int32_t | C.int64_t](id C.gompi_work, name string, result *T, get func(*pg.Work) int) C.int {
	return withWork(id, func(w *pg.Work) error {
		if err := outcome(w); err != nil {
			return err
		}
		return give(name, result, T(get(w)))
	})
}

//export gompiWorkSource
func gompiWorkSource(id C.gompi_work, rank *C.int32_t) C.int {
	return describe(id, "rank", rank, (*pg.Work).Source)
}

//export gompiWorkCount
func gompiWorkCount(id C.gompi_work, count *C.int64_t) C.int {
	return describe(id, "count", count, (*pg.Work).Count)
}

//export gompiWorkTag
func gompiWorkTag(id C.gompi_work, tag *C.int32_t) C.int {
	return describe(id, "tag", tag, (*pg.Work).Tag)
}

//export gompiWorkClaim
func gompiWorkClaim(id C.gompi_work, tag *C.int32_t) C.int {
	return describe(id, "tag", tag, (*pg.Work).Claim)
}

//export gompiWorkGroup
func gompiWorkGroup(id C.gompi_work, result *C.gompi_group) C.int {
	return withWork(id, func(t *task) error {
		if err := give("group", result, 0); err != nil {
			return err
		}
		if err := outcome(t); err != nil {
			return err
		}
		*result = C.gompi_group(t.group.Swap(0))
		return nil
	})
}

//export gompiWorkFree
func gompiWorkFree(id C.gompi_work) C.int {
	return answer(func() error {
		w, ok := works.Remove(uint64(id))
		if !ok {
			return noWork(id)
		}
		if t, ok := w.(*task); ok {
			go t.closeUnclaimed()
		}
		return nil
	})
}
