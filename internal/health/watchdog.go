package health

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/control"
)

// Tick is how often the watchdog checks a group. Every check that would cost a call time is made
// then, so that no call has to read a clock.
const Tick = 100 * time.Millisecond

// idleTick replaces Tick while a group does nothing, since a program may hold hundreds. It still
// bounds how late the adjacent ranks hear of a call that finished without waiting.
const idleTick = 4 * Tick

// epoch aligns the ticks of all groups, so that an idle process wakes once for all of them.
var epoch = time.Now()

// watchdog is the state of the goroutine that makes a Monitor's periodic checks.
type watchdog struct {
	*Monitor
	last      time.Time // This is when it last checked.
	excused   time.Time // Nothing times out before this.
	inspected time.Time // This is when it last looked at the data connections.
	timedOut  bool
	alert     bool     // The last check found a reason to make the next one soon.
	told      []uint64 // For each VCI, the last call that the adjacent ranks have heard of.
}

// Start begins the periodic checks, once all neighbours have been added.
func (m *Monitor) Start() {
	w := &watchdog{Monitor: m, told: make([]uint64, len(m.cfg.VCIs))}
	m.cfg.Tasks.Go(w.run)
}

// Wake has the watchdog of an idle group check at every tick again.
func (m *Monitor) Wake() {
	select {
	case m.woken <- struct{}{}:
	default:
	}
}

func (w *watchdog) run() {
	timer := time.NewTimer(Tick)
	defer timer.Stop()
	for period := Tick; ; {
		var woken chan struct{}
		if period == idleTick {
			woken = w.woken
		}
		timer.Reset(period - time.Since(epoch)%period)
		select {
		case <-w.cfg.Tasks.Context().Done():
			return
		case <-woken:
			period = Tick
			continue
		case <-timer.C:
		}
		w.alert = false
		if w.Err() == nil {
			w.check(time.Now())
		}
		if period = Tick; w.cfg.Group.Tick() && !w.alert {
			period = idleTick
		}
	}
}

// check looks for ranks that have closed, calls that differ and calls that are overdue.
func (w *watchdog) check(now time.Time) {
	timeout := w.cfg.Group.Timeout()
	mayTimeOut, closedPeer := w.mayTimeOut(now, timeout), w.checkNeighbours()
	if err := w.CheckClosing(); err != nil {
		w.Raise(err)
	}
	var news []control.Progress
	var longestStall time.Duration
	for index, v := range w.cfg.VCIs {
		latest, stalled := v.Observe(now)
		if longestStall = max(longestStall, stalled); latest.Seq != w.told[index] {
			news = append(news, latest)
		}
		if err := v.CheckDevice(); err != nil {
			w.Raise(err)
		}
		issued, finished := v.Counts()
		if closedPeer >= 0 && stalled > 5*Tick && issued == finished {
			w.Raise(fault.New(fault.ErrPeerLost, "rank %d closed the group while rank %d waits in a replayed CUDA graph", closedPeer, w.cfg.Rank))
		}
		if mayTimeOut && stalled >= timeout {
			what := fmt.Sprintf("a replayed CUDA graph on VCI %d", index)
			if oldest, ok := v.LookUp(finished + 1); ok {
				what = fmt.Sprintf("call %d on VCI %d, %v", finished+1, index, &oldest.Signature)
			}
			w.timeOut(timeout, what, index, min(finished+1, issued))
		}
	}
	w.alert = w.alert || len(news) > 0
	w.tellAdjacent(news)
	if longestStall > leastStarvation/2 && now.Sub(w.inspected) > 2*Tick {
		w.inspected = now
		w.checkConnections(now)
	}
	if transfer := w.cfg.Group.OverdueTransfer(now); transfer != "" && mayTimeOut {
		w.timeOut(timeout, "its "+transfer, 0, 0)
	}
}

// mayTimeOut notes a check, and reports whether calls may time out in it. Time in which this
// process was stopped, as it is when a whole job is suspended, is not held against its peers.
func (w *watchdog) mayTimeOut(now time.Time, timeout time.Duration) bool {
	if gap := now.Sub(w.last); gap > 10*Tick && !w.last.IsZero() {
		w.excused = now.Add(min(gap, timeout))
	}
	w.last = now
	return now.After(w.excused)
}

// checkNeighbours finds those that have closed, and gives one of them, or -1.
func (w *watchdog) checkNeighbours() (closedPeer int) {
	var departed []int
	closedPeer, alone := -1, true
	w.neighbours.update(func() {
		for _, n := range w.neighbours.byRank {
			switch {
			case n.departed:
				closedPeer = n.rank
			case n.closed && !w.cfg.Connector.Connecting(n.rank): // A connection on its way may hold its last messages.
				n.departed, departed = true, append(departed, n.rank)
			}
			alone = alone && n.departed
			w.alert = w.alert || n.closed && !n.departed
		}
	})
	for _, rank := range departed {
		w.cfg.Group.PeerClosed(rank)
	}
	if alone {
		w.cfg.Group.NeighboursClosed()
	}
	return closedPeer
}

// tellAdjacent tells the two adjacent ranks of the latest calls. If any two ranks differ, so do
// two adjacent ones, also where no tile passes between them.
func (w *watchdog) tellAdjacent(news []control.Progress) {
	rank, size := w.cfg.Rank, w.cfg.Size
	if len(news) == 0 {
		return
	}
	sent := true
	for _, adjacent := range []int{(rank + 1) % size, (rank + size - 1) % size}[:min(size-1, 2)] {
		sent = w.neighbours.send(adjacent, &control.Message{Progress: news}) && sent
	}
	for _, latest := range news {
		if sent {
			w.told[latest.VCI] = latest.Seq
		}
	}
}

// timeOut fails the group, with what every rank is doing about call seq on a VCI.
func (w *watchdog) timeOut(timeout time.Duration, what string, vci int, seq uint64) {
	if w.timedOut {
		return
	}
	w.timedOut = true
	w.cfg.Tasks.Go(func() {
		// All ranks may time out at once. The low ones go first, so that not all ask all.
		if w.Survives(time.Duration(bits.Len(uint(w.cfg.Rank/listed))) * AskTime) {
			ranks, _ := w.DescribeRanks(AskTime, vci, seq)
			w.Fail(fault.New(fault.ErrTimeout, "rank %d timed out after %v in %s%s", w.cfg.Rank, timeout, what, ranks))
		}
	})
}
