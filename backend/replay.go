package backend

import (
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec"
	"github.com/gompi/gompi/internal/exec/device"
	"github.com/gompi/gompi/internal/exec/device/gpu"
	"github.com/gompi/gompi/internal/exec/device/sendrecv"
	"github.com/gompi/gompi/internal/planning/plan"
	"github.com/gompi/gompi/work"
)

// A group whose collectives on CUDA buffers need a host thread has one more VCI than its user sees.
// Captured calls go to that VCI's queue, and the progress thread runs them there when a graph replays
// them. Its enqueue lock is taken after that of the VCI on which the call is made.
//
// Replayed sends and receives need no lane of their own, since messages are matched as they come.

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
	if l := v.c.transfers; l.polled.Load() && l.enqueue.TryLock() {
		l.polled.Store(l.device.HasGraphs())
		l.enqueue.Unlock()
	}
	return v.c.device.failure(v.c.rank)
}

// capture adds a send or receive to a graph. Its work, if it has an owner, is finished at once. It
// needs enqueue.
func (l *transferLane) capture(request *call.Call, vci int, stream gpu.Stream, owner *transfer) error {
	captured, err := l.device.Capture(sendrecv.Request{Call: *request, VCI: vci}, stream)
	if err != nil {
		return err
	}
	l.polled.Store(true)
	l.c.driver.wake(asleep)
	if owner == nil {
		return l.device.OrderCaptured(stream.Handle, captured)
	}
	var result work.Result
	if owner.captured = &captured; request.Kind == plan.Recv {
		result = work.Result{Source: request.Peer, Tag: request.Tag, Count: request.Out.Len()}
	}
	work.Finish(owner.work, result)
	return nil
}

// orderCaptured makes a stream wait for a captured transfer. It needs enqueue.
func (l *transferLane) orderCaptured(stream uintptr, t sendrecv.Captured) error {
	if err := l.c.health.Err(); err != nil {
		return err
	}
	if _, err := l.c.device.gpu.Load().Inspect(stream); err != nil {
		return err
	}
	return l.device.OrderCaptured(stream, t)
}

// takeReplay posts the transfers that a graph has begun to replay, if there are any. It needs drive.
func (l *transferLane) takeReplay() {
	if l.refusal != nil {
		return // Closing releases the stream.
	}
	for _, request := range l.p2p.Device.NextReplay() {
		t := l.p2p.Prepare(&request.Call, request.VCI)
		if t.Device, t.Awaited = sendrecv.Replayed, true; l.c.trace != nil {
			t.Began = time.Now()
		}
		l.p2p.Post(t)
	}
}
