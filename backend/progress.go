package backend

import (
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/health"
	"github.com/gompi/gompi/internal/link"
)

// The states of the progress thread, from the lightest to the deepest.
const (
	awake   = iota
	napping // It polls a GPU now and then.
	asleep  // It waits for links, and looks again after a tick.
	idle    // No lane needs it, and only the bell wakes it.
)

// What a GPU does can only be polled. Naps lengthen while nothing happens.
const (
	shortestNap = 20 * time.Microsecond
	longestNap  = 5 * time.Millisecond
	idleSleep   = time.Hour
)

// wake rouses the progress thread if it is in the given state or a deeper one.
func (d *driver) wake(from int32) {
	for state := d.sleep.Load(); state >= from; state = d.sleep.Load() {
		if d.sleep.CompareAndSwap(state, awake) {
			d.bell.Ring()
			return
		}
	}
}

// stop ends the progress thread.
func (d *driver) stop() {
	d.stopped.Store(true)
	d.wake(napping)
}

// tick takes in messages that no receive waits for, so that their senders can go on. It also finds
// work that did not come from a call, such as a peer's close. It reports whether there is none.
func (d *driver) tick() (nothingToDo bool) {
	if moved, _ := d.visit(d.transfers, true); moved {
		d.drain.Store(true)
		d.wake(napping)
	} else if slices.ContainsFunc(d.lanes, (*lane).unattended) {
		d.wake(idle)
	}
	return d.sleep.Load() == idle && !slices.ContainsFunc(d.lanes, func(l *lane) bool { return l.engine.busy() })
}

// progress drives the lanes that no caller waits for. It makes no CUDA call.
func (d *driver) progress() {
	runtime.LockOSThread() // It is never unlocked, so that the thread ends with the group.
	wait, watch := waiter{pace: d.pace, limit: wakeSpin}, link.Watch{}
	lastMove, drain := time.Now(), false
	for !d.stopped.Load() {
		now := time.Now()
		drain = drain || d.drain.Load() && d.drain.Swap(false)
		moved, eager := d.visitAll(drain)
		if drain = drain && moved; moved {
			lastMove, wait.limit = now, moveSpin
			wait.reset()
		}
		if moved || eager && wait.pause() {
			continue
		}
		if d.rest(&watch, now.Sub(lastMove)) {
			d.health.Wake()
			lastMove, drain, wait.limit = time.Now(), true, wakeSpin
			wait.reset()
		}
	}
}

func (d *driver) visitAll(drain bool) (moved, eager bool) {
	for _, l := range d.lanes {
		if l.unattended() || drain && l == d.transfers {
			m, e := d.visit(l, drain)
			moved, eager = moved || m, eager || e
		}
	}
	return moved, eager
}

// rest sleeps until something may have happened, and reports whether anything woke it. quiet is
// how long nothing has moved.
//
// It first says that it sleeps and then looks once more, while everyone else first makes work and
// then looks whether it sleeps. So no wake-up is lost.
func (d *driver) rest(watch *link.Watch, quiet time.Duration) (woken bool) {
	d.sleep.Store(idle)
	defer d.sleep.Store(awake)
	watch.Fds, watch.Timeout = watch.Fds[:0], idleSleep
	watch.Add(int(d.bell), unix.POLLIN)
	for _, l := range d.lanes {
		if !l.unattended() {
			continue
		}
		watch.Within(health.Tick)
		l.drive.Lock()
		if !l.halted {
			l.engine.prepareSleep(watch)
		}
		l.drive.Unlock()
		if moved, _ := d.visit(l, false); moved {
			return true
		}
	}
	if d.stopped.Load() {
		return false
	}
	if watch.Timeout == health.Tick {
		d.sleep.CompareAndSwap(idle, asleep)
	} else if watch.Timeout < health.Tick {
		watch.Timeout = max(watch.Timeout, min(max(quiet/8, shortestNap), longestNap))
		d.sleep.CompareAndSwap(idle, napping)
	}
	if woken = watch.Sleep(); watch.Fds[0].Revents != 0 {
		d.bell.Silence()
	}
	return woken
}
