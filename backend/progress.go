package backend

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/link"
)

// The states of the progress thread, from the lightest to the deepest.
const (
	awake = iota
	napping
	asleep
)

// What a GPU does can only be polled. Naps lengthen while nothing happens.
const (
	shortestNap = 20 * time.Microsecond
	longestNap  = 5 * time.Millisecond
)

// wake rouses the progress thread if it is in the given state or a deeper one.
func (c *communicator) wake(from int32) {
	if state := c.sleep.Load(); state >= from && c.sleep.CompareAndSwap(state, awake) {
		c.bell.Ring()
	}
}

// progress drives the lanes that no caller waits for, and watches the peers. It makes no CUDA call.
func (c *communicator) progress() {
	runtime.LockOSThread() // and never unlocked, so that the thread ends with the group
	wait, watch := waiter{pace: c.pace, limit: wakeSpin}, link.Watch{}
	lastMove, nextTick, drain := time.Now(), time.Now().Add(tick), false
	for !c.stopped.Load() {
		now := time.Now()
		if !now.Before(nextTick) {
			c.patrol(now)
			nextTick, drain = now.Add(tick), true
		}
		moved, eager := c.visitAll(drain)
		if drain = drain && moved; moved {
			lastMove, wait.limit = now, moveSpin
			wait.reset()
		}
		if moved || eager && wait.pause() {
			continue
		}
		watch.Fds, watch.Timeout = watch.Fds[:0], nextTick.Sub(now)
		if c.rest(&watch, now.Sub(lastMove)) {
			lastMove, drain, wait.limit = time.Now(), true, wakeSpin
			wait.reset()
		}
	}
}

func (c *communicator) unattended(l *lane) bool { return l.callers.Load() == 0 && l.engine.busy() }

func (c *communicator) visitAll(drain bool) (moved, eager bool) {
	for _, l := range c.lanes {
		if c.unattended(l) || drain && l == &c.transfers.lane {
			m, e := c.visit(l, drain)
			moved, eager = moved || m, eager || e
		}
	}
	return moved, eager
}

// rest sleeps until something may have happened, and reports whether anything woke it.
//
// It first says that it sleeps and then looks once more, while everyone else first makes work and
// then looks whether it sleeps. So no wake-up is lost.
func (c *communicator) rest(watch *link.Watch, idle time.Duration) (woken bool) {
	c.sleep.Store(asleep)
	defer c.sleep.Store(awake)
	untilTick := watch.Timeout
	watch.Add(int(c.bell), unix.POLLIN)
	for _, l := range c.lanes {
		if !c.unattended(l) {
			continue
		}
		l.drive.Lock()
		if !l.halted {
			l.engine.prepareSleep(watch)
		}
		l.drive.Unlock()
		if moved, _ := c.visit(l, false); moved {
			return true
		}
	}
	if watch.Timeout < untilTick {
		watch.Timeout = max(watch.Timeout, min(max(idle/8, shortestNap), longestNap))
		c.sleep.CompareAndSwap(asleep, napping)
	}
	if woken = watch.Sleep(); watch.Fds[0].Revents != 0 {
		c.bell.Silence()
	}
	return woken
}
