package health

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/control"
)

// Grace passes between the loss of a rank and the group's failure. Calls to which that rank had
// done its part can finish in it, and a better reason can arrive from whoever knows one.
const Grace = 200 * time.Millisecond

// newsTime is how long the news of a death may take to reach a rank that is not the dead one's
// neighbour. It passes through several ranks, each of which may have to wait for a core.
const newsTime = time.Second

// Err is why the group takes no more calls, or nil. It shows a failure a moment before the lanes
// are halted, so they look here too before they begin a call.
func (m *Monitor) Err() error {
	if failure := m.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Halted is closed once a failure or Close has ended every call.
func (m *Monitor) Halted() <-chan struct{} { return m.halted }

// NoteReported notes that the caller is being told of the failure, so that neither the log nor
// Close need repeat it.
func (m *Monitor) NoteReported() { m.reported.Store(true) }

// NoteFailedCall notes that the failure has ended a call.
func (m *Monitor) NoteFailedCall(onDevice bool) {
	if m.failedACall.Store(true); onDevice {
		m.failedAStream.Store(true)
	}
}

// Raise fails the group soon, once the cause has been looked into. The caller may hold any of the
// group's locks.
func (m *Monitor) Raise(err error) {
	m.cfg.Tasks.Go(func() {
		if d, ok := errors.AsType[Disagreement](err); ok {
			err = m.diagnose(d)
		} else if errors.Is(err, fault.ErrPeerLost) {
			cause, survives := m.AwaitCauseOfLoss()
			if !survives {
				return
			}
			err = cmp.Or(cause, err)
		}
		m.Fail(err)
	})
}

// AwaitCauseOfLoss waits for Grace, and then gives the death or the close behind a broken link.
// If this rank knows of none, it waits up to newsTime for the news from those that do. It also
// reports whether the group is still at work, which it is not once such news has come.
func (m *Monitor) AwaitCauseOfLoss() (cause error, survives bool) {
	for waited := time.Duration(0); cause == nil && waited < newsTime; waited += Grace {
		if !m.Survives(Grace) {
			return nil, false
		}
		cause = cmp.Or(m.neighbours.firstLoss(), m.CheckClosing())
	}
	return cause, true
}

// Survives waits for d, and reports whether the group is still at work.
func (m *Monitor) Survives(d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-m.halted:
	case <-m.cfg.Tasks.Context().Done():
	}
	return false
}

// Abort fails the group at the caller's wish, which is no news to log or to report again.
func (m *Monitor) Abort(err error) {
	m.NoteReported()
	m.failing.Lock()
	m.aborted = m.aborted || m.Err() == nil
	m.failing.Unlock()
	m.Fail(err)
}

// FailAndReport is Fail for a caller that is about to return the group's failure, which it gives.
func (m *Monitor) FailAndReport(err error) error {
	m.NoteReported()
	m.Fail(err)
	return m.Err()
}

// Fail ends the group with err, unless it has failed already. When it returns, the group has been
// halted. The caller must hold no lock that Group.Halt takes.
func (m *Monitor) Fail(err error) {
	m.failing.Lock()
	defer m.failing.Unlock()
	if m.Err() != nil {
		return
	}
	// The neighbours hear first, since this process may exit as soon as its caller knows.
	m.neighbours.announce(control.NewFailure(err))
	if err = fault.Renumbered(err, m.cfg.JobRanks); !m.reported.Load() {
		m.cfg.Log.Error("the group has failed", "cause", strings.TrimPrefix(err.Error(), "gompi: "))
	}
	m.halt(err)
}

// halt needs failing.
func (m *Monitor) halt(err error) {
	m.failure.Store(&err)
	m.cfg.Group.Halt(err)
	close(m.halted)
}

// lose fails the group because a rank is dead or cut off, unless that is known already.
func (m *Monitor) lose(rank int, how string, cut bool) {
	member := m.cfg.Node.Member(m.cfg.Members[rank])
	who := fmt.Sprintf("pid %d on %s", member.PID, member.Hostname)
	if number := m.cfg.JobRanks[rank]; number != rank {
		who += fmt.Sprintf(", rank %d of the job", number)
	}
	if err := fault.New(fault.ErrPeerLost, "rank %d (%s) %s", rank, who, how); m.neighbours.noteLoss(rank, err, cut) {
		m.Raise(err)
	}
}
