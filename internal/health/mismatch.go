package health

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/observe/record"
)

// Disagreement says that a peer's calls on a VCI differ from this rank's, in call Seq or earlier.
// Raise turns it into an error that shows both ranks' calls.
type Disagreement struct {
	Peer, VCI int
	Seq       uint64
}

func (d Disagreement) Error() string { return fmt.Sprintf("rank %d made other calls", d.Peer) }

// diagnose finds the first call in which two ranks differ.
func (m *Monitor) diagnose(d Disagreement) error {
	// Only a rank that is stopped or starved of CPU needs so long.
	ctx, cancel := context.WithTimeout(m.cfg.Tasks.Context(), 3*AskTime)
	defer cancel()
	if theirs, err := m.ask(ctx, d.Peer); err == nil {
		if err = m.compare(d.Peer, &theirs); err != nil {
			return err
		}
	}
	mine, _ := m.cfg.VCIs[d.VCI].LookUp(d.Seq)
	return fault.New(fault.ErrMismatch, "ranks disagree in or before call %d on VCI %d: rank %d called %v, and rank %d did not say what it called",
		d.Seq, d.VCI, m.cfg.Rank, &mine.Signature, d.Peer)
}

// ask fetches a peer's record, or gives the one that it left when it closed.
func (m *Monitor) ask(ctx context.Context, peer int) (record.Rank, error) {
	r, err := m.cfg.Connector.Ask(ctx, peer)
	if err == nil {
		return r, nil
	}
	if ctx.Err() == nil {
		m.Survives(Grace) // Its last record may be on its way.
	}
	for _, last := range m.neighbours.closingRecords() {
		if last.Rank == peer {
			return *last, nil
		}
	}
	return r, err
}

// compare gives an error if a peer's record has a call that this rank made differently.
func (m *Monitor) compare(peer int, theirs *record.Rank) error {
	rank := m.cfg.Rank
	for index, v := range m.cfg.VCIs {
		for _, call := range findVCI(theirs, index).Last {
			mine, ok := v.LookUp(call.Seq)
			if !ok || mine.Hash == call.Chain {
				continue
			}
			if mine.String() == call.Text {
				return fault.New(fault.ErrMismatch, "ranks %d and %d disagree in some call before call %d on VCI %d, which is as far back as they remember", rank, peer, call.Seq, index)
			}
			sides := []string{fmt.Sprintf("rank %d called %v", rank, &mine.Signature), fmt.Sprintf("rank %d called %s", peer, call.Text)}
			if peer < rank {
				slices.Reverse(sides)
			}
			return fault.New(fault.ErrMismatch, "ranks disagree in call %d on VCI %d: %s", call.Seq, index, strings.Join(sides, ", but "))
		}
	}
	return nil
}
