package backend

import (
	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec/device"
	"github.com/gompi/gompi/internal/exec/host"
	"github.com/gompi/gompi/work"
)

// about says which call and rank an error of the device's is about.
func (c *communicator) about(request *call.Call, err error) error {
	if err == nil {
		return nil
	}
	return fault.New(fault.Class(err), "%v on rank %d: %s", request.Kind, c.rank, fault.Text(err))
}

func (c *communicator) deviceSettings() device.Settings {
	s := device.Settings{Rank: c.rank, Size: c.size, FirstCount: c.cfg.Tuning.CounterStart, Log: c.log, Failed: c.health.Err}
	if c.cfg.Tuning.SlotBytes > 0 {
		s.SlotBytes = c.memory.geometry.SlotBytes
	}
	return s
}

// boards gives each rank's board on a lane, or nil for a rank on another host.
func (c *communicator) boards(l *lane) []device.Neighbour {
	boards := make([]device.Neighbour, c.size)
	for rank := range boards {
		if local := l.links.Local(rank); local != nil {
			boards[rank] = local.Board()
		}
	}
	return boards
}

// submitToStream queues a collective with device buffers and enqueues all that it needs.
func (v *vci) submitToStream(request *call.Call, w *work.Work, out *device.Ticket) (seq uint64, err error) {
	v.enqueue.Lock()
	defer v.enqueue.Unlock()
	queue, err := v.deviceQueue(request)
	if err != nil {
		return 0, err
	}
	path, err := queue.Route(request, v.issued.Load()+1)
	if err != nil {
		return 0, v.c.about(request, err)
	}
	v.mu.Lock()
	if err = v.admit(); err != nil {
		v.mu.Unlock()
		return 0, err
	}
	*out = queue.Admit(request, path)
	seq = v.push(request, *out, w)
	hash := v.hash
	v.mu.Unlock()
	if path == device.Staged {
		v.c.driver.wake(napping) // before Enqueue, which may block until the first launches are served
	}
	if err = queue.Enqueue(request.Stream, *out, hash); err != nil {
		return 0, v.c.health.FailAndReport(v.c.about(request, err))
	}
	v.c.driver.wake(asleep)
	return seq, nil
}

// deviceQueue checks a call's buffers and gives the VCI's device side. It needs enqueue.
func (v *vci) deviceQueue(request *call.Call) (*device.Queue, error) {
	v.mu.Lock()
	err := v.admit()
	v.mu.Unlock()
	if err != nil {
		return nil, err
	}
	gpu, err := v.c.device.check(request)
	if queue := v.queue.Load(); err != nil || queue != nil {
		return queue, v.c.about(request, err)
	}
	var boards []device.Neighbour
	if v.c.topology.Hosts() == 1 {
		boards = v.c.boards(&v.lane)
	}
	queue, err := device.NewQueue(gpu, v.c.deviceSettings(), boards)
	if err != nil {
		return nil, v.c.about(request, err)
	}
	v.queue.Store(queue)
	return queue, nil
}

func (v *vci) order(stream uintptr, seq uint64, ticket device.Ticket) error {
	v.enqueue.Lock()
	defer v.enqueue.Unlock()
	if queue := v.queue.Load(); queue != nil && ticket.Path != 0 && v.c.health.Err() == nil {
		return queue.Order(stream, ticket)
	}
	if seq <= v.finished.Load() || v.c.health.Err() == nil {
		return v.outcome(seq)
	}
	return v.c.health.Err()
}

func (v *vci) oddBlock(width int) error {
	if sender, sent, expected, found := v.queue.Load().OddBlock(); found {
		return host.SplitMismatch(sender, v.c.rank, sent, expected, width)
	}
	return nil
}

// finishedOnDevice reports whether the GPU has finished the oldest call by itself.
func (v *vci) finishedOnDevice() bool {
	op := v.oldest()
	if op.ticket.Path != device.Direct || op.onHost {
		return op.ticket.Path == device.Captured
	}
	finished, _ := v.queue.Load().Watch(op.ticket, op.seq)
	return finished && v.oddBlock(1) == nil
}

// CheckDevice implements health.VCI. It finds what went wrong in a replayed graph, of which the
// queue knows nothing.
func (v *vci) CheckDevice() error {
	queue := v.queue.Load()
	if queue == nil || v.busy() {
		return nil
	}
	if sender, sent, expected, found := queue.OddBlock(); found {
		return fault.New(fault.ErrMismatch, "in a replayed all_to_all, rank %d sends %d bytes to rank %d, which expects %d", sender, sent, v.c.rank, expected)
	}
	return nil
}
