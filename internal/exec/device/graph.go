package device

import (
	"errors"
	"math"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec"
	"github.com/gompi/gompi/internal/exec/device/gpu"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/nvidia/cuda"
)

// captureWait is how long a VCI's first call waits for the other ranks if it is being captured,
// since every replay takes the path that the capture has found.
const captureWait = 10 * time.Second

// captured is the exec.Path of calls that go into a CUDA graph. They leave the VCI nothing to wait for.
type captured struct{}

func (captured) ID() exec.PathID                                 { return exec.Captured }
func (captured) Advance(*exec.Collective) (bool, bool, error)    { return false, true, nil }
func (captured) PrepareSleep(*exec.Collective, *link.Watch) bool { return false }
func (captured) FinishedAlone(*exec.Collective) bool             { return true }

// graphs is what a queue keeps for CUDA graphs.
type graphs struct {
	holders *cuda.Holders // It is nil until the first capture.
	event   uintptr       // It follows the last captured call,
	last    gpu.Stream    // which was on this stream.
}

func (q *Queue) prepareCapture(c *call.Call) (err error) {
	switch {
	case c.OnHost():
		err = errors.New("one of its buffers is in host memory")
	case q.replays != nil:
		path := exec.Path(q.staged)
		if q.hierarchical.Suits(c) && q.takesHierarchical(c, math.MaxUint64) {
			path = q.hierarchical
		}
		q.replays.add(c, path, !q.graphs.anyAlive())
	case q.direct == nil:
		return ErrNeedsReplayQueue
	default:
		if err = q.direct.Connect(captureWait, math.MaxUint64); err == nil {
			err = q.direct.Prepare(c, q.stream)
		}
	}
	if err != nil {
		return fault.Argumentf("%v cannot be captured in a CUDA graph: %w", c.Kind, err)
	}
	if q.graphs.holders == nil {
		if q.graphs.event, err = q.lane.GPU.NewEvent(); err != nil {
			return err
		}
		q.graphs.holders = cuda.NewHolders()
	}
	return nil
}

// capture adds the prepared call to the graph, after the VCI's earlier calls in it.
func (q *Queue) capture(seq, hash uint64) (err error) {
	g := q.lane.GPU
	if q.stream.Capture != q.graphs.last.Capture {
		err = g.KeepForGraph(q.stream.Handle, q.graphs.holders)
	} else {
		err = q.graphs.order(g, q.stream)
	}
	if err == nil && q.replays != nil {
		err = q.enqueueReplayed()
	} else if err == nil {
		err = q.direct.Enqueue(q.stream.Handle, 0, seq, hash)
	}
	if err != nil {
		return err
	}
	q.graphs.last = q.stream
	return g.Record(q.stream.Handle, q.graphs.event)
}

// order makes a stream wait for the last captured call, if it is part of the same capture.
func (gs *graphs) order(g *gpu.GPU, stream gpu.Stream) error {
	if stream.Capture != gs.last.Capture || stream.Handle == gs.last.Handle {
		return nil
	}
	return g.WaitEvent(stream.Handle, gs.event)
}

func (gs *graphs) anyAlive() bool { return gs.holders != nil && gs.holders.Count() > 0 }

func (gs *graphs) release(g *gpu.GPU) error {
	if gs.holders == nil {
		return nil
	}
	gs.holders.Free()
	return g.DestroyEvent(gs.event)
}

// ReplayWait is zero unless a replayed call is waiting for a peer, and differs for each wait.
func (q *Queue) ReplayWait() uint32 { return q.copier.Signals.ReplayWait.Load() }

// OddBlock reports a block of an uneven all_to_all whose sender gave it another length, in bytes.
func (q *Queue) OddBlock() (sender, sent, expected int, found bool) {
	if q.direct == nil {
		return 0, 0, 0, false
	}
	return q.direct.OddBlock()
}
