package backend

import (
	"time"

	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/health"
)

// stallState says since when a VCI has been waiting without progress.
type stallState struct {
	position position
	since    time.Time // It is zero while the VCI has nothing to do.
}

// position changes whenever a VCI makes progress.
type position struct {
	finished, moves uint64
	replayWait      uint32
}

// Counts implements health.VCI.
func (v *vci) Counts() (issued, finished uint64) { return v.issued.Load(), v.finished.Load() }

// Observe implements health.VCI.
func (v *vci) Observe(now time.Time) (latest control.Progress, stalled time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	latest = control.Progress{VCI: v.index, Seq: v.issued.Load(), Hash: v.hash}
	at := position{finished: v.finished.Load(), moves: v.moves.Load()}
	if queue := v.queue.Load(); queue != nil {
		at.replayWait = queue.ReplayWait()
	}
	if !v.busy() && at.replayWait == 0 {
		v.stall.since = time.Time{}
		return latest, 0
	}
	if at != v.stall.position || v.stall.since.IsZero() {
		v.stall = stallState{at, now}
	}
	return latest, now.Sub(v.stall.since)
}

// LookUp implements health.VCI.
func (v *vci) LookUp(seq uint64) (health.Call, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.find(seq)
}

// find is LookUp for a caller that holds mu.
func (v *vci) find(seq uint64) (health.Call, bool) {
	switch issued, finished := v.issued.Load(), v.finished.Load(); {
	case seq == 0 || seq > issued:
	case issued-seq < health.HistoryDepth:
		return v.history[seq%health.HistoryDepth], true
	case seq > finished:
		op := v.pending.Items()[seq-finished-1]
		return health.Call{Signature: op.Signature, Hash: op.Hash}, true
	}
	return health.Call{}, false
}
