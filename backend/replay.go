package backend

import (
	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec"
	"github.com/gompi/gompi/internal/exec/device"
)

// A group whose collectives on CUDA buffers are always staged has one more VCI than its user sees.
// Captured calls go to that VCI's queue, and the progress thread runs them there when a graph replays
// them. Its enqueue lock is taken after that of the VCI on which the call is made.

// routeReplayed is route for a call that another VCI has found to be captured. It needs enqueue.
func (v *vci) routeReplayed(request *call.Call, route *exec.Route) (*device.Queue, error) {
	if err := v.admitNow(); err != nil {
		return nil, err
	}
	queue, err := v.route(request, route)
	if err == nil {
		v.polled.Store(true)
	}
	return queue, err
}

// takeReplay queues the call that a graph has begun to replay, if there is one. It needs drive.
func (v *vci) takeReplay() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.refusal != nil {
		return // Closing releases the stream.
	}
	if c, route := v.queue.Load().NextReplay(); c != nil {
		v.push(c, route, nil)
	}
}

// CheckDevice implements health.VCI. It finds the failures that belong to no call in the queue, and
// lets the progress thread rest once no graph is left that could need it.
func (v *vci) CheckDevice() error {
	if queue := v.queue.Load(); queue != nil && !v.busy() {
		if sender, sent, expected, found := queue.OddBlock(); found {
			return fault.New(fault.ErrMismatch, "in a replayed all_to_all, rank %d sends %d bytes to rank %d, which expects %d", sender, sent, v.c.rank, expected)
		}
		if v.polled.Load() && v.enqueue.TryLock() {
			v.polled.Store(queue.HasGraphs())
			v.enqueue.Unlock()
		}
	}
	if v.index > 0 {
		return nil
	}
	return v.c.device.failure(v.c.rank)
}
