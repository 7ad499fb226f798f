package health

import (
	"errors"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/observe/record"
)

// closingDepth is how many of each VCI's calls a closing rank shows its neighbours.
const closingDepth = 32

// AnnounceClosing tells the neighbours that this rank will make no more calls.
func (m *Monitor) AnnounceClosing() {
	last := m.cfg.Group.Record(closingDepth)
	m.neighbours.tell(&control.Message{Closing: &last})
}

// Close halts a group that is still at work with refusal. If the group has failed, Close gives
// the failure, provided that the caller needs to hear of it.
func (m *Monitor) Close(refusal error) error {
	m.failing.Lock()
	defer m.failing.Unlock()
	failure := m.Err()
	if failure == nil {
		m.halt(refusal)
	} else if !m.owesReport(failure) {
		return nil
	}
	return failure
}

// owesReport needs failing.
func (m *Monitor) owesReport(failure error) bool {
	switch {
	case m.aborted:
		return false
	case m.failedAStream.Load():
		return true // The stream has gone on with undefined data, whoever else was told.
	case m.reported.Load():
		return false
	}
	// The loss of a rank that no call needed has harmed nothing.
	return m.failedACall.Load() || !errors.Is(failure, fault.ErrPeerLost)
}

// Disconnect closes the control channels. It says goodbye after a failure too, or a shrink would
// take this rank for dead.
func (m *Monitor) Disconnect() error {
	m.neighbours.tell(&control.Message{Closed: true})
	return m.neighbours.close()
}

// CheckClosing finds a call that a closing neighbour made differently, or will never make.
func (m *Monitor) CheckClosing() error {
	for _, theirs := range m.neighbours.closingRecords() {
		if err := m.checkLastRecord(theirs); err != nil {
			return err
		}
	}
	return nil
}

func (m *Monitor) checkLastRecord(theirs *record.Rank) error {
	if err := m.compare(theirs.Rank, theirs); err != nil {
		return err
	}
	for index, v := range m.cfg.VCIs {
		made := findVCI(theirs, index).Issued
		if issued, finished := v.Counts(); issued > made && finished >= made {
			seq := max(made+1, issued-min(issued, HistoryDepth/2))
			next, _ := v.LookUp(seq)
			return fault.New(fault.ErrPeerLost, "rank %d closed the group after %d calls on VCI %d, but rank %d made call %d, %v",
				theirs.Rank, made, index, m.cfg.Rank, seq, &next.Signature)
		}
	}
	return nil
}

// findVCI gives a rank's record of a VCI, which is empty if it has not used it.
func findVCI(r *record.Rank, index int) record.VCI {
	for _, v := range r.VCIs {
		if v.Index == index {
			return v
		}
	}
	return record.VCI{}
}
